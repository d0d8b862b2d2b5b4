"""Each fault of stock Neutron, run with and without the driver.

A scenario returns whether the right thing happened. Without the driver it must
return False, which shows that the scenario can fail.
"""

import time

import pytest

from neutron_ovn_migration.lab import wait_until
from tests.ml2.cloud import BATCH, RELEASE
from tests.ml2.conftest import needs_tap, on
from tests.ml2.server import eventually
from tests.support import command


def ports_to_one_host_all_get_their_event(cloud, boot):
    server = boot(8).begin()
    server.claim()
    return server.hears_all()


def a_restart_does_not_skip_the_barrier(cloud, boot):
    server = boot().begin()
    server.claim()
    cloud.restart()
    time.sleep(BATCH)
    return server.hears_nothing() and server.hears_all()


def an_nb_reconnect_does_not_skip_the_barrier(cloud, boot):
    server = boot().begin()
    server.claim()
    cloud.nb_link.cut()
    cloud.nb_link.mend()
    time.sleep(2 * BATCH)
    return server.hears_nothing() and server.hears_all()


def a_restart_before_migrating_to_does_not_free_the_guest(cloud, boot):
    server = boot()
    server.tell_nova("migrating", "MIGRATING", ["preparing"])
    server.bind()
    # Nova needs Neutron to describe a server, so at first it cannot.
    path = f"/v2.1/servers/{server.id}"
    page = cloud.nova.pages[path]
    answers = [(500, {}), (500, {}), page]
    cloud.nova.pages[path] = lambda: answers.pop(0) if answers else page
    cloud.restart()
    wait_until(lambda: server.heard() or not answers, "the port's replay")
    server.mark()
    server.await_request(f"{server.src},{server.dst}")
    server.claim()
    return server.hears_nothing() and server.hears_all()


def an_acknowledgement_during_an_sb_outage_is_not_missed(cloud, boot):
    server = boot().begin()
    server.claim()
    cloud.sb_link.cut()
    server.ack()
    cloud.sb_link.mend()
    return server.hears_all(12)


def expiry_is_not_silent(cloud, boot):
    server = boot().begin()
    server.claim()
    # Stock Neutron gives up at 120 s, and then ignores the acknowledgement too.
    return eventually(lambda: server.heard("failed"), 123) or server.hears_all()


def a_rolled_back_migration_is_not_signalled(cloud, boot):
    server = boot().begin()
    server.claim()
    server.roll_back()
    server.ack()
    time.sleep(BATCH)
    return server.hears_nothing()


def a_retry_is_not_released_by_the_first_attempts_number(cloud, boot):
    server = boot().begin()
    server.claim()
    first = cloud.lab.generation
    server.roll_back()
    server.forget()
    server.begin().claim()
    server.ack(first)
    return server.hears_nothing() and server.hears_all()


def a_failed_bump_is_retried(cloud, boot):
    server = boot().begin()
    cloud.nb_link.cut()
    before = server.claim(bump_within=0)
    # Stock 29 gives up after ovsdb_connection_timeout. By then the driver may have
    # failed open, which on Neutron 28 leaves no barrier.
    time.sleep(10 if RELEASE >= 29 else 3)
    cloud.nb_link.mend()
    bumped = eventually(lambda: cloud.lab.generation > before)
    return bumped and server.hears_nothing() and server.hears_all()


def eight_ports_cost_one_bump(cloud, boot):
    server = boot(8).begin()
    before = server.claim()
    time.sleep(BATCH)
    return cloud.lab.generation == before + 1


def the_barrier_holds_for_any_datapath_type(cloud, boot):
    server = boot(datapath="").begin()
    server.claim()
    return server.hears_nothing() and server.hears_all()


def a_503_from_nova_loses_nothing(cloud, boot):
    server = boot().begin()
    cloud.nova.answer = lambda request: 503
    server.claim()
    server.ack()
    time.sleep(2.5 * BATCH)
    cloud.nova.answer = cloud.nova.accept
    return server.hears_all()


def nova_hears_each_port_once(cloud, boot):
    server = boot().begin()
    server.claim()
    assert server.hears_all()
    time.sleep(2 * BATCH)
    return server.heard() == server.ports


def an_update_reaches_ovn_while_the_port_waits(cloud, boot):
    server = boot().begin()
    (row,) = cloud.lab.nb.rows(
        "Logical_Switch_Port", ["_uuid"], ["name", "==", server.ports[0]]
    )

    def groups():
        member = ["ports", "includes", row["_uuid"]]
        return len(cloud.lab.nb.rows("Port_Group", ["name"], member))

    before = groups()
    server.update({"security_groups": []})
    return groups() == before - 1 and server.requested() == f"{server.src},{server.dst}"


def a_request_that_a_stale_write_overtakes_is_made_again(cloud, boot):
    server = boot()
    (port,) = server.ports
    server.tell_nova("migrating", "MIGRATING", ["running"])
    server.bind()
    # A change of status can write the port as it was, under a later revision than the
    # one with `migrating_to`. Neutron then skips its only write of the request.
    revision = cloud.api("GET", f"ports/{port}")["port"]["revision_number"]
    newer = f'external_ids:"neutron:revision_number"="{revision + 2}"'
    cloud.lab.nbctl("set", "Logical_Switch_Port", port, newer)
    known = len(cloud.log)
    server.mark()
    assert "is higher than the given resource" in cloud.log[known:]
    pair = f"{server.src},{server.dst}"
    if not eventually(lambda: server.requested() == pair):
        return False
    server.await_request(pair)
    server.claim()
    return server.hears_nothing() and server.hears_all()


def the_port_is_active_again_after_a_rollback(cloud, boot):
    server = boot(real=True).begin()
    assert server.hears_all()
    server.forget()
    server.roll_back()
    return eventually(server.is_active)


def cleaning_bindings_spares_a_live_migration(cloud, boot):
    server = boot().begin()
    server.tell_nova("migrating", "MIGRATING", ["running"])
    if cloud.plugin:
        done = command.run(
            "bindings", "clean", "--apply", "--config-file", cloud.config
        )
        assert done.returncode == 0, done.stderr
    else:
        cloud.tool("neutron-remove-duplicated-port-bindings")
    return server.dst in server.bindings()


WAITS = [
    ports_to_one_host_all_get_their_event,
    a_restart_does_not_skip_the_barrier,
    an_nb_reconnect_does_not_skip_the_barrier,
    a_restart_before_migrating_to_does_not_free_the_guest,
    an_acknowledgement_during_an_sb_outage_is_not_missed,
    expiry_is_not_silent,
    a_rolled_back_migration_is_not_signalled,
    a_retry_is_not_released_by_the_first_attempts_number,
    a_failed_bump_is_retried,
    eight_ports_cost_one_bump,
    the_barrier_holds_for_any_datapath_type,
    a_503_from_nova_loses_nothing,
    nova_hears_each_port_once,
    an_update_reaches_ovn_while_the_port_waits,
    a_request_that_a_stale_write_overtakes_is_made_again,
]
SCENARIOS = [
    *(pytest.param(scenario, marks=needs_tap) for scenario in WAITS),
    the_port_is_active_again_after_a_rollback,
    cleaning_bindings_spares_a_live_migration,
]
# Before 29 Neutron has no barrier, so most of these faults have no meaning there.
SIDES = [on("faults"), on("stock")] if RELEASE >= 29 else [on("faults")]


@pytest.mark.parametrize("cloud", SIDES, indirect=True)
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_only_with_the_driver(scenario, cloud, boot):
    assert bool(scenario(cloud, boot)) == cloud.plugin
