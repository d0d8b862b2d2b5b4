"""Whether the switch really has the flows that ovn-controller has acknowledged.

After ovs-vswitchd restarts, ovn-controller numbers its requests from zero but
keeps its old "done" number, so it acknowledges generations whose flows it has
only computed. Two facts together do not depend on those numbers:

1. The switch has the port's own flow in table 0. Flows go in atomic bundles, so
   ovn-controller has reconnected, and its first, whole bundle is in.
2. ovn-controller has no bundle on its way. It sends all that it has computed on
   each pass, and keeps a record of each bundle until the switch answers.
"""

import glob
import os
import socket
import struct
from collections.abc import Mapping, Sequence

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.remotes import Remote

_TIMEOUT = 2
# OpenFlow 1.3.
_VERSION, _HELLO, _ERROR, _REQUEST, _REPLY, _AGGREGATE = 4, 0, 1, 18, 19, 2
_ANY, _MATCH_IN_PORT = 0xFFFFFFFF, 0x80000004
_HEADER = struct.Struct("!BBHI")


class FlowVerifier:
    def __init__(self, ovs_folder: str, ovn_folders: Sequence[str]) -> None:
        self._ovs_folder, self._ovn_folders = ovs_folder, ovn_folders

    def failure_reason(
        self, bridge: str, ofports: Mapping[str, list[int]]
    ) -> str | None:
        """Why flows may be missing, if they may. `ofports` is by binding UUID."""
        path = os.path.join(self._ovs_folder, f"{bridge}.mgmt")
        try:
            with socket.socket(socket.AF_UNIX) as switch:
                switch.settimeout(_TIMEOUT)
                switch.connect(path)
                switch.sendall(_message(_HELLO, b""))
                for binding, candidates in ofports.items():
                    if not any(_has_flow(switch, binding, n) for n in candidates):
                        return "the switch lacks a port's flows"
        except OSError as error:
            return f"cannot ask the switch at {path!r}: {error.strerror or error}"
        try:
            usage = self._controller_memory()
        except UnreachableError as error:
            return f"cannot ask ovn-controller: {error}"
        # Counts of zero are left out, so the second shows that we read them rightly.
        if "oflow_update_usage" in usage or "ofctrl_installed_flow_usage" not in usage:
            return "ovn-controller's flows are still on their way to the switch"
        return None

    def _controller_memory(self) -> str:
        failure = UnreachableError(f"it has no socket in {list(self._ovn_folders)}")
        for folder in self._ovn_folders:
            # One that was killed leaves its socket behind.
            for path in glob.glob(
                os.path.join(glob.escape(folder), "ovn-controller*.ctl")
            ):
                try:
                    with Client(Remote("unix", path), "", _TIMEOUT) as control:
                        return str(control.call("memory/show"))
                except UnreachableError as error:
                    failure = error
        raise failure


def _has_flow(switch: socket.socket, binding: str, ofport: int) -> bool:
    """A binding's flows have the start of its UUID as their cookie."""
    cookie = int(binding[:8], 16)
    request = struct.pack(
        "!HH4xB3xII4xQQ", _AGGREGATE, 0, 0, _ANY, _ANY, cookie, 2**64 - 1
    )
    match = struct.pack("!HHII4x", 1, 12, _MATCH_IN_PORT, ofport)
    switch.sendall(_message(_REQUEST, request + match))
    while True:
        _, kind, length, _ = _HEADER.unpack(_read(switch, _HEADER.size))
        body = _read(switch, length - _HEADER.size)
        if kind == _ERROR:
            raise ConnectionError("it refuses OpenFlow 1.3")
        if kind == _REPLY:
            return bool(struct.unpack_from("!I", body, 24)[0])


def _message(kind: int, body: bytes) -> bytes:
    return _HEADER.pack(_VERSION, kind, _HEADER.size + len(body), 0) + body


def _read(switch: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (chunk := switch.recv(count - len(data))):
            raise ConnectionError("it closed the connection")
        data += chunk
    return data
