"""The public surface, a line for each thing that users may rely on.

A line in data/surface.txt is a promise: add lines, and never remove or change one.
"""

import argparse
import dataclasses
import enum
import inspect
import json
import typing
from importlib import metadata
from pathlib import Path

import prometheus_client

import neutron_ovn_migration
from neutron_ovn_migration import Settings, lab
from neutron_ovn_migration.chassis.interfaces import Judged
from neutron_ovn_migration.cli.main import build_parser
from neutron_ovn_migration.conf.options import list_opts
from neutron_ovn_migration.core import relay
from neutron_ovn_migration.diagnosis import findings, snapshot
from neutron_ovn_migration.kubevirt import events, lease
from neutron_ovn_migration.lab import demo, hotplug, qemu_demo
from neutron_ovn_migration.ml2.bindings import Duplicate
from neutron_ovn_migration.ovsdb import marks
from neutron_ovn_migration.readiness.metrics import MeasuredEngine
from tests.support.command import remotes, run

PINNED = Path(__file__).parent / "data/surface.txt"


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
                for member, value in vars(found).items() if name != "Tls" else ():
                    if inspect.isfunction(value) and not member.startswith("_"):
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
        yield start + " required" * action.required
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


def keys(document, path):
    if isinstance(document, list):
        for each in document:
            yield from keys(each, f"{path}[]")
    elif isinstance(document, dict):
        for key, value in document.items():
            yield f"json {path}.{key}"
            yield from keys(value, f"{path}.{key}") if key != "unseen" else ()


def answers(sim, tmp_path):
    quick = ["--observe", 0]
    for name, *arguments in (
        ("port prepare", "p", "--to", "dst"),
        ("port wait", "p", "--timeout", 0.1),
        ("status",),
        ("explain", "p", *quick),
        ("check", "p", "--to", "dst", "--probe", *quick),
        ("audit", *quick),
        ("snapshot", tmp_path / "saved.json", *quick),
        ("port finish", "p"),
        ("port rollback", "p"),
        ("port rollback", "missing"),
    ):
        done = run(*name.split(), *arguments, "--json", *remotes(sim))
        yield from keys(json.loads(done.stdout), name)
    # These need more than OVN to run, and print these classes as they are.
    for name, kind in (
        ("demo.runs[]", demo.Run),
        ("demo --qemu.runs[]", qemu_demo.Run),
        ("demo --kubevirt.runs[]", hotplug.Ending),
        ("bindings clean.bindings[]", Duplicate),
        ("chassis interfaces.interfaces[]", Judged),
    ):
        yield from (f"json {name}.{f.name}" for f in dataclasses.fields(kind) if f.repr)


def names(sim):
    yield from (f"finding {code}" for code in findings.CODES)
    yield from (f"event {reason.value}" for reason in events.Reason)
    yield from (
        f"stored mark {key}" for key in (relay.AGENT, relay.RELAYED, relay.VERIFIED)
    )
    yield f"stored mark prefix {marks.PREFIX}"
    yield f"stored lease {lease.NAME}"
    yield f"stored format {snapshot.FORMAT} {snapshot.VERSION}"
    MeasuredEngine(
        sim.databases,
        [id],
        Settings(),
        registry := prometheus_client.CollectorRegistry(),
    )
    yield from (f"metric {family.name}" for family in registry.collect())


def test_nothing_changes_unseen(sim, tmp_path):
    with sim.simulated.acknowledging():
        found = {*python(), *commands(build_parser()), *options(), *names(sim)}
        found |= {*stored(snapshot._Snapshot), *answers(sim, tmp_path)}
    (tmp_path / "surface.txt").write_text(
        "".join(f"{line}\n" for line in sorted(found))
    )
    pinned = set(PINNED.read_text().splitlines())
    assert pinned - found == set(), "these promises are broken"
    assert found - pinned == set(), (
        f"if these are meant to be public, pin {tmp_path}/surface.txt"
    )
