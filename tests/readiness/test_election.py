"""The election on a real NB. A process is played by an Election of its own."""

import contextlib
import time

import pytest

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ovsdb.locks import Locks
from neutron_ovn_migration.readiness import absence
from neutron_ovn_migration.readiness.election import LEADER, READY, SEATS, Election
from neutron_ovn_migration.service.supervisor import Supervisor
from tests.support.busy import add_ballast, busy
from tests.support.sabotage import broken


@pytest.fixture
def join(cleanup):
    def start(lab, count):
        supervisor = Supervisor()
        cleanup.callback(supervisor.stop)

        def one():
            election = Election(lab.databases, lambda: election.works, lambda: None)
            election.works = True
            supervisor.start(election.loop)
            return election

        return [one() for _ in range(count)]

    return start


def the_leader(elections):
    (leader,) = wait_until(lambda: [each for each in elections if each.leads()])
    return leader


def all_see_an_engine(elections):
    now = time.monotonic()
    return wait_until(
        lambda: all(each.ready_at > now for each in elections), timeout=20
    )


def test_one_of_many_leads_and_stays_and_nothing_is_written(sim, join):
    # That is northd's last write.
    wait_until(lambda: sim.nb.rows("NB_Global", ["hv_cfg"], ["hv_cfg", "==", 10]))
    database = sim.nb.leader().log.with_name("db")
    size, elections = database.stat().st_size, join(sim, 24)
    leader = the_leader(elections)
    term = leader.term
    for _ in range(5):  # Longer than anybody's patience.
        all_see_an_engine(elections)
    assert (the_leader(elections).term, database.stat().st_size) == (term, size)


@pytest.mark.parametrize("fault", ["stop", "hang", "resign"])
def test_another_takes_over(sim, join, fault):
    elections = join(sim, 4)
    old = the_leader(elections)
    others = [each for each in elections if each is not old]
    if fault == "hang":
        # The next in the queue may be frozen too.
        with broken(old.loop, "hang"), broken(others[0].loop, "hang"):
            all_see_an_engine(others[1:])
            wait_until(lambda: any(each.leads() for each in others[1:]))
            assert not old.leads()
        wait_until(lambda: old.term is None)
        all_see_an_engine(elections)
    else:
        old.loop.stop() if fault == "stop" else old.resign(old.term)
        wait_until(lambda: old.term is None)
        all_see_an_engine(others)
    assert the_leader(elections) is not old


def test_a_leader_that_gets_the_lock_back_from_a_thief_is_seen_again(sim, join):
    elections = join(sim, 3)
    old = the_leader(elections)
    all_see_an_engine(elections)
    with broken(old.loop, "hang"):
        wait_until(lambda: not old.leads())
        thief = the_leader(elections)
        thief.resign(thief.term)
        wait_until(lambda: thief.term is None)
    for _ in range(2):
        all_see_an_engine(elections)


def test_an_engine_that_does_not_work_is_not_seen(sim, join):
    elections = join(sim, 3)
    leader = the_leader(elections)
    all_see_an_engine(elections)
    leader.works = False
    time.sleep(2)
    since = time.monotonic()
    time.sleep(4)
    assert all(each.ready_at < since for each in elections)
    leader.works = True
    all_see_an_engine(elections)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_all_follow_nbs_leader(ovn_lab_factory, join, fault):
    lab = ovn_lab_factory((), members=3)
    elections = join(lab, 4)
    term = the_leader(elections).term
    getattr(lab.nb.leader(), fault)()
    wait_until(lambda: all(each.term is not term for each in elections))
    for _ in range(2):
        all_see_an_engine(elections)
    the_leader(elections)


def test_a_host_that_freezes_with_the_leader_leaves_a_seat_free(sim, join):
    frozen = join(sim, 4 * len(SEATS))
    old = the_leader(frozen)
    all_see_an_engine(frozen)
    (survivor,) = join(sim, 1)
    with contextlib.ExitStack() as stack:
        for each in frozen:
            each.loop.step, step = (lambda: 3600), each.loop.step
            stack.callback(setattr, each.loop, "step", step)
        wait_until(survivor.leads, timeout=20)
        assert not old.leads()


@pytest.mark.slow
def test_frozen_watchers_in_every_seat_do_not_keep_a_frozen_leader(sim, join):
    with sim.nb._connect() as frozen:
        Locks(frozen).queue(LEADER)
        Locks(frozen).steal(*SEATS, *READY)
        elections = join(sim, 3)
        wait_until(lambda: any(each.leads() for each in elections), timeout=120)


@pytest.mark.parametrize(
    ("seconds", "within"),
    # Only the long one has the machine to itself, and so can hold the promise of 15 s.
    [pytest.param(120, 15, marks=pytest.mark.slow), (15, 45)],
    ids=["long", "short"],
)
@pytest.mark.timeout(300)
def test_a_busy_nb_unseats_only_a_frozen_leader(sim, join, caplog, seconds, within):
    add_ballast(sim)
    elections = join(sim, 48)
    leader = the_leader(elections)
    term = leader.term
    all_see_an_engine(elections)
    with busy(sim.nb) as turn:
        time.sleep(seconds)
        assert turn() > 0.05
        assert leader.term is term
        assert not caplog.records
        with broken(leader.loop, "hang"):
            began = time.monotonic()
            wait_until(
                lambda: any(e.term for e in elections if e is not leader),
                timeout=within,
            )
            print(f"replaced in {time.monotonic() - began:.1f} s; turn {turn():.3f} s")
            all_see_an_engine([each for each in elections if each is not leader])
            assert len([each for each in elections if each.term]) == 2
    assert "no working engine" not in caplog.text
    assert caplog.text.count("taking over") == 1


@pytest.mark.slow
def test_a_busy_nb_does_not_hide_that_no_engine_works(sim, join):
    add_ballast(sim)
    elections = join(sim, 48)
    all_see_an_engine(elections)
    with busy(sim.nb):
        for each in elections:
            each.works = False
        wait_until(lambda: all(each.lacks_engine() for each in elections), timeout=60)
        time.sleep(20)
        assert all(each.lacks_engine() for each in elections)


@pytest.mark.parametrize(("seconds", "fails_open"), [(3.5, False), (7, True)])
def test_only_an_outage_of_nb_past_the_limit_fails_open(
    sim, join, monkeypatch, caplog, seconds, fails_open
):
    monkeypatch.setattr(absence, "FAIL_OPEN_AFTER", 4)
    elections = join(sim, 3)
    all_see_an_engine(elections)
    (server := sim.nb.leader()).kill()
    time.sleep(seconds)
    server.start()
    all_see_an_engine(elections)
    assert ("no working engine" in caplog.text) == fails_open
    assert not any(each.lacks_engine() for each in elections)


def test_a_process_whose_election_is_stuck_fails_open(sim, join):
    (election,) = join(sim, 1)
    with broken(election.loop, "hang"):
        wait_until(election.lacks_engine)
