"""Keeps metadata provisioned for each network that has a port here, or one on its way.

It compares what SB wants with what is on the host, so it needs no memory of its
own, and whatever a kill left half done is made whole or removed.
"""

import time
from collections.abc import Mapping

from oslo_config import cfg

from neutron_ovn_migration.chassis.extension import Extension
from neutron_ovn_migration.chassis.extensions.metadata.haproxy import (
    MetadataPort,
    Provisioner,
)
from neutron_ovn_migration.chassis.extensions.metadata.proxy import Proxy
from neutron_ovn_migration.chassis.host import Host
from neutron_ovn_migration.chassis.migration import Migration
from neutron_ovn_migration.chassis.tracker import Tracker
from neutron_ovn_migration.core.errors import ConfigError, MigrationError
from neutron_ovn_migration.ovn.state import HERE, OwnPort
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: A finish can pass through a moment with no chassis at all.
_TEAR_DOWN_AFTER = 1
_CHECK_EVERY = 5
#: Seconds in which a chassis that has registered anew claims its ports again.
_RECLAIMS_WITHIN = 300
_NEUTRONS_KEYS = ("neutron:ovn-metadata-id", "neutron:ovn-neutron-agent-id")


class Metadata(Extension):
    """Provisions and tears down each network's metadata, as its ports come and go."""

    job = "provision metadata"
    options = (
        cfg.BoolOpt(
            "metadata",
            default=False,
            help="Provision metadata for networks with a port here or on its way. It is "
            "refused where Neutron's own agent does so.",
        ),
        cfg.URIOpt(
            "nova_metadata_url",
            schemes=["http", "https"],
            help="Nova's metadata service. With it, the agent is the metadata proxy.",
        ),
        cfg.StrOpt(
            "metadata_proxy_shared_secret",
            secret=True,
            help="As in [neutron] of Nova's configuration.",
        ),
        cfg.StrOpt(
            "nova_metadata_ca_cert",
            help="PEM authority for https. If unset, the usual ones.",
        ),
        cfg.StrOpt(
            "metadata_proxy_socket",
            default="/var/lib/neutron/metadata_proxy",
            regex=r"^/",
            help="Without nova_metadata_url, the socket of a metadata proxy of your own.",
        ),
    )

    def __init__(self, host: Host, tracker: Tracker) -> None:
        super().__init__(host, tracker)
        host.chassis.follows_networks = True
        self._proxy = Proxy(host) if host.options.nova_metadata_url else None
        self._provisioner = Provisioner(host, self._proxy.path if self._proxy else None)
        self._checked: dict[MetadataPort, float] = {}
        self._unwanted: dict[str, float] = {}
        self._complaints: dict[str, str] = {}
        self._refusal: str | None = None

    def start(self) -> None:
        if refusal := self._yield_to_neutron():
            raise ConfigError(f"{refusal}, so turn 'metadata' off")
        if self._proxy:
            self._proxy.start()

    def reconcile(self, migrations: Mapping[str, Migration]) -> float:
        ports = self.host.chassis.ports()
        if ports is not None and self.host.switch.replica.connected:
            refused, self._refusal = self._refusal, self._yield_to_neutron()
            if not self._refusal:
                self._provision(list(ports.values()))
            elif not refused:
                LOG.error("%s, so ours is torn down", self._refusal)
        return 0.5

    def _yield_to_neutron(self) -> str | None:
        """Tear ours down if Neutron's metadata agent is here, and return the reason.

        Our ports would compete with its own.
        """
        state = self.host.chassis.state()
        keys = [key for key in _NEUTRONS_KEYS if state and key in state.external_ids]
        sign = f"Chassis_Private has {keys[0]}" if keys else self._provisioner.rival()
        if not sign:
            return None
        for network in self._provisioner.present():
            self._checked = {}
            self._attempt(network, None)
        return f"Neutron's own agent serves metadata on this host ({sign})"

    def _provision(self, ports: list[OwnPort]) -> None:
        guests = [port for port in ports if port.type in ("", "external")]
        here = {port.network for port in guests if port.claimed}
        wanted = {
            port.network: MetadataPort.of(port)
            for port in ports
            if port.type == "localport" and port.network in here
            if port.external_ids.get("neutron:device_owner") == "network:distributed"
        }.values()
        # Those of a port that is pinned here, but not yet claimed, are kept.
        due = {
            port.network
            for port in guests
            if port.pin[:1] == (HERE,) and not port.claimed
        }
        now = time.monotonic()
        self._checked = {p: at for p, at in self._checked.items() if p in wanted}
        # A new one first: a guest may be waiting for it.
        for port in sorted(wanted, key=self._checked.__contains__):
            if now >= self._checked.get(port, 0):
                self._checked[port] = now + _CHECK_EVERY
                self._attempt(port.network, port)
        if now < self.host.chassis.replaced_at + _RECLAIMS_WITHIN:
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
