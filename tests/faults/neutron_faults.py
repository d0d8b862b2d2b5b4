"""The faults that need Neutron. Each lasts for its `with` block."""

import contextlib
import itertools
import os
import resource
import signal
import time

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.readiness.absence import FAIL_OPEN_AFTER
from tests.faults import faults as common
from tests.support.busy import busy


def _worker(campaign, dice):
    """Mostly the one that runs the engine."""
    alive, leader = (
        sorted(itertools.chain(*campaign.manager.cloud.workers)),
        campaign.manager.cloud.leader,
    )
    other, wants_leader = dice.choice(alive), dice.random() < 0.8
    return leader if wants_leader and leader in alive else other


@contextlib.contextmanager
def kill_worker(campaign, dice):
    os.kill(pid := _worker(campaign, dice), signal.SIGKILL)
    campaign.manager.deaths[pid] = time.monotonic()
    yield


@contextlib.contextmanager
def freeze_worker(campaign, dice):
    pid, start = _worker(campaign, dice), time.monotonic()
    os.kill(pid, signal.SIGSTOP)
    time.sleep(dice.uniform(0, 8))  # Often long enough for a takeover.
    yield
    os.kill(pid, signal.SIGCONT)
    campaign.history.frozen.setdefault("driver", []).append((start, time.monotonic()))


@contextlib.contextmanager
def fill_disk(campaign, dice):
    """No worker that has started can write a byte to any file, its log included."""
    workers = list(itertools.chain(*campaign.manager.cloud.workers))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for pid in workers:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    yield
    for pid in workers:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)


def _cut(campaign, keys):
    links = campaign.manager.cloud.links
    return common.cut([link for key in keys for link in links[key]])


def cut_links(campaign, dice):
    keys = list(itertools.product((0, 1), ("nb", "sb")))
    return _cut(campaign, dice.sample(keys, dice.randint(1, len(keys))))


@contextlib.contextmanager
def lose_sb(campaign, dice):
    """For so long that the driver fails open."""
    with _cut(campaign, [(0, "sb"), (1, "sb")]):
        time.sleep(FAIL_OPEN_AFTER + 3)
        yield


@contextlib.contextmanager
def lag_relay(campaign, dice):
    """A relay that has lost SB goes on serving what it had. The engine is moved to it."""
    cloud = campaign.manager.cloud
    with _cut(campaign, [(0, "nb")]):
        wait_until(lambda: time.sleep(0.5) or cloud.leader in cloud.workers[1])
    time.sleep(3)
    with _cut(campaign, [("relay", "sb")]):
        time.sleep(3)
        yield


@contextlib.contextmanager
def _busy(database):
    """For longer than a takeover or failing open would take."""
    with busy(database):
        time.sleep(FAIL_OPEN_AFTER + 3)
        yield


def busy_nb(campaign, dice):
    return _busy(campaign.lab.nb)


def busy_sb(campaign, dice):
    return _busy(campaign.lab.sb)


def _restart_neutron(campaign):
    workers = list(itertools.chain(*campaign.manager.cloud.workers))
    campaign.manager.cloud._stop_api()
    campaign.manager.deaths |= dict.fromkeys(workers, time.monotonic())
    campaign.manager.cloud.restart()


@contextlib.contextmanager
def restore_sb(campaign, dice):
    """SB as it was before the first migration.

    Neutron can then take every chassis for dead, and bind no port until it restarts.
    The attempts that are open must end before that, or the restart would hide a loss.
    """
    common.put_back(campaign.lab, campaign.lab.sb)
    yield
    campaign.calm()
    _restart_neutron(campaign)


@contextlib.contextmanager
def create_sb_anew(campaign, dice):
    """A new cluster looks stale to each old client, so the operator restarts them."""
    lab, cloud = campaign.lab, campaign.manager.cloud
    cloud.relay.kill()
    for server, home in zip(lab.sb.servers, lab.sb._homes, strict=True):
        server.kill()
        (home / "db").unlink()
    lab.sb._create_files()
    for server in lab.sb.servers:
        server.start()
    lab.sb._await_members()
    lab.northd.kill()
    lab.northd.start()
    # ovn-controller 23.03 can crash if it starts on an SB that northd has yet to fill.
    wait_until(lambda: lab.sb.rows("Port_Binding", []))
    for each in lab.chassis.values():
        each.controller.kill()
        each.controller.start()
    cloud.relay.start()
    _restart_neutron(campaign)
    yield
