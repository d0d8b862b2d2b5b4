"""The socket on which the agent answers the hook.

The hook sends its call on a line, and then the domain's XML. The agent sends a line
with the seconds that it may take, and later one with its answer: empty, a remark for
the journal, or "abort " and the reason.
"""

import contextlib
import functools
import os
import socket
from collections.abc import Callable
from pathlib import Path

from neutron_ovn_migration.chassis.extensions.libvirt_hook.client import MOST_BYTES
from neutron_ovn_migration.core.errors import ConfigError, MigrationError, RefusedError
from neutron_ovn_migration.core.text import printable
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop, in_background

LOG = get_logger(__name__)

_TIMEOUT = 2


class Server:
    """Listens on `hook.sock`, and serves each call on a thread of its own.

    `answer(call, xml)` must return within `timeout`.
    """

    def __init__(
        self,
        folder: Path,
        timeout: float,
        managing: bool,
        answer: Callable[[str, bytes], str],
    ) -> None:
        self._path = folder / "hook.sock"
        self._timeout = timeout
        self._managing = managing
        self._answer = answer
        self._socket = socket.socket(socket.AF_UNIX)
        self._inode = 0
        self.loop = Loop(
            "answer the hook", self._accept, on_stop=lambda: self._socket.close()
        )

    def listen(self) -> None:
        path = self._path
        try:
            with socket.socket(socket.AF_UNIX) as probe:
                probe.settimeout(_TIMEOUT)
                if not probe.connect_ex(str(path)):
                    raise ConfigError(
                        f"another agent answers the hook at {str(path)!r}"
                    )
            path.parent.mkdir(parents=True, exist_ok=True)
            # With it, the hook passes on the calls that only `manage_ports` needs.
            if self._managing:
                path.with_name("manage-ports").touch()
            else:
                path.with_name("manage-ports").unlink(missing_ok=True)
            path.unlink(missing_ok=True)
            self._socket.close()
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.bind(str(path))
            os.chmod(path, 0o600)  # Nobody can connect before `listen`.
            self._socket.listen(socket.SOMAXCONN)
            self._socket.settimeout(0.25)
            self._inode = path.stat().st_ino
        except OSError as error:
            cause = error.strerror or error
            raise ConfigError(f"cannot listen at {str(path)!r}: {cause}") from None

    def _accept(self) -> None:
        if not (os.path.exists(self._path) and self._path.stat().st_ino == self._inode):
            self.listen()
            LOG.warning("The socket %r had gone, and is made anew", str(self._path))
        with contextlib.suppress(TimeoutError):
            in_background(functools.partial(self._serve, self._socket.accept()[0]))

    def _serve(self, hook: socket.socket) -> None:
        with hook, contextlib.suppress(OSError), hook.makefile("rb") as request:
            hook.settimeout(_TIMEOUT)
            hook.sendall(f"{self._timeout}\n".encode())
            if not (call := request.readline(100).strip()):
                return  # Another agent has looked whether we run.
            xml = request.read(MOST_BYTES + 1)
            try:
                if len(xml) > MOST_BYTES:
                    raise RefusedError(f"its input is over {MOST_BYTES >> 20} MiB")
                said = self._answer(call.decode(errors="replace"), xml)
            except Exception as error:
                trace = None if isinstance(error, MigrationError) else error
                LOG.error("Cannot answer the libvirt hook: %s", error, exc_info=trace)
                said = f"the chassis agent cannot answer the hook: {error}"
            hook.sendall(printable(said).encode("ascii", "backslashreplace") + b"\n")
