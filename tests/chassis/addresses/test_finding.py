"""Finding a floating IP in a switch that ovn-controller empties at any moment."""

import itertools
import math

from neutron_ovn_migration.chassis.extension import all_options
from neutron_ovn_migration.chassis.floating_ips import FloatingIpFinder, _Findings
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.switch.bridge import Bridge
from neutron_ovn_migration.chassis.tracker import Tracker
from neutron_ovn_migration.conf.configuration import read_files
from neutron_ovn_migration.lab import wait_until


class Emptied:
    """A channel to a switch that has no flows after so many questions."""

    def __init__(self, channel, after):
        self._channel, self._after = channel, after
        self.asked = 0

    def _answer(self, real, empty):
        self.asked += 1
        return real if self.asked <= self._after else empty

    def flows(self, *question):
        return self._answer(self._channel.flows(*question), [])

    def count(self, *question):
        return self._answer(self._channel.count(*question), (0, 0))

    def table_sizes(self):
        sizes = self._channel.table_sizes()
        return self._answer(sizes, dict.fromkeys(sizes, 0))


def test_it_is_found_again_wherever_a_restart_cuts_the_search(
    world, chassis_config, cleanup
):
    world.add_floating_ip("vm")
    world.begin()
    world.wait()
    configuration = read_files([chassis_config(world.lab)], extensions=all_options())
    host = Host(configuration, None, None, None)
    tracker = Tracker(host, lambda: None)
    cleanup.enter_context(host.connected())
    cleanup.callback(host.supervisor.stop)
    host.supervisor.start(host.loop, *tracker.loops)
    wait_until(lambda: (m := tracker.migrations.get("vm")) and m.has_all_floating_ips)
    migration = tracker.migrations["vm"]
    finder = FloatingIpFinder(host, list, lambda: None)
    real = cleanup.enter_context(host.bridge()).channel

    def look(findings, *limits):
        for limit in limits:
            channel = Emptied(real, limit)
            findings = finder._look(Bridge(channel), migration, findings)
        return findings, channel.asked

    settled, _ = look(_Findings(), *[math.inf] * 3)
    (address,) = settled.addresses
    assert address.flows
    assert not address.obstacle
    _, questions = look(_Findings(), math.inf)
    starts = {"first": _Findings(), "settled": settled, "empty": look(settled, 0)[0]}
    for start, cut in itertools.product(starts, range(questions)):
        found, _ = look(starts[start], cut, math.inf)
        assert found.addresses == (address,), (start, cut)
