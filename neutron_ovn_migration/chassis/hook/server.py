"""The socket on which the agent answers the hook.

The hook sends its call on a line, and then the domain's XML. The agent sends a line
with the seconds that it may take, and later one with its answer: empty, a remark for
the journal, or "abort " and the reason.
"""

import contextlib
import functools
import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path

from neutron_ovn_migration.core.errors import ConfigError, MigrationError, RefusedError
from neutron_ovn_migration.core.text import printable
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop, in_background

LOG = get_logger(__name__)

#: libvirt's own limit for a domain's XML is 4 MB.
_MOST_BYTES = 8 << 20
_TIMEOUT = 2


@contextlib.contextmanager
def listening(
    folder: str, timeout: float, managing: bool, answer: Callable[[str, bytes], str]
) -> Iterator[Loop]:
    """Gives the loop that accepts. `answer(call, xml)` must return within `timeout`."""
    path, flag = Path(folder, "hook.sock"), Path(folder, "manage-ports")
    with socket.socket(socket.AF_UNIX) as server:
        try:
            with socket.socket(socket.AF_UNIX) as probe:
                probe.settimeout(_TIMEOUT)
                if not probe.connect_ex(str(path)):
                    raise ConfigError(
                        f"another agent answers the hook at {str(path)!r}"
                    )
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            server.bind(str(path))
            os.chmod(path, 0o600)  # Nobody can connect before `listen`.
            server.listen(128)
            # With it, the hook passes on the calls that only `manage_ports` needs.
            flag.touch() if managing else flag.unlink(missing_ok=True)
        except OSError as error:
            raise ConfigError(
                f"cannot listen at {str(path)!r}: {error.strerror or error}"
            ) from None
        server.settimeout(0.25)

        def accept() -> None:
            with contextlib.suppress(TimeoutError):
                in_background(
                    functools.partial(_serve, server.accept()[0], timeout, answer)
                )

        yield Loop("answer the libvirt hook", accept)


def _serve(
    hook: socket.socket, timeout: float, answer: Callable[[str, bytes], str]
) -> None:
    with hook, contextlib.suppress(OSError), hook.makefile("rb") as request:
        hook.settimeout(_TIMEOUT)
        hook.sendall(f"{timeout}\n".encode())
        call, _, xml = request.read(_MOST_BYTES).partition(b"\n")
        if not call:
            return  # Another agent has looked whether we run.
        try:
            if request.read(1):
                raise RefusedError(f"its input has over {_MOST_BYTES >> 20} MB")
            said = answer(call.decode(errors="replace"), xml)
        except Exception as error:
            trace = None if isinstance(error, MigrationError) else error
            LOG.error("Cannot answer the libvirt hook: %s", error, exc_info=trace)
            said = f"the chassis agent cannot answer the hook: {error}"
        hook.sendall(printable(said).encode("ascii", "backslashreplace") + b"\n")
