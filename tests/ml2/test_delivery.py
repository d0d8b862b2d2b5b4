import time
from types import SimpleNamespace

from neutron_ovn_migration import MigrationEvent, Outcome
from neutron_ovn_migration.ml2.delivery import AfterNova
from neutron_ovn_migration.notifiers.base import Deferred


def decided(seconds_ago):
    began = time.monotonic() - 100 - seconds_ago
    return MigrationEvent(
        port="p",
        chassis="c",
        outcome=Outcome.READY,
        reason="",
        waited=100,
        _began=began,
    )


def test_other_notifiers_stand_by_only_while_every_event_is_new(monkeypatch):
    monkeypatch.setattr("neutron_ovn_migration.ml2.delivery.HEAD_START", 30)
    heard = []
    after = AfterNova(SimpleNamespace(notify=heard.extend, batch_size=1))
    (failure,) = after.notify([decided(0)])
    assert isinstance(failure, Deferred)
    assert failure.retry
    assert not heard
    assert not after.notify([decided(31), decided(0)])
    assert len(heard) == 2
