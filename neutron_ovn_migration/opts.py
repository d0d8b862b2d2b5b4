"""Every option, for oslo-config-generator and oslo-config-validator."""

from oslo_config import cfg

from neutron_ovn_migration.chassis.extension import all_options
from neutron_ovn_migration.conf import options


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    groups = dict(options.list_opts())
    groups["ovn_migration_chassis"] += all_options()
    return list(groups.items())
