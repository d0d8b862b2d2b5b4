"""OVSDB's locks on a real server."""

from concurrent.futures import ThreadPoolExecutor

from neutron_ovn_migration.ovsdb.locks import Locks
from tests.support.busy import add_ballast, busy


def test_tests_of_a_lock_do_not_take_each_other_for_its_holder(sim, cleanup):
    add_ballast(sim)
    holder, *testers = (
        Locks(cleanup.enter_context(sim.nb._connect())) for _ in range(17)
    )

    def answers():
        with ThreadPoolExecutor(len(testers)) as pool:
            return set(pool.map(lambda each: each.is_free("lock"), testers))

    with busy(sim.nb):
        for _ in range(5):
            assert answers() == {True}
        holder.steal("lock")
        assert answers() == {False}


def test_an_earlier_grant_does_not_make_a_lock_seem_free(sim):
    with sim.nb._connect() as one, sim.nb._connect() as other:
        holder, tester = Locks(one), Locks(other)
        holder.queue("lock")
        tester.queue("lock")
        holder.release("lock")
        tester.release("lock")
        holder.queue("lock")
        assert not tester.is_free("lock")
