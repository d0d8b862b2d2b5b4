"""The HTTP routes of a long-running command."""

import contextlib
import socket
import socketserver
from collections.abc import Callable, Iterator, Mapping

import prometheus_client as prometheus

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.service.supervisor import Loop, Supervisor

PREFIX = "ovn_migration"


@contextlib.contextmanager
def serving(
    listen: str | None,
    registry: prometheus.CollectorRegistry,
    healthy: Callable[[], bool],
    connections: Mapping[str, Callable[[], bool]],
) -> Iterator[None]:
    """Serve /metrics, /healthz and /readyz, if `listen` gives a [HOST:]PORT."""
    if not listen:
        yield
        return
    host, _, port = listen.rpartition(":")
    if not (port.isascii() and port.isdecimal() and 0 < int(port) < 65536):
        raise ConfigError(f"the metrics address must be [HOST:]PORT, not {listen!r}")
    address = (host.strip("[]") or "127.0.0.1", int(port))
    checks: dict[str, Callable[[], bool]] = {
        "/healthz": healthy,
        "/readyz": lambda: healthy() and all(up() for up in connections.values()),
    }

    class Handler(prometheus.MetricsHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                return super().do_GET()
            status, body = 404, b"try /metrics, /healthz or /readyz\n"
            if path in checks:
                status, body = (200, b"ok\n") if checks[path]() else (503, b"not ok\n")
            self.send_response(status)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(body)

    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def accept(self) -> None:
            # `handle_request` waits in poll(), which would stop a worker under eventlet.
            with contextlib.suppress(TimeoutError, ConnectionError):
                self.process_request(*self.get_request())

        def handle_error(self, request: object, client_address: object) -> None:
            pass  # A client that hung up.

    try:
        server = Server(address, Handler.factory(registry))
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(f"cannot serve metrics on {address}: {error}") from None
    server.socket.settimeout(0.25)
    gauge = prometheus.Gauge(
        "connected", "1 while connected.", ["peer"], PREFIX, registry=registry
    )
    for peer, connected in connections.items():
        gauge.labels(peer).set_function(connected)
    prometheus.ProcessCollector(registry=registry)
    supervisor = Supervisor()
    with server:
        supervisor.start(Loop("serve HTTP", server.accept))
        try:
            yield
        finally:
            supervisor.stop()
