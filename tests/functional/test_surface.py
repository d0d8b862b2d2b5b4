"""The public surface, a line for each thing that users may rely on.

A line in data/surface.txt is a promise: add lines at the end, and change no other.
"""

import argparse
import contextlib
import dataclasses
import enum
import hashlib
import inspect
import json
import typing
from importlib import metadata
from pathlib import Path

import prometheus_client
import pytest

import neutron_ovn_migration
from neutron_ovn_migration import MigrationEvent, Outcome, lab
from neutron_ovn_migration.chassis import haproxy
from neutron_ovn_migration.chassis.flaps import FlapWatch
from neutron_ovn_migration.chassis.hook.holds import HoldMetrics
from neutron_ovn_migration.chassis.relay import Relay
from neutron_ovn_migration.cli import main
from neutron_ovn_migration.cli.main import build_parser
from neutron_ovn_migration.conf.options import list_opts
from neutron_ovn_migration.diagnosis import snapshot
from neutron_ovn_migration.diagnosis.rules import findings
from neutron_ovn_migration.kubevirt import events, lease
from neutron_ovn_migration.kubevirt.controller import Controller
from neutron_ovn_migration.lab import fixtures
from neutron_ovn_migration.lab.guests.guest import Guest
from neutron_ovn_migration.lab.ovn.daemon import Daemon
from neutron_ovn_migration.lab.ovn.database import Database, Server
from neutron_ovn_migration.lab.ovn.hypervisor import Hypervisor
from neutron_ovn_migration.lab.ovn.link import Link
from neutron_ovn_migration.lab.ovn.simulated import SimulatedChassis
from neutron_ovn_migration.lab.sandbox import reserved_port
from neutron_ovn_migration.notifiers.log import LogNotifier
from neutron_ovn_migration.notifiers.nova import NovaNotifier
from neutron_ovn_migration.notifiers.webhook import WebhookNotifier
from neutron_ovn_migration.ovn import engine_record, leases, relay
from neutron_ovn_migration.ovn.state import Binding
from neutron_ovn_migration.readiness import election, reporter
from neutron_ovn_migration.service.http import serving
from tests.support.command import remotes, run
from tests.support.http import SERVER
from tests.support.surface import PINNED, SEEN_ELSEWHERE, keys, lines_of

DATA = Path(__file__).parent / "data"
#: Each file's length and git blob at a release. A release adds rows, and changes none.
RELEASED = [  # 649a159
    ("surface.txt", 779, "20f6610a62559fe00611d3335001075f89c9a97d"),
    ("flaps.json", 1, "6549b872beb232cd017a596ee5eedf4d3cb062b9"),
    ("snapshot-v1.json", 1, "5d38e36829bb12c8a91b69d0776d731ae5819cf4"),
    ("timeline-v1.log", 10, "6e8ee58c16b4e5166f4f51bb1e59cc78e493e425"),
]


def parameters(name, function):
    yield f"python {name}"
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = "keyword" if each.kind is each.KEYWORD_ONLY else place
        default = "required" if each.default is each.empty else repr(each.default)
        if not each.name.startswith("_") and each.name != "self":
            yield f"python {name}({each.name}) {where} {default}"


def python():
    for module in (neutron_ovn_migration, lab):
        for name in module.__all__:
            found, name = getattr(module, name), "lab." * (module is lab) + name
            if not inspect.isclass(found):
                yield from parameters(name, found)
            elif issubclass(found, enum.Enum):
                yield from (f"python {name}.{each.name} {each.value}" for each in found)
            elif issubclass(found, Exception):
                yield f"python {name} is a {found.__base__.__name__}"
            else:
                yield from parameters(name, found)
                for member, value in vars(found).items():
                    if isinstance(value, classmethod):
                        value = getattr(found, member)
                    if inspect.isroutine(value) and not member.startswith("_"):
                        yield from parameters(f"{name}.{member}", value)
                    elif not member.startswith("_") and not dataclasses.is_dataclass(
                        found
                    ):
                        yield f"python {name}.{member}"


def commands(parser, words=()):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, below in action.choices.items():
                yield from commands(below, (*words, word))
            continue
        start = " ".join(
            ["command", *words, "/".join(action.option_strings) or action.dest]
        )
        # Some Pythons call a list that may be empty "required".
        yield start + " required" * (action.required and action.nargs != "*")
        yield from (f"{start} {choice}" for choice in action.choices or ())


def options():
    for group, found in list_opts():
        for option in found:
            ours = group.startswith("ov")  # The rest are keystoneauth's.
            yield from [f"option [{group}] {option.dest} {option.default!r}"] * ours
    for point in metadata.distribution("neutron-ovn-migration").entry_points:
        yield f"entry-point {point.group} {point.name}"


def stored(kind, path="snapshot"):
    if dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            absent = field.default is field.default_factory  # Both are MISSING.
            yield f"stored {path}.{field.name}" + " required" * absent
            yield from stored(field.type, f"{path}.{field.name}")
    for inner in typing.get_args(kind):
        yield from stored(inner, path)


