"""Reads afresh, before a write, whatever could make that write harmful."""

import dataclasses
from collections.abc import Collection

from neutron_ovn_migration.kubevirt.cluster import Cluster
from neutron_ovn_migration.kubevirt.vms import Vm


def confirmed(
    cluster: Cluster, vm: Vm, strangers: Collection[str], routine: bool
) -> Vm:
    """`strangers` are requested nodes that no migration known to us accounts for.

    A `routine` write only adds a target that is not up yet, and the VMI alone
    shows whether the guest can have moved. It is read last, being the authority.
    """
    key, migrations = vm.key, vm.migrations
    if strangers:
        migrations = cluster.migrations(key)
    elif not routine:
        read = (m if m.finished else cluster.migration(key, m.name) for m in migrations)
        migrations = tuple(filter(None, read))
    instance = cluster.instance(key)
    handoff = instance.handoff if instance else None
    if handoff and not handoff.over:
        known = {m.uid for m in migrations if not m.finished}
        if handoff.migration_uid not in known:  # One has begun since we looked.
            migrations = cluster.migrations(key)
    return dataclasses.replace(vm, instance=instance, migrations=migrations)
