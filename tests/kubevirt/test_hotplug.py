"""The same migration, with only the controller switched on and off."""

import json
import os

import pytest

from neutron_ovn_migration.lab.demos.hotplug import migrate_with_hotplug
from tests.kubevirt.world import World
from tests.support.command import run

REPEATS = int(os.environ.get("HOTPLUG_REPEATS", "1"))
PATIENCE = float(os.environ.get("HOTPLUG_PATIENCE", "3"))


@pytest.mark.parametrize("repeat", range(REPEATS))
def test_it_deadlocks_without_the_controller(kube, ovn_lab_factory, cleanup, repeat):
    world = World(kube, lab := ovn_lab_factory(("src", "dst")), cleanup)
    without = migrate_with_hotplug(lab, kube, world.namespace, "one", PATIENCE)
    world.controller()
    with_it = migrate_with_hotplug(lab, kube, world.namespace, "two", PATIENCE)
    assert (without.phase, without.requested_chassis) == ("Pending", "src")
    assert (with_it.phase, with_it.requested_chassis) == ("Succeeded", "dst")


def test_the_demo():
    document = json.loads(run("demo", "--kubevirt", "--json").stdout)
    runs = document["runs"]
    assert [(r["controller"], r["phase"]) for r in runs] == [
        (False, "Pending"),
        (True, "Succeeded"),
    ]
