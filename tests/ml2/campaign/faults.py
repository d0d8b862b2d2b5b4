"""The faults that need Neutron or its cloud. Each lasts for its `with` block."""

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
        sorted(itertools.chain(*campaign.cloud.workers)),
        campaign.cloud.leader,
    )
    other, wants_leader = dice.choice(alive), dice.random() < 0.8
    return leader if wants_leader and leader in alive else other


@contextlib.contextmanager
def kill_worker(campaign, dice):
    os.kill(pid := _worker(campaign, dice), signal.SIGKILL)
    campaign.history.deaths[pid] = time.monotonic()
    yield


@contextlib.contextmanager
def freeze_worker(campaign, dice):
    pid, start = _worker(campaign, dice), time.monotonic()
    os.kill(pid, signal.SIGSTOP)
    time.sleep(dice.uniform(0, 8))  # Often long enough for a takeover.
    yield
    os.kill(pid, signal.SIGCONT)
    campaign.history.frozen.append((start, time.monotonic()))


@contextlib.contextmanager
def fill_disk(campaign, dice):
    """No worker that has started can write a byte to any file, its log included."""
    workers = list(itertools.chain(*campaign.cloud.workers))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    for pid in workers:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    yield
    for pid in workers:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)


@contextlib.contextmanager
def _cut(campaign, keys):
    links = [link for key in keys for link in campaign.cloud.links[key]]
    for link in links:
        link.cut()
    yield
    for link in links:
        link.mend()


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
    cloud = campaign.cloud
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
    workers = list(itertools.chain(*campaign.cloud.workers))
    campaign.cloud._stop_api()
    campaign.history.deaths |= dict.fromkeys(workers, time.monotonic())
    campaign.cloud.restart()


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
    lab, cloud = campaign.lab, campaign.cloud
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


@contextlib.contextmanager
def restart_switch(campaign, dice):
    """It then stalls, which is when ovn-controller acknowledges too soon."""
    host = campaign.lab.chassis[dice.choice(campaign.destinations)]
    with host.controller.frozen():  # So that the monitor misses no flow.
        host.vswitchd.kill()
        host.vswitchd.start()
        campaign.switches.attach(host.name)
    time.sleep(dice.uniform(0, 2))
    with host.stalled():
        yield


@contextlib.contextmanager
def kill_chassis_agent(campaign, dice):
    campaign.cloud.agents[host := dice.choice(campaign.destinations)].kill()
    yield
    campaign.cloud.start_agent(host)


#: Faults of one group never overlap.
GROUPS = (
    (common.kill_leader, common.freeze_leader, common.compact, restore_sb),
    (common.kill_northd, common.freeze_northd),
    (
        *(common.kill_controller, common.freeze_controller),
        *(common.stall_switch, restart_switch),
    ),
    (kill_worker, freeze_worker, fill_disk, cut_links, lose_sb, lag_relay),
    (kill_chassis_agent,),
    (busy_nb, busy_sb),
    (common.fail_nova,),
    (create_sb_anew,),
)
#: These need the rest of the cloud to be up, or a log, or take long.
COME_FIRST = {restore_sb, create_sb_anew, lag_relay, lose_sb}
#: These make an engine start afresh, which would hide a lost event.
HIDE_A_LOSS = {
    *(common.kill_leader, common.freeze_leader, restore_sb, create_sb_anew),
    *(kill_worker, freeze_worker, cut_links, lose_sb, lag_relay),
}