def answers(sim, tmp_path):
    quick = ["--observe", 0]
    sim.nbctl("pg-add", "neutron_pg_drop")
    for name, *arguments in (
        ("port prepare", "p", "--to", "dst"),
        ("port wait", "p", "--timeout", 0.1),
        ("status",),
        ("explain", "p", *quick),
        ("explain", SERVER, *quick),
        ("check", "p", "--to", "dst", "--probe", *quick),
        ("audit", *quick),
        ("snapshot", tmp_path / "saved.json", *quick),
        ("port finish", "p"),
        ("port rollback", "p"),
        ("port rollback", "missing"),
        ("chassis hook install", "--dir", tmp_path),
        ("chassis hook remove", "--dir", tmp_path),
    ):
        done = run(*name.split(), *arguments, "--json", *remotes(sim))
        yield from keys(json.loads(done.stdout), name)


def delivered(recorder):
    event = MigrationEvent(port="p", chassis="c", outcome=Outcome.READY, reason="")
    with contextlib.closing(WebhookNotifier(recorder.url)) as webhook:
        webhook.notify([event])
    yield from keys(recorder.requests[0].body, "webhook")


def names():
    yield from (f"finding {code}" for code in findings.CODES)
    yield from (f"event {reason.value}" for reason in events.Reason)
    yield from (f"fixture {name}" for name in vars(fixtures) if name.startswith("ovn_"))
    yield from (
        f"stored mark {k}" for k in (engine_record.HOST, engine_record.PROMOTES)
    )
    for key in (relay.AGENT, relay.RELAYED, relay.VERIFIED, haproxy._OWNER):
        yield f"stored mark {key}"
    for value in (relay.RELAY, relay.VERIFY, relay.STOPPED):
        yield f"stored mark {relay.AGENT} {value}"
    yield f"stored mark prefix {leases.PREFIX}"
    yield f"stored namespace prefix {haproxy._PREFIX}"
    yield f"logger {reporter.TIMELINE.name}"
    for error, code in main._EXIT_CODES:
        yield f"exit-code {error.__name__} {code}"
    for notifier in (LogNotifier(), NovaNotifier(None), WebhookNotifier("http://h")):
        yield f"notifier {notifier}"
    for name in (election.LEADER, election.HEARTBEAT, election.READY):
        yield f"stored lock {name}"
    yield f"stored lease {lease.NAME}"
    yield f"stored format {snapshot.FORMAT} {snapshot.VERSION}"


def metrics(sim, tmp_path):
    controller = Controller(None, sim.databases, mode="observe")
    registry = controller.registry
    Relay(None, True, None, registry)
    FlapWatch(str(tmp_path), registry)
    HoldMetrics(registry)
    with reserved_port() as port, serving(str(port), registry, bool, {}):
        for collector in registry._collector_to_names:
            if isinstance(collector, prometheus_client.metrics.MetricWrapperBase):
                yield f"metric {collector._name}"
                yield from (
                    f"metric {collector._name} {n}" for n in collector._labelnames
                )


def lab_objects():
    """What the manual names on the objects that a lab hands out."""
    for name, kind, members in (
        (
            "chassis",
            Hypervisor,
            "vsctl plug unplug guest flows flows_right_now stalled",
        ),
        ("database", Database, "leader"),
        ("server", Server, "listen"),
        ("daemon", Daemon, "kill start freeze thaw frozen"),
        ("guest", Guest, "announce ping"),
        ("link", Link, "cut mend"),
        ("simulated", SimulatedChassis, "add claim withdraw acknowledge acknowledging"),
    ):
        for member in members.split():
            yield from parameters(f"lab <{name}>.{member}", getattr(kind, member))


def attributes(running):
    binding = Binding(row="", port="")
    for name, found, members in (
        ("lab.Lab", running, "nb sb chassis northd simulated datapath"),
        (
            "lab <chassis>",
            running.chassis["dst"],
            "controller vswitchd ovs_remote controller_log",
        ),
        ("lab <guest>", running.chassis["dst"].guest("p"), "address"),
        ("lab <database>", running.sb, "remote servers"),
        ("lab <link>", running.link(running.sb.leader()), "remote"),
        ("<binding>", binding, "port standing"),
    ):
        yield from (f"python {name}.{m}" for m in members.split() if hasattr(found, m))


def test_nothing_changes_unseen(sim, ovn_lab_factory, recorder, tmp_path):
    with sim.simulated.acknowledging():
        found = {*python(), *commands(build_parser()), *options(), *names()}
        found |= {*stored(snapshot._Snapshot), *answers(sim, tmp_path)}
        found |= {*delivered(recorder), *metrics(sim, tmp_path), *lab_objects()}
    (running := ovn_lab_factory(["dst"])).add_ports("p")
    found |= set(attributes(running))
    elsewhere = {line for command in SEEN_ELSEWHERE for line in lines_of(command)}
    assert PINNED - elsewhere - found == set(), "these promises are broken"
    assert found - PINNED == set(), "if these are meant to be public, append them"


@pytest.mark.parametrize("command", SEEN_ELSEWHERE)
def test_what_needs_more_than_ovn_is_observed_by_a_test_of_its_own(command):
    test = Path(__file__).parents[1] / SEEN_ELSEWHERE[command]
    assert lines_of(command)
    assert f'pinned("{command}"' in test.read_text()


@pytest.mark.parametrize(("name", "lines", "blob"), RELEASED)
def test_what_a_release_pinned_is_still_there(name, lines, blob):
    kept = b"".join((DATA / name).read_bytes().splitlines(keepends=True)[:lines])
    digest = hashlib.sha1(b"blob %d\0%s" % (len(kept), kept)).hexdigest()
    assert digest == blob, f"compare it with the output of 'git show {blob}'"
