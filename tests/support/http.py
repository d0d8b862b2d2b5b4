"""Stand-ins for a webhook, Nova and Keystone, on loopback."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from neutron_ovn_migration.lab import wait_until

SERVER = "6f1e3b52-0c1d-4a57-9a0e-3f5d7c9b1a20"
OF_A_SERVER = {"neutron:device_id": SERVER, "neutron:device_owner": "compute:nova"}


def utc(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%S.000000", time.gmtime(seconds))


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    status: int = 0
    at: float = field(default_factory=time.monotonic)


class Recorder:
    """Answers each POST with `answer(request)`: a status, or a status and a body."""

    def __init__(self):
        self.requests = []
        self.answer = self.accept
        #: What a GET returns, by path without the query; anything else is a 404.
        self.pages = {
            "/v2.1/os-services": {"services": []},
            "/v2.0/agents": {"agents": []},
        }
        #: Given a request's method and path, it may return an answer of its own.
        self.meddle = lambda method, path: None
        recorder = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                request = Request(self.path, dict(self.headers), body)
                answer = self.meddled() or recorder.answer(request)
                status, *rest = answer if isinstance(answer, tuple) else (answer, {})
                request.status = status
                recorder.requests.append(request)
                self.reply(status, *rest)

            do_PUT = do_POST

            def do_GET(self):
                recorder.query = dict(parse_qsl(self.path.partition("?")[2]))
                page = recorder.pages.get(self.path.partition("?")[0], (404, {}))
                page = self.meddled() or (page() if callable(page) else page)
                self.reply(*(page if isinstance(page, tuple) else (200, page)))

            def meddled(self):
                return recorder.meddle(self.command, self.path.partition("?")[0])

            def reply(self, status, reply, headers=None):
                data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(data)))
                self.send_header("X-Subject-Token", "a-secret-token")
                for header in (headers or {}).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(
            target=self._server.serve_forever, args=(0.02,), daemon=True
        ).start()

    @staticmethod
    def accept(request):
        return 200, {
            "events": [e | {"code": 200} for e in request.body.get("events", [])]
        }

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def accepted(self):
        return [
            event
            for request in list(self.requests)
            if 200 <= request.status < 300
            for event in request.body.get("events", [])
        ]

    def wait(self, count=1):
        wait_until(lambda: len(self.accepted) >= count, f"{count} events", 30)
        return self.accepted

    def show_server(
        self, server, host, task=None, status="ACTIVE", migrations=(), ago=0
    ):
        """Each migration is a status, which it has had for `ago` seconds."""
        details = {
            "id": server,
            "name": "web-1",
            "status": status,
            "OS-EXT-STS:task_state": task,
            "OS-EXT-SRV-ATTR:host": host,
        }
        self.pages[f"/v2.1/servers/{server}"] = {"server": details}
        self.pages["/v2.1/servers/detail"] = {"servers": [details]}
        common = {"dest_compute": "dst", "updated_at": utc(time.time() - ago)}
        self.pages["/v2.1/os-migrations"] = {
            "migrations": [
                common | {"id": n, "status": each} for n, each in enumerate(migrations)
            ]
        }

    def show_port(self, port, host, migrating_to=None, inactive=None):
        """As Neutron would. `inactive` has each such binding's VIF type, by host."""
        details = {
            "id": port,
            "status": "ACTIVE",
            "device_id": SERVER,
            "device_owner": "compute:nova",
            "binding:host_id": host,
            "binding:vif_type": "ovs",
            "binding:profile": {"migrating_to": migrating_to, "secret": "hunter2"},
        }
        self.pages[f"/v2.0/ports/{port}"] = {"port": details}
        self.pages[f"/v2.0/ports/{port}/bindings"] = {
            "bindings": [
                {"host": other, "status": "INACTIVE", "vif_type": vif_type}
                for other, vif_type in (inactive or {}).items()
            ]
        }

    def show_hosts(self, down=(), dead=(), hosts=("src", "dst")):
        """Those are `down` for Nova, and these `dead` for Neutron."""
        self.pages["/v2.1/os-services"] = {
            "services": [
                {"host": h, "status": "enabled", "state": "down" if h in down else "up"}
                for h in hosts
            ]
        }
        self.pages["/v2.0/agents"] = {
            "agents": [{"host": h, "alive": h not in dead} for h in hosts]
        }

    def neutron_config(self):
        return f"[neutron]\nauth_type = none\nendpoint = {self.url}\n"

    def nova_config(self):
        return f"[nova]\nauth_type = none\nendpoint = {self.url}/v2.1\n"


def keystone_token(roles, compute_url):
    endpoints = [
        {"interface": "internal", "region_id": "east", "url": f"{compute_url}/east"},
        {"interface": "public", "region_id": "east", "url": f"{compute_url}/public"},
        {"interface": "internal", "region_id": "west", "url": f"{compute_url}/west"},
    ]
    return {
        "token": {
            "methods": ["password"],
            "expires_at": "2999-01-01T00:00:00Z",
            "roles": [{"id": role, "name": role} for role in roles],
            "project": {"id": "service"},
            "catalog": [{"type": "compute", "endpoints": endpoints}],
        }
    }
