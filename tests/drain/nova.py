"""A stand-in for Nova and Neutron that migrates its servers on real OVN.

Between simulated chassis, a migration is over at once.
"""

import threading
import time
import uuid

from neutron_ovn_migration import (
    finish_port,
    prepare_port,
    rollback_port,
    wait_for_port,
)
from tests.support.http import utc

HOST, TASK = "OS-EXT-SRV-ATTR:host", "OS-EXT-STS:task_state"


class Nova:
    def __init__(self, lab, recorder, hosts=("src", "dst")):
        self._lab, self._recorder = lab, recorder
        self.servers, self.migrations, self.most_at_once = {}, [], 0
        self.services = {
            host: {"id": host, "host": host, "status": "enabled", "state": "up"}
            for host in hosts
        }
        self._names, self._of_server = {}, {}
        #: How each server's migration goes wrong, by name.
        self.faults = {}
        #: While it is clear, migrations stay in status "running".
        self.may_finish = threading.Event()
        self.may_finish.set()
        self._threads = []
        recorder.answer = self._act
        recorder.pages |= {
            "/v2.1/servers/detail": lambda: {"servers": self._listed(recorder.query)},
            "/v2.1/os-migrations": lambda: {"migrations": self._of(recorder.query)},
            "/v2.1/os-services": lambda: {"services": self._beating()},
        }

    def close(self):
        self.may_finish.set()
        for thread in self._threads:
            thread.join()

    def boot(self, name, host="src", status="ACTIVE", has_port=True):
        server, port = str(uuid.uuid4()), str(uuid.uuid4())
        if has_port:
            ids = {"neutron:device_id": server}
            self._lab.add_ports(port, on=host, external_ids=ids)
            self._recorder.show_port(port, host)
        self.servers[name] = {"id": server, "name": name, "port": has_port and port}
        self._names[server] = name
        self.show(name, status, None, host)
        self._recorder.pages[f"/v2.1/servers/{server}"] = {"server": self.servers[name]}

    def delete(self, name):
        del self._recorder.pages[f"/v2.1/servers/{self.servers.pop(name)['id']}"]

    def hosts(self):
        return {name: server[HOST] for name, server in self.servers.items()}

    def show(self, name, status, task, host):
        self.servers[name] |= {"status": status, TASK: task, HOST: host}

    def record(self, name, status, source, destination, ago=0):
        migration = {
            "id": len(self.migrations) + 1,
            "instance_uuid": self.servers[name]["id"],
            "migration_type": "live-migration",
            "status": status,
            "source_compute": source,
            "dest_compute": destination,
            "updated_at": utc(time.time() - ago),
        }
        self.migrations.append(migration)
        self._of_server.setdefault(migration["instance_uuid"], []).append(migration)
        return migration

    def leave_at(self, name, status):
        """Begin a migration that never gets past this status."""
        self.record(name, status, "src", "dst")
        self.show(name, "MIGRATING", "migrating", "src")
        return 202

    def place(self, name, host):
        """Put it on a simulated chassis."""
        if port := self.servers[name]["port"]:
            self._lab.request([port], host)
            self._lab.simulated.bind(host, port)
            self._recorder.show_port(port, host)
        self.show(name, "ACTIVE", None, host)

    def _listed(self, query):
        servers = list(self.servers.values())
        return [each for each in servers if query.get("host") in (None, each.get(HOST))]

    def _beating(self):
        for service in self.services.values():
            if service["state"] == "up" and not service.get("is_dying"):
                service["updated_at"] = str(time.time())
        return list(self.services.values())

    def _of(self, query):
        if "instance_uuid" in query:
            return self._of_server.get(query["instance_uuid"], [])
        return list(self.migrations)

    def _fail(self, name, steps, reason):
        path = f"/v2.1/servers/{self.servers[name]['id']}/os-instance-actions"
        events = [{"event": each, "result": "Success"} for each in steps]
        events[-1] |= {"result": "Error", "details": reason}
        self._recorder.pages |= {
            path: {
                "instanceActions": [{"action": "live-migration", "request_id": "r"}]
            },
            f"{path}/r": {"instanceAction": {"events": events}},
        }

    def _act(self, request):
        key = request.path.split("/")[3]
        if "os-services" in request.path:
            self.services[key] |= {"disabled_reason": None, **request.body}
            return 200
        name, wanted = self._names[key], request.body["os-migrateLive"]["host"]
        fault, source = self.faults.get(name), self.servers[name][HOST]
        if fault == "refused":
            return 409, {"conflictingRequest": {"message": "Instance is locked"}}
        if fault == "has an accelerator":
            return 403, {"forbidden": {"message": "Forbidden with accelerators"}}
        able = [
            host
            for host, service in reversed(self.services.items())
            if service["status"] == "enabled" and not service.get("is_full")
            if host != source and wanted in (None, host)
        ]
        if fault == "no host" or not able:
            self._fail(name, ["conductor_migrate_server"], "No valid host was found.")
            self.record(name, "error", source, wanted)
            return 202
        if fault == "rolled back":
            steps = ["conductor_migrate_server", "compute_live_migration"]
            self._fail(name, steps, "The guest's CPU is too new")
        migration = self.record(name, "preparing", source, able[0])
        if source in self._lab.simulated:
            self.place(name, source if fault == "rolled back" else able[0])
            migration["status"] = "error" if fault == "rolled back" else "completed"
            return 202
        self.show(name, "MIGRATING", "migrating", source)
        busy = sum(server["status"] == "MIGRATING" for server in self.servers.values())
        self.most_at_once = max(self.most_at_once, busy)
        self._threads.append(
            threading.Thread(target=self._move, args=(name, migration))
        )
        self._threads[-1].start()
        return 202

    def _move(self, name, migration):
        lab, port, host = (
            self._lab,
            self.servers[name]["port"],
            migration["dest_compute"],
        )
        fault = self.faults.get(name)
        if fault == "task left":
            migration["status"] = "error"
            return
        if fault == "source down":
            migration["status"], self.services["src"]["state"] = "queued", "down"
            return
        if fault == "slow image":
            self._recorder.show_port(port, "src", inactive={host: "ovs"})
            time.sleep(6)
        self._recorder.show_port(port, "src", host)
        prepare_port(lab.databases, port, to=host)
        lab.chassis[host].plug(port)
        if fault == "frozen":
            with lab.chassis[host].controller.frozen():
                lab.set_generation(lab.generation + 1)
                self.may_finish.wait(60)
        wait_for_port(lab.databases, port)
        migration["status"] = "running"
        self.may_finish.wait(60)
        if fault == "rolled back":
            host = "src"
            rollback_port(lab.databases, port)
        elif fault != "port left behind":
            finish_port(lab.databases, port)
        self._recorder.show_port(port, host)
        self.show(name, "ACTIVE", None, host)
        migration["status"] = "error" if host == "src" else "completed"
