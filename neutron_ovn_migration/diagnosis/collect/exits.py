"""Find the provider networks by which routed traffic leaves a port's host."""

import collections
from collections.abc import Collection

from neutron_ovn_migration.diagnosis.collect import ports
from neutron_ovn_migration.diagnosis.collect.routers import Router, Routers
from neutron_ovn_migration.diagnosis.rules import addresses
from neutron_ovn_migration.diagnosis.rules.evidence import ProviderNetwork
from neutron_ovn_migration.ovsdb.reader import Reader


class Exits:
    """The routers of these datapaths, or of all for None, and their provider networks."""

    def __init__(
        self, nb: Reader, sb: Reader, networks: Collection[str] | None
    ) -> None:
        self._nb = nb
        self._sb = sb
        self._finder = Routers(nb, sb)
        finder = self._finder
        self.routers = finder.all() if networks is None else finder.serving(networks)
        self._providers: dict[str, ProviderNetwork] = {}
        self._of_nat: dict[str, Router] = {}
        self._add(self.routers)
        self.gateways = tuple(finder.gateways(self.routers, self._providers))
        routed = collections.defaultdict[str, dict[ProviderNetwork, None]](dict)
        for router in self.routers:
            if router.chassis:
                continue
            for port in router.ports:
                if port.leaves_locally and port.network in self._providers:
                    for network in router.inner_networks - {port.network}:
                        routed[network][self._providers[port.network]] = None
        #: By the datapath from which the traffic comes.
        self.routed = {network: tuple(found) for network, found in routed.items()}

    def of_floating_ip(self, nat: str, address: str) -> ProviderNetwork | None:
        """The provider network of this NAT row, whose router may be further away."""
        if nat not in self._of_nat:
            self._add(self._finder.having("nat", [nat]))
        router = self._of_nat.get(nat)
        if not router or router.chassis:
            return None
        outer = [port for port in router.ports if port.candidates is not None]
        matching = [port for port in outer if addresses.is_within(address, port.cidrs)]
        found = (self._providers.get(port.network or "") for port in matching or outer)
        return next(found, None)

    def _add(self, routers: list[Router]) -> None:
        self._of_nat |= {nat: router for router in routers for nat in router.nat}
        networks = {network for router in routers for network in router.networks}
        self._providers |= ports.provider_networks(self._nb, self._sb, networks)
