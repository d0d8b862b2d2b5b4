"""The driver's plan for one port, played over time with no Neutron."""

import math
from dataclasses import replace

import pytest

from neutron_ovn_migration import Settings
from neutron_ovn_migration.core.errors import ConfigError, UnreachableError
from neutron_ovn_migration.ml2.plan import ASK_AGAIN, NOVA_PATIENCE, plan
from neutron_ovn_migration.ml2.policy import HostBinding, NeutronPort
from neutron_ovn_migration.ml2.record import (
    NOT_FOUND,
    Announce,
    Answer,
    Do,
    Ending,
    HeldEvent,
    OvnPort,
    Record,
    Say,
    Seen,
    Trunk,
    Update,
)
from neutron_ovn_migration.ovn.state import Binding, Chassis


def migrating(to="dst", tap=True, status="DOWN"):
    return NeutronPort(
        id="p",
        status=status,
        active=HostBinding(host="src", vif_type="ovs", migrating_to=to),
        inactive=(HostBinding(host="dst", vif_type="ovs", create_tap=tap),),
    )


def at_rest(status="ACTIVE", **binding):
    active = HostBinding(**{"host": "dst", "vif_type": "ovs"} | binding)
    return NeutronPort(id="p", status=status, active=active)


def in_ovn(requested="dst", on="dst"):
    return OvnPort(requested_chassis=requested, up=True, held_by=(f"id-of-{on}", on))


MARKED, UNMARKED = migrating(), migrating(to=None)
REQUESTED = Binding(row="r", port="p", requested={"dst": Chassis("dst")})
CLAIMED = replace(REQUESTED, claimed=frozenset(["dst"]))
DOWN, REFUSED = UnreachableError("Nova answered 503"), ConfigError("Nova answered 403")


class Player:
    """Looks whenever the plan asks, and has Nova say `task` at once."""

    def __init__(self, record, task=None, **seen):
        self.record, self.task, self.seen = record, task, seen
        self.now, self.questions, self.looks, self.lines = 0, 0, 0, []

    def run(self, seconds=1000, **changes):
        """Returns each action with its time, apart from questions and log lines."""
        self.seen |= changes
        end, done = self.now + seconds, []
        while self.now <= end:
            self.looks += 1
            assert self.looks < 2000
            settings = Settings(ready_timeout=30, on_timeout="fail")
            made = plan(self.record, Seen(now=self.now, **self.seen), settings)
            self.record, self.is_done = made.record, made.pause == math.inf
            for action in made.actions:
                if isinstance(action, Say):
                    self.lines.append(action.text)
                elif action is not Do.ASK_NOVA:
                    done.append((round(self.now, 1), action))
            if Do.ASK_NOVA in made.actions:
                self.questions += 1
                self.record = replace(self.record, answer=Answer(self.now, self.task))
            else:
                self.now += made.pause
        self.now = end
        return done


def holding(port, task):
    held = HeldEvent({"tag": "p"}, "server", 0, is_replaced=port is MARKED)
    return Player(Record(held=held), task, port=port)


RELEASED = [(0, Do.RELEASE_EVENT)]


@pytest.mark.parametrize(
    ("task", "if_marked", "if_unmarked"),
    [
        (None, [], RELEASED),
        (NOT_FOUND, [], RELEASED),
        ("rebooting", RELEASED, RELEASED),
        ("resize_prep", RELEASED, RELEASED),
        (REFUSED, [], RELEASED),
    ],
)
def test_one_question_settles_a_held_event(task, if_marked, if_unmarked):
    for port, expected in ((MARKED, if_marked), (UNMARKED, if_unmarked)):
        player = holding(port, task)
        assert (player.run(), player.questions, player.is_done) == (expected, 1, True)


