"""Each fault lasts for its `with` block."""

import contextlib
import signal
import time

from neutron_ovn_migration import MigrationError
from neutron_ovn_migration.lab import programs
from tests.faults.campaign import REPLICAS


@contextlib.contextmanager
def _killed(daemon):
    daemon.kill()
    try:
        yield
    finally:
        daemon.start()


def _database(campaign, dice):
    return dice.choice([campaign.lab.nb, campaign.lab.sb])


def _host(campaign, dice):
    return campaign.lab.chassis[dice.choice(campaign.destinations)]


def kill_leader(campaign, dice):
    return _killed(_database(campaign, dice).leader())


def freeze_leader(campaign, dice):
    return _database(campaign, dice).leader().frozen()


def kill_northd(campaign, dice):
    return _killed(campaign.lab.northd)


def freeze_northd(campaign, dice):
    return campaign.lab.northd.frozen()


def kill_controller(campaign, dice):
    return _killed(_host(campaign, dice).controller)


def freeze_controller(campaign, dice):
    return _host(campaign, dice).controller.frozen()


def stall_switch(campaign, dice):
    return _host(campaign, dice).stalled()


@contextlib.contextmanager
def kill_agents(campaign, dice):
    replicas = dice.sample(range(REPLICAS), dice.randint(1, REPLICAS))
    for replica in replicas:
        campaign.agents[replica].kill()
    yield
    for replica in replicas:
        campaign.agents[replica] = campaign.start_agent(replica)


@contextlib.contextmanager
def freeze_agent(campaign, dice):
    replica, start = dice.randrange(REPLICAS), time.monotonic()
    (process := campaign.agents[replica].process).send_signal(signal.SIGSTOP)
    yield
    process.send_signal(signal.SIGCONT)
    campaign.history.frozen.append((replica, start, time.monotonic()))


@contextlib.contextmanager
def cut_links(campaign, dice):
    links = [(replica, name) for replica in range(REPLICAS) for name in ("nb", "sb")]
    with contextlib.ExitStack() as stack:
        for link in (cut := dice.sample(links, dice.randint(1, len(links)))):
            stack.enter_context(campaign.taps.cut(link))
        start = time.monotonic()
        yield
        campaign.history.cut_off += [
            (replica, start, time.monotonic()) for replica, name in cut if name == "sb"
        ]


@contextlib.contextmanager
def compact(campaign, dice):
    for server in _database(campaign, dice).servers:
        with contextlib.suppress(MigrationError):  # It has nothing to do.
            server.appctl("ovsdb-server/compact")
    yield


@contextlib.contextmanager
def fail_nova(campaign, dice):
    campaign.nova_fails = True
    yield
    campaign.nova_fails = False


def _client(lab, database, command):
    """It wants a file, not a pipe."""
    argv = ["sh", "-c", f'exec "$0" {command} "$1"', programs.require("ovsdb-client")]
    lab._sandbox.run([*argv, database.leader().remote], lab.folder)


def back_up(lab, database):
    _client(lab, database, ">backup backup")


def put_back(lab, database):
    _client(lab, database, "<backup restore")


@contextlib.contextmanager
def restore(campaign, dice):
    """NB as it was before the first migration, with its counter."""
    campaign.restores += 1
    try:
        put_back(campaign.lab, campaign.lab.nb)
    finally:
        campaign.restores += 1
    yield


#: Faults of one group never overlap.
GROUPS = (
    (kill_leader, freeze_leader, compact, restore),
    (kill_northd, freeze_northd),
    (kill_controller, freeze_controller),
    (stall_switch,),
    (kill_agents, freeze_agent),
    (cut_links,),
    (fail_nova,),
)
#: These make an engine start afresh or end the wait, which would hide a lost event.
HIDE_A_LOSS = {
    kill_leader,
    freeze_leader,
    restore,
    kill_agents,
    freeze_agent,
    cut_links,
}
