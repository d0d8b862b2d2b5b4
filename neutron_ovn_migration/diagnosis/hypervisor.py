"""Read evidence from one hypervisor: its OVS database and its controller's log."""

import collections
import os
import re
import stat
from collections.abc import Container

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.diagnosis.evidence import (
    ControllerLog,
    Hypervisor,
    Interface,
)
from neutron_ovn_migration.ovsdb.client import connect
from neutron_ovn_migration.ovsdb.operations import atoms
from neutron_ovn_migration.ovsdb.remotes import Tls
from neutron_ovn_migration.ovsdb.schema import VSWITCH

_TAIL_BYTES = 8 << 20
_LINES_KEPT = 4
_LONGEST_LINE = 300
_SLOW = re.compile(r"Unreasonably long \d+ms|\|inc_proc_eng\|.* took \d+ms")
_CLAIM = re.compile(r"\|(?:binding|if_status)\|.*?\b(?:lport|iface) (\S+?)\.?(?: |$)")


def read_database(
    remote: str, timeout: float, tls: Tls | None, ports: Container[str]
) -> Hypervisor:
    with connect(remote, VSWITCH, timeout, tls) as ovs:
        roots = ovs.rows("Open_vSwitch", ["external_ids"])
        rows = ovs.rows(
            "Interface", ["name", "type", "ofport", "error", "external_ids"]
        )
    interfaces = []
    for row in sorted(rows, key=lambda row: row["name"]):
        ids = dict(row["external_ids"][1])
        if ids.get("iface-id", "") in ports:
            interfaces.append(
                Interface(
                    name=row["name"],
                    port=ids["iface-id"],
                    type=row["type"],
                    ofport=next(iter(atoms(row["ofport"])), None),
                    error=next(iter(atoms(row["error"])), None),
                    ovn_installed=ids.get("ovn-installed") == "true",
                )
            )
    chassis = dict(roots[0]["external_ids"][1]).get("system-id", "") if roots else ""
    return Hypervisor(chassis=chassis, interfaces=tuple(interfaces))


def read_log(path: str, ports: Container[str]) -> ControllerLog:
    """Keep the few latest lines, from the log's end, that bear on a migration."""
    try:
        with open(path, "rb") as file:
            details = os.fstat(file.fileno())
            if stat.S_ISREG(details.st_mode):
                file.seek(max(details.st_size - _TAIL_BYTES, 0))
            text = file.read(_TAIL_BYTES).decode(errors="replace")
    except OSError as error:
        raise ConfigError(f"cannot read {path!r}: {error.strerror}") from None
    if "\0" in text:
        raise ConfigError(f"{path!r} is not a text log; unpack it first")
    slow: collections.deque[str] = collections.deque(maxlen=_LINES_KEPT)
    claims: dict[str, tuple[str, ...]] = {}
    for whole in text.splitlines():
        line = whole[:_LONGEST_LINE]
        if _SLOW.search(line):
            slow.append(line)
        elif (match := _CLAIM.search(line)) and match[1] in ports:
            claims[match[1]] = (*claims.get(match[1], ()), line)[-_LINES_KEPT:]
    return ControllerLog(slow=tuple(slow), claims=claims)
