from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ovn.bump import MAX_GENERATION
from tests.support.steps import await_generation, claim, claimed_but_stalled


def test_a_stalled_destination_is_waited_for_though_the_source_answers(lab, watch):
    inbox = watch(lab)
    with claimed_but_stalled(lab, "p") as before:
        await_generation(lab, before + 1)
        lab.sbctl("wait-until", "Chassis_Private", "src", f"nb_cfg={before + 1}")
        assert inbox.holds_only()
    assert inbox.holds_only(("p", "ready"))
    assert (inbox.wait().chassis, inbox.wait().source) == ("dst", "src")


def test_a_rollback_cancels(lab, watch):
    inbox = watch(lab)
    with claimed_but_stalled(lab, "p") as before:
        await_generation(lab, before + 1)
        lab.request(["p"], "src")
        assert inbox.wait().status is None
    lab.settle()
    assert inbox.holds_only(("p", "cancelled"))


def test_a_bump_from_before_the_claim_does_not_count(sim, watch):
    inbox = watch(sim)
    sim.set_generation(11)
    claim(sim, "p")
    await_generation(sim, 12)
    sim.simulated.acknowledge("dst", 11)
    sim.simulated.acknowledge("other", 12)
    assert inbox.holds_only()
    sim.simulated.acknowledge("dst", 12)
    assert inbox.holds_only(("p", "ready"))


def test_an_earlier_attempts_acknowledgement_does_not_count(sim, watch):
    inbox = watch(sim)
    claim(sim, "p")
    await_generation(sim, 11)
    sim.simulated.withdraw("p")
    sim.simulated.claim({"p": "dst"})
    sim.simulated.acknowledge("dst", 11)
    await_generation(sim, 12)
    assert inbox.holds_only(("p", "cancelled"))
    sim.simulated.acknowledge("dst", 12)
    assert inbox.holds_only(("p", "cancelled"), ("p", "ready"))


def test_nor_does_it_when_the_retry_was_hidden_by_a_reconnect(sim, watch):
    link = sim.link(sim.sb.leader())
    inbox = watch(sim, sb=link.remote)
    claim(sim, "p")
    await_generation(sim, 11)
    link.cut()
    sim.simulated.withdraw("p")
    sim.simulated.claim({"p": "dst"})
    link.mend()
    await_generation(sim, 12)
    sim.simulated.acknowledge("dst", 11)
    assert inbox.holds_only()
    sim.simulated.acknowledge("dst", 12)
    assert inbox.holds_only(("p", "ready"))


def test_a_leftover_claim_that_is_not_requested_is_ignored(sim, watch):
    sim.simulated.claim({"p": "dst"})
    inbox = watch(sim)
    with sim.simulated.acknowledging():
        sim.request(["p"], "src", "other")
        sim.set_generation(11)
        assert inbox.holds_only()
    assert sim.generation == 11


def test_a_value_left_from_before_a_restore_proves_nothing(sim, watch):
    sim.set_generation(9)  # "dst" is stalled at 10, the very next value.
    inbox = watch(sim)
    claim(sim, "p")
    await_generation(sim, 11)
    assert inbox.holds_only()
    sim.simulated.acknowledge("dst", 11)
    assert inbox.holds_only(("p", "ready"))


def test_a_restore_during_the_wait(sim, watch):
    inbox = watch(sim)
    claim(sim, "p")
    await_generation(sim, 11)
    sim.nbctl("set", "NB_Global", ".", "nb_cfg=3")
    wait_until(lambda: sim.sb_generation == 4)
    sim.simulated.acknowledge("dst", 11)
    assert inbox.holds_only()
    sim.simulated.acknowledge("dst", 4)
    assert inbox.holds_only(("p", "ready"))


def test_a_restore_under_a_real_stalled_controller(lab, watch):
    lab.set_generation(500)
    inbox = watch(lab)
    with claimed_but_stalled(lab, "p"):
        lab.nbctl("set", "NB_Global", ".", "nb_cfg=10")
        wait_until(lambda: lab.sb_generation == 11)
        assert inbox.holds_only()
    assert inbox.holds_only(("p", "ready"))


def test_the_counter_wraps(sim, watch):
    sim.set_generation(MAX_GENERATION)
    sim.simulated.acknowledge("dst", MAX_GENERATION)
    inbox = watch(sim)
    claim(sim, "p")
    wait_until(lambda: sim.sb_generation == 1)
    assert inbox.holds_only()
    sim.simulated.acknowledge("dst", 1)
    assert inbox.holds_only(("p", "ready"))


class Flaky:
    """Fails until told otherwise."""

    def __init__(self):
        self.works, self.tries, self.taken = False, 0, []

    def __call__(self, event):
        self.tries += 1
        if not self.works:
            raise OSError
        self.taken.append(event.outcome)


def test_a_retry_does_not_deliver_a_rolled_back_attempt(sim, watch):
    inbox = watch(sim, flaky := Flaky())
    with sim.simulated.acknowledging():
        claim(sim, "p")
        inbox.wait()
    sim.simulated.withdraw("p")
    sim.simulated.claim({"p": "dst"})
    await_generation(sim, 12)
    flaky.works = True
    assert wait_until(lambda: flaky.taken) == ["cancelled"]


def test_retries_pause_while_sb_is_cut_off(sim, watch):
    link = sim.link(sim.sb.leader())
    inbox = watch(sim, flaky := Flaky(), sb=link.remote)
    with sim.simulated.acknowledging():
        claim(sim, "p")
        wait_until(lambda: flaky.tries)
    link.cut()
    wait_until(lambda: not inbox.engine.connected)
    flaky.works = True
    assert inbox.holds_only(("p", "ready"))
    link.mend()
    await_generation(sim, 12)
    assert inbox.holds_only(("p", "ready"))
    assert flaky.taken == []
    sim.simulated.acknowledge("dst", 12)
    assert wait_until(lambda: flaky.taken) == ["ready"]
