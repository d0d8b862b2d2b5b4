"""Every state in the table, from lines as OVN words them; and logs as people keep them."""

import gzip

import pytest

from neutron_ovn_migration import ConfigError
from neutron_ovn_migration.diagnosis.collect import controller_log
from neutron_ovn_migration.diagnosis.rules.case import Case
from neutron_ovn_migration.diagnosis.rules.controller_states import STATES, halted
from neutron_ovn_migration.diagnosis.rules.evidence import Evidence, Host
from tests.support.diagnosis import ask
from tests.support.manual import DOCS

AT = 1798192800  # 2026-12-25T10:00:00Z
REFUSAL = 'ovsdb_idl|WARN|transaction error: {"details":"%s","error":"%s"}'
CLAIM = "binding|INFO|Claiming lport vm for this chassis."
CONNECTED = "reconnect|INFO|ssl:192.0.2.1:6642: connected"
#: A line that begins each state, and one that ends it.
LINES = {
    "exited": ("fatal_signal|WARN|terminating with signal 15 (Terminated)", CLAIM),
    "paused": ("main|INFO|User triggered execution pause.", CLAIM),
    "version-mismatch": (
        "main|WARN|controller version - 24.03 mismatch with northd version - 23.03",
        CLAIM,
    ),
    "no-system-id": (
        "main|WARN|'system-id' in Open_vSwitch database is missing.",
        CLAIM,
    ),
    "no-encap": ("chassis|INFO|Need to specify an encap type and ip", CLAIM),
    "duplicate-encap": (
        REFUSAL % (r"causes multiple rows in \"Encap\" table", "constraint violation"),
        None,
    ),
    "write-forbidden": (REFUSAL % ("RBAC rules for client", "permission error"), None),
    "write-refused": (
        REFUSAL % ("no such row", "referential integrity violation"),
        None,
    ),
    "stale-cluster": (
        "ovsdb_cs|WARN|ssl:192.0.2.1:6642: clustered database server has stale data",
        "main|INFO|Resetting southbound database cluster state",
    ),
    "no-quorum": (
        "ovsdb_cs|INFO|ssl:h:1: clustered database server is disconnected from cluster",
        CONNECTED,
    ),
    "tls-failure": (
        "stream_ssl|WARN|SSL_connect: certificate verify failed",
        CONNECTED,
    ),
    "disconnected": (
        "reconnect|ERR|ssl:h:1: no response to inactivity probe after 5 seconds",
        CONNECTED,
    ),
    "no-switch": (
        "rconn|WARN|unix:/run/br-int.mgmt: connection failed (Connection refused)",
        "rconn|INFO|unix:/run/br-int.mgmt: connected",
    ),
    "no-geneve-option": ("ofctrl|ERR|no Geneve options free for use by OVN", None),
    "no-zones": ("ct_zone|WARN|exhausted all ct zones", None),
    "flow-refused": (
        "ofctrl|INFO|OpenFlow error: OFPT_ERROR: OFPFMFC_TABLE_FULL",
        None,
    ),
    "too-old": (
        "binding|WARN|Unknown port binding type [x] for port binding [p].",
        None,
    ),
}


def text(*messages, hour=10):
    return "".join(f"2026-12-25T{hour}:00:00.500Z|00042|{each}\n" for each in messages)


def states(config, *messages):
    return list(controller_log.read([config(text(*messages))], ()).states)


@pytest.mark.parametrize("name", STATES)
def test_a_state_lasts_until_it_is_ended(config, name):
    begins, ends = LINES[name]
    assert states(config, CLAIM, CONNECTED, begins) == [name]
    assert states(config, begins, "main|INFO|OVN internal version is : [24.03]") == []
    assert states(config, begins, ends or CLAIM) == ([] if ends else [name])
    assert STATES[name].summary in (DOCS / "troubleshooting.md").read_text()


@pytest.mark.parametrize(("reported", "findings"), [(-60, 1), (0.9, 1), (2, 0)])
def test_a_host_that_has_reported_since_has_recovered(config, reported, findings):
    log = controller_log.read([config(text(LINES["write-refused"][0]))], ())
    case = Case(Evidence(taken_at=AT + 99, controller_log=log))
    host = Host(name="hv", reported_at=AT + reported)
    assert len(list(halted(case, host, "hv"))) == findings


@pytest.mark.parametrize(
    "save",
    [
        lambda log: gzip.compress(log.encode()),
        lambda log: log.replace("\n", "\r\n").encode("utf-16"),
        lambda log: log.encode("utf-8-sig"),
        lambda log: bytes(9 << 20) + log.encode(),
    ],
    ids=["gzip", "utf-16", "bom", "copytruncate"],
)
def test_a_log_as_people_keep_it(config, save):
    log = text("binding|INFO|Mismatch iface-id-ver for lport vm, expected 7, found 6")
    clean = controller_log.read([config(log)], ["vm"])
    assert clean.claims == {"vm": (log.strip(),)}
    assert controller_log.read([config(save(log))], ["vm"]) == clean


def test_rotated_logs_are_read_in_the_order_of_their_times(config):
    old, new = config(text(LINES["paused"][0])), config(text(CLAIM, hour=11))
    assert controller_log.read([new, old, config("")], ()).states == {}


def test_an_endless_log_is_refused():
    with pytest.raises(ConfigError, match="over 256 MiB"):
        controller_log.read(["/dev/zero"], ())


def test_a_log_that_covers_nothing_is_not_seen(sim, config):
    flags = ["--controller-log", config("")]
    assert (
        "rotated"
        in ask(sim, "explain", "p", evidence=flags)["unseen"]["controller-log"]
    )
