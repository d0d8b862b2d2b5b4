"""Reads one hypervisor's own OVS database, and asks its switch. Nothing here writes."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from neutron_ovn_migration.chassis import flap_file
from neutron_ovn_migration.chassis.flap_detector import FlapDetector
from neutron_ovn_migration.chassis.hypervisor import (
    HostSettings,
    Hypervisor,
    Interface,
    Liveness,
    Tunnel,
)
from neutron_ovn_migration.chassis.switch import openflow
from neutron_ovn_migration.chassis.uplinks import Wiring
from neutron_ovn_migration.conf.options import OVS_RUN_DIR
from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.ovn.switch import Switch, external_ids_of
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.operations import (
    Json,
    as_dict,
    optional,
    select,
    uuids_in,
)
from neutron_ovn_migration.ovsdb.remotes import parse_remotes

_INTERFACE = [
    "_uuid",
    "name",
    "type",
    "ofport",
    "error",
    "external_ids",
    "options",
    "admin_state",
    "link_state",
    "bfd_status",
    "mtu",
]


def run_dir_beside(switch: Switch) -> str | None:
    """The folder of its socket, if that is where ovs-vswitchd has its own."""
    remote = parse_remotes(switch.remote)[0]
    if remote.scheme != "unix":
        return None
    folder = Path(remote.address).parent
    # After a clean exit, nothing of ovs-vswitchd's is left there.
    usual = Path(os.getenv("OVS_RUNDIR") or OVS_RUN_DIR)
    if folder.resolve() == usual.resolve() or any(folder.glob("ovs-vswitchd.*")):
        return str(folder)
    return None


def survey(
    switch: Switch, run_dir: str | None, watch: float = 0, state_dir: str | None = None
) -> Hypervisor:
    """Read a host's settings, uplinks, tunnels and interfaces, after a watch for flaps.

    The switch is asked only if `run_dir` says where its sockets are.
    """
    with switch.connect() as ovs:
        flaps = flap_file.load(state_dir, time.time()) if state_dir else {}
        asked = ovs.rows("Open_vSwitch", ["next_cfg"])
        was_up = {
            row["name"]
            for row in ovs.rows("Interface", ["name", "bfd_status"])
            if _bfd(row).get("state") == "up"
        }
        if watch:
            for uuid, seen in _watch(ovs, watch).items():
                flaps[uuid] = [*flaps.get(uuid, ()), *seen]
        ids = external_ids_of(ovs)
        applied, bridges, ports, rows = (
            result["rows"]
            for result in ovs.transact(
                select("Open_vSwitch", ["cur_cfg"]),
                select("Bridge", ["name", "ports"]),
                select("Port", ["_uuid", "interfaces", "external_ids", "trunks"]),
                select("Interface", _INTERFACE),
            )
        )
    bridge_of = {
        uuid: row["name"] for row in bridges for uuid in uuids_in(row["ports"])
    }
    port_of = {uuid: row for row in ports for uuid in uuids_in(row["interfaces"])}
    interfaces: list[Interface] = []
    tunnels = []
    for row in sorted(rows, key=lambda row: row["name"]):
        port = port_of[row["_uuid"][1]]
        if far_end := as_dict(port["external_ids"]).get("ovn-chassis-id"):
            tunnels.append(_tunnel(row, far_end, row["name"] in was_up))
        else:
            interfaces += _interface(row, bridge_of[port["_uuid"][1]], flaps)
    lags = bool(watch and asked and applied[0]["cur_cfg"] < asked[0]["next_cfg"])
    names = tuple(sorted(row["name"] for row in bridges))
    settings = _settings(lambda key: switch.setting(ids, key), names, lags)
    liveness: Liveness = "unknown"
    if run_dir and settings.integration_bridge in names:
        liveness = _liveness(run_dir, settings.integration_bridge)
    if liveness == "silent":  # A busy switch gets a second chance.
        liveness = _liveness(run_dir or "", settings.integration_bridge)
    wiring = Wiring(bridges, ports, rows, settings.integration_bridge)
    asked_in = run_dir if liveness == "answers" else None
    return Hypervisor(
        chassis=switch.chassis(ids),
        interfaces=tuple(interfaces),
        settings=settings,
        tunnels=tuple(tunnels),
        uplinks=tuple(
            wiring.uplink(network, bridge, _has_flows(asked_in, bridge))
            for network, bridge in settings.usable_mappings
        ),
        switch=liveness,
    )


def _liveness(run_dir: str, bridge: str) -> Liveness:
    try:
        with openflow.connected(os.path.join(run_dir, f"{bridge}.mgmt")):
            return "answers"
    except openflow.ShutOutError:
        return "unknown"
    except openflow.NotListeningError:
        return "gone"
    except UnreachableError:
        return "silent"


def _has_flows(run_dir: str | None, bridge: str) -> bool | None:
    if not run_dir:
        return None
    try:
        with openflow.connected(os.path.join(run_dir, f"{bridge}.mgmt")) as channel:
            return bool(channel.count(0, 0, b"", mask=0)[1])
    except UnreachableError:
        return None


def _settings(
    setting: Callable[[str], str], bridges: tuple[str, ...], switch_lags: bool
) -> HostSettings:
    def listed(key: str) -> tuple[str, ...]:
        return tuple(filter(None, setting(key).split(",")))

    return HostSettings(
        hostname=setting("hostname"),
        has_remote=bool(setting("ovn-remote")),
        encap_types=listed("ovn-encap-type"),
        encap_ips=listed("ovn-encap-ip"),
        integration_bridge=setting("ovn-bridge") or "br-int",
        bridge_mappings=listed("ovn-bridge-mappings"),
        bridges=bridges,
        match_northd_version=setting("ovn-match-northd-version").lower() == "true",
        flow_based=setting("ovn-enable-flow-based-tunnels").lower() == "true",
        switch_lags=switch_lags,
    )


def _interface(row: Json, bridge: str, flaps: flap_file.History) -> Iterator[Interface]:
    ids = as_dict(row["external_ids"])
    if "iface-id" in ids or "attached-mac" in ids:
        yield Interface(
            name=row["name"],
            port=ids.get("iface-id", ""),
            type=row["type"],
            ofport=optional(row["ofport"]),
            error=optional(row["error"]),
            ovn_installed=_installed(row),
            flaps=tuple(flaps.get(row["_uuid"][1], ())),
            bridge=bridge,
            iface_id_ver=ids.get("iface-id-ver"),
            attached_mac=ids.get("attached-mac", "").lower() or None,
            admin_state=optional(row["admin_state"]),
            link_state=optional(row["link_state"]),
            mtu=optional(row["mtu"]),
        )


def _tunnel(row: Json, far_end: str, was_up: bool) -> Tunnel:
    state = _bfd(row).get("state")
    return Tunnel(
        name=row["name"],
        chassis=far_end.partition("@")[0],
        remote_ip=as_dict(row["options"]).get("remote_ip", ""),
        error=optional(row["error"]),
        bfd_up=None if state is None else was_up or state == "up",
        bfd_diagnostic=_bfd(row).get("diagnostic", ""),
    )


def _bfd(row: Json) -> Mapping[str, str]:
    return as_dict(row["bfd_status"])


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
