"""Passes a guest's request on to Nova, and says with a signature whose it is.

haproxy names the network and the sender's address. Only a port that this chassis has
claimed is believed to be behind them.
"""

import hashlib
import hmac
import http.server
import socketserver
from pathlib import Path

import requests

from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.ovn.state import OwnPort
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop

LOG = get_logger(__name__)

_TIMEOUT = 30
#: A guest posts only its encrypted password, of which Nova takes about 1 kB.
_LONGEST_BODY = 1 << 16
_Answer = tuple[int, str, bytes]


class Proxy:
    """An HTTP server on a Unix socket, between each network's haproxy and Nova."""

    def __init__(self, host: Host) -> None:
        self._host = host
        options = host.options
        if not options.metadata_proxy_shared_secret:
            raise ConfigError("nova_metadata_url needs metadata_proxy_shared_secret")
        #: Only root can enter the outer folder, and haproxy is confined to the inner.
        self.path = Path(options.state_dir, "metadata-proxy", "jail", "socket")

    def start(self) -> None:
        answer = self._answer

        class Handler(http.server.BaseHTTPRequestHandler):
            timeout = _TIMEOUT

            def do_GET(self) -> None:
                status, kind, body = answer(self)
                self.send_response_only(status)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_GET

            def log_message(self, *_: object) -> None:
                pass

        class Server(socketserver.ThreadingUnixStreamServer):
            daemon_threads = True
            request_queue_size = 128
            timeout = 0.25

            def handle_error(self, request: object, client_address: object) -> None:
                LOG.debug("A metadata request broke off", exc_info=True)

        try:
            self.path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.path.parent.mkdir(exist_ok=True)
            self.path.parent.chmod(0o755)
            self.path.unlink(missing_ok=True)
            server = Server(str(self.path), Handler)
            self.path.chmod(0o666)
        except OSError as error:
            raise ConfigError(f"cannot listen at {str(self.path)!r}: {error}") from None

        def serve() -> None:
            if not self.path.exists():
                raise ConfigError(f"its socket {str(self.path)!r} has gone")
            server.handle_request()

        self._host.supervisor.start(
            Loop("serve metadata", serve, on_stop=server.server_close)
        )

    def _answer(self, request: http.server.BaseHTTPRequestHandler) -> _Answer:
        length = request.headers.get("Content-Length", "0")
        if not (
            request.path.startswith("/") and length.isascii() and length.isdecimal()
        ):
            return _refusal(400, "The request is malformed.")
        if len(length) > 9 or int(length) > _LONGEST_BODY:
            return _refusal(413, f"The limit is {_LONGEST_BODY} bytes.")
        body = request.rfile.read(int(length))
        address = request.headers["X-Forwarded-For"]
        if (ports := self._host.chassis.ports()) is None:
            return _refusal(503, "OVN is out of reach.")
        network = request.headers["X-OVN-Network-ID"]
        senders = [port for port in ports.values() if _is_at(port, network, address)]
        if len(senders) != 1 or not senders[0].external_ids.get("neutron:device_id"):
            return _refusal(404, "No one server has this address.")
        return self._ask_nova(request.command, request.path, body, senders[0], address)

    def _ask_nova(
        self, method: str, path: str, body: bytes, port: OwnPort, address: str
    ) -> _Answer:
        """Pass a request on without the guest's own headers, since Nova trusts several."""
        options = self._host.options
        server = port.external_ids["neutron:device_id"]
        secret = options.metadata_proxy_shared_secret.encode()
        headers = {
            "X-Forwarded-For": address,
            "X-Instance-ID": server,
            "X-Tenant-ID": port.external_ids.get("neutron:project_id", ""),
            "X-Instance-ID-Signature": hmac.new(
                secret, server.encode(), hashlib.sha256
            ).hexdigest(),
        }
        try:
            response = requests.request(
                method,
                options.nova_metadata_url.rstrip("/") + path,
                data=body,
                headers=headers,
                timeout=_TIMEOUT,
                allow_redirects=False,
                verify=options.nova_metadata_ca_cert or True,
            )
        except (OSError, ValueError) as error:
            # Its message would quote the guest's path, and any password in the URL.
            LOG.warning("Cannot ask Nova's metadata service: %s", type(error).__name__)
            return _refusal(502, "Nova is out of reach.")
        if response.status_code == 403:
            LOG.warning(
                "Nova refuses us; is metadata_proxy_shared_secret the same there?"
            )
        kind = response.headers.get("Content-Type", "text/plain")
        return response.status_code, kind, response.content


def _is_at(port: OwnPort, network: str, address: str) -> bool:
    """Whether the port is claimed here, and has this fixed address on this network.

    Address pairs do not count, since a tenant can name any.
    """
    fixed = (
        each.partition("/")[0]
        for each in port.external_ids.get("neutron:cidrs", "").split()
    )
    return port.claimed and port.network == network and address in fixed


def _refusal(status: int, text: str) -> _Answer:
    return status, "text/plain", f"{text}\n".encode()
