"""Clients for Neutron's and Nova's APIs, from the configuration or a login."""

from keystoneauth1 import adapter
from oslo_config import cfg

from neutron_ovn_migration.core.errors import LoginRefusedError
from neutron_ovn_migration.openstack import keystone, login
from neutron_ovn_migration.openstack.neutron import NeutronApi
from neutron_ovn_migration.openstack.nova import NovaApi

Clients = tuple[NeutronApi | None, NovaApi | None]


def clients(conf: cfg.ConfigOpts) -> Clients:
    def load(group: str, service_type: str) -> adapter.Adapter | None:
        conf.register_opts(keystone.options(group.title()), group)
        given = conf[group].auth_type or conf[group].auth_section
        return keystone.load_adapter(conf, group, service_type) if given else None

    compute, network = load("nova", "compute"), load("neutron", "network")
    if network is None and compute and keystone.has_catalog(compute):
        # neutron.conf has no section for Neutron itself.
        network = adapter.Adapter(
            compute.session,
            service_type="network",
            interface=compute.interface,
            region_name=compute.region_name,
            endpoint_override=conf.neutron.endpoint_override,
        )
    nova = NovaApi(compute) if compute else None
    return NeutronApi(network) if network else None, nova


def with_login(configured: Clients, cloud: str | None) -> Clients:
    """Fill in the clients that the configuration lacks from the operator's login."""
    neutron, nova = configured
    if not (neutron and nova) and (own := login.adapters(cloud)):
        neutron, nova = neutron or NeutronApi(own[0]), nova or NovaApi(own[1])
    refusals: dict[object, LoginRefusedError] = {}
    for api in filter(None, (neutron, nova)):
        api.refusals = refusals
    return neutron, nova
