"""A stand-in for Nova and Neutron that migrates its servers on real OVN."""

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


class Nova:
    def __init__(self, lab, recorder):
        self._lab, self._recorder = lab, recorder
        self.servers, self.migrations, self.most_at_once = {}, [], 0
        self.services = dict.fromkeys(lab.chassis, "enabled")
        self.state = "up"
        #: How each server's migration goes wrong, by name.
        self.faults = {}
        #: While it is clear, migrations stay in status "running".
        self.may_finish = threading.Event()
        self.may_finish.set()
        self._threads = []
        recorder.answer = self._act
        recorder.pages |= {
            "/v2.1/servers/detail": lambda: {"servers": list(self.servers.values())},
            "/v2.1/os-migrations": lambda: {"migrations": self._of(recorder.query)},
            "/v2.1/os-services": lambda: {
                "services": [
                    {"host": host, "status": status, "state": self.state}
                    for host, status in self.services.items()
                ]
            },
        }

    def close(self):
        self.may_finish.set()
        for thread in self._threads:
            thread.join()

    def boot(self, name, host="src", status="ACTIVE"):
        server, port = str(uuid.uuid4()), str(uuid.uuid4())
        self._lab.add_ports(port, on=host, external_ids={"neutron:device_id": server})
        self._recorder.show_port(port, host)
        self.servers[name] = {"id": server, "name": name, "port": port}
        self._set(name, status, None, host)
        self._recorder.pages[f"/v2.1/servers/{server}"] = {"server": self.servers[name]}

    def hosts(self):
        return {name: s["OS-EXT-SRV-ATTR:host"] for name, s in self.servers.items()}

    def _of(self, query):
        return [
            m for m in self.migrations if m["instance_uuid"] == query["instance_uuid"]
        ]

    def _set(self, name, status, task, host):
        self.servers[name] |= {
            "status": status,
            "OS-EXT-STS:task_state": task,
            "OS-EXT-SRV-ATTR:host": host,
        }

    def _act(self, request):
        (name,) = (n for n, s in self.servers.items() if s["id"] in request.path)
        assert request.path.endswith("/action")
        if self.faults.get(name) == "refused":
            return 409, {"conflictingRequest": {"message": "Instance is locked"}}
        migration = {
            "id": len(self.migrations) + 1,
            "instance_uuid": self.servers[name]["id"],
            "status": "preparing",
            "dest_compute": request.body["os-migrateLive"]["host"] or "dst",
            "updated_at": utc(time.time()),
        }
        self.migrations.append(migration)
        self._set(name, "MIGRATING", "migrating", "src")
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
            migration["status"], self.state = "queued", "down"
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
        self._set(name, "ACTIVE", None, host)
        migration["status"] = "error" if host == "src" else "completed"
