"""The faults that need no particular manager. Each lasts for its `with` block."""

import contextlib
import time

from neutron_ovn_migration import MigrationError
from neutron_ovn_migration.lab import programs
from tests.faults.campaign import HOSTS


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
    return campaign.lab.chassis[dice.choice(HOSTS)]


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
def restart_switch(campaign, dice):
    """It then stalls, which is when ovn-controller acknowledges too soon."""
    host = _host(campaign, dice)
    campaign.restart_switch(host)
    time.sleep(dice.uniform(0, 2))
    with host.stalled():
        yield


def kill_running(service):
    assert service.process.poll() is None, (
        f"it has ended by itself: {service.log[-999:]}"
    )
    service.kill()


@contextlib.contextmanager
def kill_chassis_agent(campaign, dice):
    kill_running(campaign.agents[host := dice.choice(HOSTS)])
    yield
    campaign.start_agent(host)


@contextlib.contextmanager
def freeze_chassis_agent(campaign, dice):
    with campaign.agents[dice.choice(HOSTS)].frozen():
        time.sleep(dice.uniform(0, 3))  # Often until the engine takes it for dead.
        yield


@contextlib.contextmanager
def cut(links):
    for link in links:
        link.cut()
    yield
    for link in links:
        link.mend()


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


#: The faults of one group never overlap. Each manager adds its own.
OF_DATABASES = (kill_leader, freeze_leader, compact)
GROUPS = (
    (kill_northd, freeze_northd),
    (kill_controller, freeze_controller, stall_switch, restart_switch),
    (kill_chassis_agent, freeze_chassis_agent),
    (fail_nova,),
)