@pytest.mark.parametrize("port", [at_rest(), UNMARKED])
@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (None, []),
        ("migrating", []),
        ("rebooting", RELEASED),
        (NOT_FOUND, RELEASED),
        (REFUSED, RELEASED),
    ],
)
def test_an_event_that_trails_a_migration_goes_out_only_if_it_may_be_awaited(
    port, task, expected
):
    held = HeldEvent({"tag": "p"}, "server", 0, is_trailing=True)
    player = Player(Record(held=held), task, port=port)
    assert (player.run(), player.questions, player.is_done) == (expected, 1, True)


def test_a_live_migrations_event_is_dropped():
    player = holding(MARKED, "migrating")
    assert (player.run(), player.is_done) == ([], True)


@pytest.mark.parametrize(
    ("port", "done"), [(MARKED, []), (None, [(9, Do.RELEASE_EVENT)])]
)
def test_an_event_is_put_off_until_the_mark_comes_or_the_binding_goes(port, done):
    player = holding(UNMARKED, "migrating")
    assert (player.run(9), player.is_done) == ([], False)
    assert (player.run(port=port), player.questions, player.is_done) == (done, 1, True)
    assert len(player.lines) == 1


def test_a_long_queue_does_not_carry_an_event_into_novas_wait():
    player = holding(UNMARKED, "migrating")
    assert (player.run(2.5 * ASK_AGAIN), player.questions) == ([], 3)
    player.task = None
    assert player.run() == [(3 * ASK_AGAIN, Do.RELEASE_EVENT)]


def test_an_answer_from_before_the_event_does_not_count():
    player = holding(UNMARKED, "migrating")
    player.record = replace(player.record, answer=Answer(-1, "rebooting"))
    assert (player.run(9), player.questions) == ([], 1)


@pytest.mark.parametrize("port", [MARKED, UNMARKED])
def test_a_failing_nova_is_asked_again(port):
    player = holding(port, DOWN)
    assert player.run(10) == []
    player.task = "rebooting"
    assert player.run() == [(12, Do.RELEASE_EVENT)]


@pytest.mark.parametrize(
    ("port", "done"), [(MARKED, []), (UNMARKED, [(NOVA_PATIENCE, Do.RELEASE_EVENT)])]
)
def test_without_nova_the_marks_decide(port, done):
    player = holding(port, DOWN)
    assert (player.run(), player.is_done) == (done, True)
    assert "Nova answered 503" in player.lines[0]


@pytest.mark.parametrize(("task", "released"), [(None, False), ("rebuilding", True)])
def test_marks_that_go_before_nova_answers_change_nothing(task, released):
    player = holding(MARKED, DOWN)
    assert player.run(4) == player.run(4, port=None) == []
    player.task = task
    assert bool(player.run()) == released


def test_a_kept_claim_goes_back_to_neutron_once_when_the_driver_fails_open():
    player = Player(Record(claim_kept=True), port=MARKED)
    assert player.run(500) == []
    assert player.run(is_open=True) == [(500, Do.REPLAY_CLAIM)]
    assert player.is_done


def test_a_kept_claim_is_forgotten_when_neither_neutron_nor_sb_asks_for_it():
    player = Player(Record(claim_kept=True), port=UNMARKED)
    player.run(100, ovn=replace(in_ovn(), is_requested=True))
    assert not player.is_done
    assert (player.run(ovn=in_ovn()), player.is_done) == ([], True)


def outcomes(player, *seconds, **changes):
    done = player.run(*seconds, **changes)
    assert all(isinstance(action, Announce) for _, action in done)
    return [(at, str(action.outcome), action.status) for at, action in done]


@pytest.mark.parametrize(
    ("task", "seen", "expected"),
    [
        ("migrating", {}, [(30, "timed_out", "failed")]),
        ("migrating", {"request": REQUESTED}, [(30, "timed_out", "failed")]),
        (DOWN, {}, [(30, "timed_out", None)]),
        (None, {}, []),  # A leftover.
        ("rebooting", {}, []),
        ("migrating", {"request": CLAIMED}, []),
        ("migrating", {"ovn": in_ovn("dst")}, []),  # Finished by hand.
        ("migrating", {"leads": False}, []),
    ],
)
def test_a_port_that_is_not_claimed_times_out_once(task, seen, expected):
    player = Player(Record(), task, **{"port": MARKED, "leads": True} | seen)
    assert outcomes(player) == expected


