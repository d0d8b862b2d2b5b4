"""The promoter's two writes, on real OVN, with a stand-in for Neutron."""

import dataclasses
from types import SimpleNamespace

import pytest

from neutron_ovn_migration import UnreachableError
from neutron_ovn_migration.ml2.promoter import Promoter
from neutron_ovn_migration.ovn.ports import SwitchPort
from tests.ml2.test_promotion_rule import ARRIVED, port

RELEASED = dataclasses.replace(ARRIVED, chassis=None)


@pytest.fixture
def steps(sim):
    """Shows a new promoter each binding in turn, and returns the port's options."""

    def run(*bindings):
        neutron = SimpleNamespace(
            spare_chassis=lambda _: "c", ports=lambda _: {"p": port()}
        )
        promoter = Promoter(
            neutron, sim.databases, iter({"p": b} for b in bindings).__next__
        )
        for _ in bindings:
            promoter._step()
        promoter._nb.close()
        return sorted(sim.nbctl("lsp-get-options", "p").split())

    sim.nbctl(
        "lsp-set-options", "p", "requested-chassis=a,b", "activation-strategy=rarp"
    )
    return run


def test_the_next_engine_makes_the_second_write_but_trusts_no_old_mark(steps):
    assert "requested-chassis=a,b" in steps(RELEASED)
    waiting = dataclasses.replace(ARRIVED, activated=frozenset())
    assert "requested-chassis=c,b" in steps(waiting, ARRIVED)
    assert steps(RELEASED) == ["requested-chassis=b"]


def test_the_second_write_is_tried_again(steps, monkeypatch):
    write, outcomes = SwitchPort.write, [None, UnreachableError("NB is away"), None]

    def flaky(*arguments):
        if error := outcomes.pop(0):
            raise error
        return write(*arguments)

    monkeypatch.setattr(SwitchPort, "write", flaky)
    waiting = dataclasses.replace(ARRIVED, activated=frozenset())
    assert steps(waiting, ARRIVED, RELEASED, RELEASED) == ["requested-chassis=b"]
