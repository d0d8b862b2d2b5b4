"""Keeps metadata provisioned for each network that has a port here, or one on its way.

It compares what SB wants with what is on the host, so it needs no memory of its
own, and whatever a kill left half done is made whole or removed.
"""

import abc
import time
from collections.abc import Mapping

from neutron_ovn_migration.core.errors import MigrationError
from neutron_ovn_migration.ovn.own_chassis import MetadataPort, Networks
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: A promotion can pass through a moment with no chassis at all.
_TEAR_DOWN_AFTER = 1
_CHECK_EVERY = 5
_NEUTRONS_KEYS = ("neutron:ovn-metadata-id", "neutron:ovn-neutron-agent-id")


class Provisioner(abc.ABC):
    """Each method can be interrupted at any point, and repeated."""

    @abc.abstractmethod
    def conflicting_agent(self) -> str | None:
        """A sign that somebody else serves metadata on this host."""

    @abc.abstractmethod
    def present(self) -> set[str]:
        """The networks of which it has any trace."""

    @abc.abstractmethod
    def ensure(self, port: MetadataPort) -> bool:
        """Serve this network. Returns whether anything had to be done."""

    @abc.abstractmethod
    def remove(self, network: str) -> None:
        """Leave no trace of this network."""


class Metadata:
    def __init__(self, provisioner: Provisioner) -> None:
        self._provisioner = provisioner
        self._checked: dict[MetadataPort, float] = {}
        self._unwanted: dict[str, float] = {}
        self._complaints: dict[str, str] = {}

    def refusal(self, external_ids: Mapping[str, str]) -> str | None:
        found = (
            f"Chassis_Private has {key}"
            for key in _NEUTRONS_KEYS
            if key in external_ids
        )
        sign = next(found, None) or self._provisioner.conflicting_agent()
        return sign and f"Neutron's own agent serves metadata on this host ({sign})"

    def withdraw(self) -> None:
        """Our ports would compete with another agent's."""
        self._checked = {}
        for network in self._provisioner.present():
            self._attempt(network, None)

    def reconcile(self, networks: Networks, keep_all: bool) -> None:
        wanted, due = networks.wanted, networks.due
        now = time.monotonic()
        self._checked = {p: at for p, at in self._checked.items() if p in wanted}
        # A new one first: a guest may be waiting for it.
        for port in sorted(wanted, key=self._checked.__contains__):
            if now >= self._checked.get(port, 0):
                self._checked[port] = now + _CHECK_EVERY
                self._attempt(port.network, port)
        if keep_all:
            return
        unwanted = self._provisioner.present() - {*due, *(p.network for p in wanted)}
        self._unwanted = {
            n: self._unwanted.get(n, now + _TEAR_DOWN_AFTER) for n in unwanted
        }
        for network, at in self._unwanted.items():
            if now >= at:
                self._unwanted[network] = now + _CHECK_EVERY
                self._attempt(network, None)

    def _attempt(self, network: str, port: MetadataPort | None) -> None:
        try:
            if port is None:
                self._provisioner.remove(network)
                LOG.info("Metadata for network %r is torn down", network)
            elif self._provisioner.ensure(port):
                LOG.info("Metadata for network %r is provisioned", network)
            self._complaints.pop(network, None)
        except (MigrationError, OSError) as error:
            if self._complaints.get(network) != str(error):
                LOG.error("Metadata for network %r, retrying: %s", network, error)
            self._complaints[network] = str(error)