def with_leftover(request, task="migrating"):
    port = replace(MARKED, inactive=())
    player = Player(Record(), task, port=port, leads=True, request=request)
    assert (player.run(101), player.questions) == ([], 0)
    return player


def test_a_leftover_claim_is_renewed_for_as_long_as_nova_migrates():
    player = with_leftover(CLAIMED)
    assert player.run(25, port=MARKED) == [(at, Do.RENEW) for at in (101, 111, 121)]
    player.task = None
    assert (player.run(), player.questions) == ([], 4)


def test_a_leftover_claim_outlasts_an_outage_of_nova():
    player = with_leftover(CLAIMED, DOWN)
    assert player.run(25, port=MARKED) == []
    player.task = "migrating"
    assert player.run(10) == [(132, Do.RENEW)]


def test_a_claim_that_came_with_the_retry_is_not_renewed():
    assert with_leftover(REQUESTED).run(port=MARKED, request=CLAIMED) == []


def test_a_leftover_claim_is_not_renewed_for_a_retry_to_another_host():
    """Until OVN has followed Neutron, SB still shows the old host's claim."""
    binding = HostBinding(host="other", vif_type="ovs", create_tap=True)
    elsewhere = replace(migrating(to="other"), inactive=(binding,))
    assert with_leftover(CLAIMED).run(port=elsewhere) == []


@pytest.mark.parametrize(
    "meanwhile",
    [{"request": REQUESTED}, {"request": None}, {"port": UNMARKED}],
    ids=["withdrawn", "not requested", "unmarked"],
)
def test_a_leftover_claim_that_was_cleaned_up_is_not_renewed(meanwhile):
    player = with_leftover(CLAIMED)
    player.run(1, **meanwhile)
    assert player.run(port=MARKED, request=CLAIMED) == []


def test_a_withdrawn_claim_starts_the_wait_again():
    player = Player(Record(), "migrating", port=MARKED, leads=True, request=CLAIMED)
    player.run(100)
    assert outcomes(player, request=REQUESTED) == [(130, "timed_out", "failed")]


@pytest.mark.parametrize("request_", [None, REQUESTED, CLAIMED])
@pytest.mark.parametrize(
    ("source", "status", "is_told"),
    [
        ("vhostuser", "ACTIVE", False),
        ("vhostuser", "DOWN", True),
        ("ovs", "ACTIVE", True),
    ],
)
def test_with_no_tap_nova_is_told_only_if_neutron_has_not(
    source, status, is_told, request_
):
    port = migrating(tap=False, status=status)
    port = replace(port, active=replace(port.active, vif_type=source))
    player = Player(Record(), port=port, leads=True, request=request_)
    assert outcomes(player) == ([(2, "unverified", "completed")] if is_told else [])
    assert not player.questions


def test_a_port_is_brought_up_only_once_it_is_bound_again():
    unbound = replace(MARKED, active=replace(MARKED.active, vif_type="unbound"))
    player = Player(Record(bring_up_until=60), port=unbound)
    assert player.run(5) == []
    assert (player.run(port=MARKED), player.is_done) == ([(5, Do.BRING_UP)], True)
    player = Player(Record(bring_up_until=60), port=unbound)
    assert (player.run(), player.is_done) == ([], True)


def updated(**seen):
    requested = in_ovn("src,dst", on="src")
    return Player(Record(update=Update(0)), **{"port": MARKED, "ovn": requested} | seen)


@pytest.mark.parametrize("requested", ["src", "src,dst2", ""])
def test_a_request_that_nb_lacks_is_written_again_at_its_second_sight(requested):
    player = updated(ovn=in_ovn(requested))
    assert player.run(0.4) == [(0.3, Do.REWRITE)]
    assert player.lines == [
        "Neutron has port p migrating to 'dst', but OVN has "
        f"requested-chassis={requested!r}; writing it again"
    ]
    assert player.run(ovn=in_ovn("src,dst")) == []
    late = updated()
    assert late.run(40) == []
    assert late.run(0.4, ovn=in_ovn(requested)) == [(40.3, Do.REWRITE)]
    passing = updated(ovn=in_ovn(requested))
    assert passing.run(0.2) == passing.run(ovn=in_ovn("src,dst")) == []


