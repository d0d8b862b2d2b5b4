"""Read evidence from one hypervisor: its OVS database and its controller's log."""

import collections
import os
import re
import stat
import time
from collections.abc import Container

from neutron_ovn_migration.chassis import flap_file
from neutron_ovn_migration.chassis.flap_detector import FlapDetector
from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.diagnosis.rules.evidence import (
    ControllerLog,
    Hypervisor,
    Interface,
)
from neutron_ovn_migration.ovn.switch import Switch, external_ids_of
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.operations import Json, atoms

_TAIL_BYTES = 8 << 20
_LINES_KEPT = 4
_LONGEST_LINE = 300
_SLOW = re.compile(r"Unreasonably long \d+ms|\|inc_proc_eng\|.* took \d+ms")
_CLAIM = re.compile(r"\|(?:binding|if_status)\|.*?\b(?:lport|iface) (\S+?)\.?(?: |$)")


def read_database(switch: Switch, watch: float, state_dir: str) -> Hypervisor:
    """Every interface that has an `iface-id`, after a watch for flaps."""
    with switch.connect() as ovs:
        recorded = flap_file.load(state_dir, time.time())
        seen = _watch(ovs, watch) if watch else {}
        chassis = switch.chassis(external_ids_of(ovs))
        columns = ["_uuid", "name", "type", "ofport", "error", "external_ids"]
        rows = ovs.rows("Interface", columns)
    interfaces = []
    for row in sorted(rows, key=lambda row: row["name"]):
        ids, uuid = dict(row["external_ids"][1]), row["_uuid"][1]
        if "iface-id" in ids:
            interfaces.append(
                Interface(
                    name=row["name"],
                    port=ids["iface-id"],
                    type=row["type"],
                    ofport=next(iter(atoms(row["ofport"])), None),
                    error=next(iter(atoms(row["error"])), None),
                    ovn_installed=_installed(row),
                    flaps=(*recorded.get(uuid, ()), *seen.get(uuid, ())),
                )
            )
    return Hypervisor(chassis=chassis, interfaces=tuple(interfaces))


def _watch(ovs: Client, seconds: float) -> flap_file.History:
    detectors: dict[str, FlapDetector] = {}
    flaps: flap_file.History = {}
    request = {"columns": ["external_ids"], "select": {"initial": False}}
    for update in ovs.monitor({"Interface": request}, seconds):
        for uuid, change in update.get("Interface", {}).items():
            if "new" in change:
                before = FlapDetector("old" in change and _installed(change["old"]))
                detector = detectors.setdefault(uuid, before)
                if flap := detector.see(_installed(change["new"]), time.time()):
                    flaps.setdefault(uuid, []).append(flap)
    return flaps


def _installed(row: Json) -> bool:
    return ["ovn-installed", "true"] in row["external_ids"][1]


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
