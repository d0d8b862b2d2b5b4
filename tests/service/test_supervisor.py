import itertools
import logging
import math
import threading
import time

import pytest

from neutron_ovn_migration import ConfigError, UnreachableError
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.service import logs
from neutron_ovn_migration.service.supervisor import Loop, Supervisor


@pytest.fixture
def supervisor():
    yield (supervisor := Supervisor())
    supervisor.stop()


@pytest.mark.parametrize(
    ("error", "ill"),
    [
        (UnreachableError, False),
        (ConfigError, True),
        (KeyError, True),
        (SystemExit, True),
    ],
)
def test_a_failing_step_is_logged_once_and_retried_ever_more_slowly(
    supervisor, caplog, error, ill
):
    tries = []

    def step():
        tries.append(time.monotonic())
        loop.wake()  # This must not cut the pause short.
        if len(tries) <= 5:
            raise error("always the same")
        return math.inf

    supervisor.start(loop := Loop("work", step))
    wait_until(lambda: len(tries) >= 3)
    assert supervisor.healthy is not ill
    wait_until(lambda: len(tries) > 5 and supervisor.healthy)
    pauses = [b - a for a, b in itertools.pairwise(tries[:6])]
    assert all(pause >= 0.05 * 2**n for n, pause in enumerate(pauses))
    (record,) = caplog.records
    assert (record.levelname == "ERROR") == ill
    assert bool(record.exc_info) == (error in (KeyError, SystemExit))


def test_each_new_cause_is_logged_and_a_lasting_one_again(caplog, monkeypatch):
    loop = Loop("work", lambda: 0)
    for cause in ("refused", "refused", "bad certificate", "refused"):
        loop.report(UnreachableError(cause))
    monkeypatch.setattr("neutron_ovn_migration.service.supervisor._REMIND_EVERY", 0)
    loop.report(UnreachableError("bad certificate"))
    causes = [message.rpartition(": ")[2] for message in caplog.messages]
    assert causes == ["refused", "bad certificate", "bad certificate"]


def test_a_dead_thread_is_unhealthy(supervisor, monkeypatch):
    monkeypatch.setattr(Loop, "_run", lambda *_: None)
    supervisor.start(Loop("work", lambda: 0))
    assert wait_until(supervisor.problems) == ["no thread is left to work"]


def test_a_long_rest_is_no_illness_and_does_not_delay_the_stop(supervisor):
    stopped = threading.Event()
    supervisor.start(Loop("work", lambda: math.inf, 0.1, on_stop=stopped.set))
    time.sleep(0.3)
    assert supervisor.healthy
    supervisor.stop()
    assert stopped.is_set()


def test_a_blocked_handler_costs_a_bounded_backlog_and_the_loss_is_logged(
    caplog, monkeypatch
):
    monkeypatch.setattr(logs, "BACKLOG", 10)
    logger, writer = logs.get_logger(__name__), logs.LogWriter()
    with caplog.handler.lock, writer.active():
        logger.warning("first")
        wait_until(writer._queue.empty)
        for number in range(100):
            logger.warning("%d", number)
    wait_until(lambda: "90 log records were lost" in caplog.text)
    assert writer.close()
    assert caplog.messages[:11] == ["first", *map(str, range(10))]
    logging.getLogger(__name__).warning("other threads log at once")
    assert caplog.messages[-1] == "other threads log at once"