@pytest.mark.parametrize("leads", [False, True])
def test_a_write_that_does_not_help_is_repeated_less_and_less_often(leads):
    done = updated(ovn=in_ovn("src"), leads=leads).run()
    times = [at for at, action in done if action is Do.REWRITE]
    assert 3 < len(times) < 15
    assert times[-1] <= 60


def marked(**binding):
    return replace(MARKED, active=replace(MARKED.active, **binding), inactive=())


@pytest.mark.parametrize(
    "seen",
    [
        {},
        {"ovn": None},
        {"port": None, "ovn": None},
        {"port": UNMARKED, "ovn": in_ovn("src")},
        {"port": marked(vif_type="unbound"), "ovn": in_ovn("src")},
        {"port": marked(vnic_type="direct"), "ovn": in_ovn("src")},
        {"port": marked(drivers=("openvswitch",)), "ovn": in_ovn("src")},
    ],
)
def test_an_update_that_needs_no_second_write_is_soon_forgotten(seen):
    player = updated(**seen)
    assert (player.run(100), player.is_done, player.lines) == ([], True, [])
    assert player.looks < 20


def ended(**seen):
    record = Record(ending=Ending(0, is_ours=True))
    return Player(record, **{"port": at_rest(), "ovn": in_ovn()} | seen)


@pytest.mark.parametrize(
    ("seen", "cure"),
    [
        ({"ovn": in_ovn("src,dst")}, Do.REWRITE),
        ({"port": at_rest("DOWN")}, Do.BRING_UP),
        ({"trunk": Trunk("t", "DOWN", {})}, Do.BRING_TRUNK_UP),
    ],
)
def test_a_fault_after_the_end_is_cured_at_its_second_sight(seen, cure):
    assert ended(**seen).run(0.4) == [(0.3, cure)]
    late = ended()
    assert late.run(40) == []
    assert late.run(0.4, **seen) == [(40.3, cure)]
    passing = ended(**seen)
    assert (
        passing.run(0.2) == passing.run(port=at_rest(), ovn=in_ovn(), trunk=None) == []
    )


@pytest.mark.parametrize(
    "seen",
    [
        {},
        {"ovn": in_ovn("dst,dst")},
        {"port": at_rest("DOWN"), "ovn": in_ovn(on="src")},
        {"port": at_rest(vnic_type="direct"), "ovn": in_ovn("src")},
        {"port": at_rest(vif_type="unbound"), "ovn": in_ovn("src")},
        {"port": at_rest(drivers=("openvswitch",)), "ovn": in_ovn("src")},
        {"port": None, "ovn": None},
    ],
)
def test_an_end_with_nothing_to_cure_is_soon_forgotten(seen):
    player = ended(**seen)
    assert (player.run(100), player.is_done, player.lines) == ([], True, [])
    assert player.looks < 20


def test_the_leader_checks_an_end_that_another_worker_made():
    player = Player(Record(), port=MARKED, leads=True, request=CLAIMED)
    player.run(100)
    done = player.run(3.5, port=at_rest(), ovn=in_ovn("src,dst"))
    assert done == [(103.3, Do.REWRITE)]


def test_missing_subports_are_named_once_and_then_their_arrival():
    subports = {"a": in_ovn(), "b": in_ovn(on="src"), "c": None}
    player = ended(trunk=Trunk("t", "ACTIVE", subports))
    player.run(4)
    assert player.lines == []
    player.run(20)
    player.run(trunk=Trunk("t", "ACTIVE", dict.fromkeys("ab", in_ovn())))
    assert player.lines == [
        "2 of 3 subports of port p have not arrived on 'dst': b c",
        "All subports of port p are up on 'dst'",
    ]
