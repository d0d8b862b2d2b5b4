"""Read what all ports depend on: the counters, the chassis and Neutron's driver."""

import time
from collections.abc import Iterator, Mapping

import msgspec

from neutron_ovn_migration.chassis.hypervisor import Hypervisor
from neutron_ovn_migration.diagnosis.rules.evidence import Counters, Driver, Encap, Host
from neutron_ovn_migration.ovn import engine_record, reports
from neutron_ovn_migration.ovn.state import split_list
from neutron_ovn_migration.ovsdb.client import Client
from neutron_ovn_migration.ovsdb.locks import Locks
from neutron_ovn_migration.ovsdb.operations import Json, as_dict, atoms, uuids_in
from neutron_ovn_migration.readiness import election

#: Neutron makes it when it starts.
_NEUTRONS_GROUP = ["name", "==", "neutron_pg_drop"]


def root(database: Client, table: str) -> Json:
    """NB_Global's or SB_Global's row, which ovn-northd makes at its first run."""
    empty: Json = {"nb_cfg": 0, "options": ["map", []], "external_ids": ["map", []]}
    if table == "NB_Global":
        empty["nb_cfg_timestamp"] = 0
    return next(iter(database.rows(table, list(empty))), empty)


def counters(nb: Client, sb: Client) -> Counters:
    north, south = root(nb, "NB_Global"), root(sb, "SB_Global")
    return Counters(
        nb=north["nb_cfg"],
        sb=south["nb_cfg"],
        bumped_at=north["nb_cfg_timestamp"] / 1000,
    )


def chassis_names(sb: Client) -> dict[str, str]:
    """Each chassis's name, by the UUID of its row."""
    return {
        row["_uuid"][1]: row["name"] for row in sb.rows("Chassis", ["_uuid", "name"])
    }


def hosts(sb: Client) -> Iterator[tuple[Host, Mapping[str, str]]]:
    """Read each chassis, with its Chassis_Private.external_ids."""
    columns = ["name", "nb_cfg", "nb_cfg_timestamp", "external_ids"]
    private = {row["name"]: row for row in sb.rows("Chassis_Private", columns)}
    columns = ["name", "hostname", "other_config", "encaps", "transport_zones"]
    rows = sb.rows("Chassis", columns)
    encaps = {
        row["_uuid"][1]: Encap(row["type"], row["ip"])
        for row in sb.rows("Encap", ["_uuid", "type", "ip"])
    }
    for row in sorted(rows, key=lambda row: row["name"]):
        config = as_dict(row["other_config"])
        report = private.get(row["name"], {})
        mappings = split_list(config.get("ovn-bridge-mappings", ""))
        said = as_dict(report["external_ids"]) if report else {}
        is_dead = _has_missed_roll_call(said)
        current = {} if is_dead else said
        unfinished = current.get(reports.UNFINISHED)
        host = Host(
            name=row["name"],
            hostname=row["hostname"],
            datapath_type=config.get("datapath-type", ""),
            physical_networks=tuple(m.partition(":")[0].strip() for m in mappings),
            generation=report.get("nb_cfg"),
            reported_at=report.get("nb_cfg_timestamp", 0) / 1000,
            agent=said.get(reports.AGENT),
            agent_version=said.get(reports.VERSION),
            agent_jobs=tuple(current.get(reports.JOBS, "").split()),
            agent_is_dead=is_dead,
            survey=_survey_in(current),
            ovn_version=said.get(reports.OVN_VERSION),
            monitors_all=config.get("ovn-monitor-all", "").lower() == "true",
            is_gateway="enable-chassis-as-gw" in config.get("ovn-cms-options", ""),
            carries_connections=reports.CONNECTIONS in current,
            serves_floating_ips=reports.FLOATING_IPS in current,
            unfinished=None if unfinished is None else tuple(unfinished.split()),
            encaps=tuple(encaps[u] for u in uuids_in(row["encaps"]) if u in encaps),
            transport_zones=tuple(filter(None, atoms(row["transport_zones"]))),
        )
        yield host, said


def _has_missed_roll_call(said: Mapping[str, str]) -> bool:
    called_at = reports.number_in(said, reports.ROLL_CALL)
    is_late = time.time() >= called_at + reports.ANSWERS_WITHIN
    return bool(called_at) and is_late and reports.VERSION in said


def _survey_in(said: Mapping[str, str]) -> Hypervisor | None:
    try:
        return msgspec.json.decode(said.get(reports.SURVEY, ""), type=Hypervisor)
    except (msgspec.DecodeError, RecursionError):
        return None


def has_neutron(nb: Client) -> bool:
    return bool(nb.rows("Port_Group", ["name"], _NEUTRONS_GROUP))


def driver(nb: Client, sb: Client) -> Driver | None:
    """Read the driver's state. None unless `nb` leads: a lock is local to a server."""
    if not nb.served()[nb.database]["leader"]:
        return None
    locks = Locks(nb)
    record = as_dict(root(sb, "SB_Global")["external_ids"])
    works = not any(map(locks.is_free, election.READY))
    attached = works or not locks.is_free(election.LEADER)
    return Driver(
        attached=attached,
        engine_works=works,
        server=record.get(engine_record.HOST) if attached else None,
    )
