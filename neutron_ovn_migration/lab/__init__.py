"""Real OVN in a private folder, for the demo and for tests."""

from neutron_ovn_migration.lab.lab import Lab
from neutron_ovn_migration.lab.sandbox import LabError, wait_until

__all__ = ["Lab", "LabError", "wait_until"]
