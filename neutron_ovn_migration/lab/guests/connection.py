"""Both ends of a real TCP or UDP connection between two namespaces."""

import socket

from neutron_ovn_migration.lab.namespace import Namespace
from neutron_ovn_migration.lab.sandbox import TIMEOUT


class Connection:
    """An open connection from a client's namespace to a server's.

    `server_port` is the backend's, if the address is a load balancer's.
    """

    def __init__(
        self,
        client: Namespace,
        server: Namespace,
        address: tuple[str, int],
        kind: int = socket.SOCK_STREAM,
        server_port: int | None = None,
        timeout: float = TIMEOUT,
    ) -> None:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.client = client.socket(family, kind)
        self.server = server.socket(family, kind)
        for end in (self.client, self.server):
            end.settimeout(timeout)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.server.bind(("", server_port or address[1]))
        if kind == socket.SOCK_STREAM:
            with self.server as listener:
                listener.listen()
                self.client.connect(address)
                self.server = listener.accept()[0]
            for end in (self.client, self.server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        else:
            self.client.connect(address)
            self.client.send(b".")
            self.server.connect(self.server.recvfrom(1)[1])

    def reaches_client(self, timeout: float = TIMEOUT) -> bool:
        """Whether a byte from the server arrives in time."""
        return _reaches(self.server, self.client, timeout)

    def reaches_server(self, timeout: float = TIMEOUT) -> bool:
        return _reaches(self.client, self.server, timeout)

    def close(self) -> None:
        self.client.close()
        self.server.close()


def _reaches(speaker: socket.socket, hearer: socket.socket, timeout: float) -> bool:
    hearer.settimeout(timeout)
    try:
        speaker.send(b".")
        return bool(hearer.recv(1))
    except OSError:  # Silence, or a reset.
        return False
