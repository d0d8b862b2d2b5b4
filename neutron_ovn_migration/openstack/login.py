"""The operator's own login, from clouds.yaml or an openrc's variables."""

import logging.handlers
import os

from keystoneauth1 import adapter

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.openstack import keystone

_VARIABLES = ("OS_CLOUD", "OS_AUTH_URL", "OS_AUTH_TYPE")


def adapters(cloud: str | None) -> tuple[adapter.Adapter, adapter.Adapter] | None:
    """For Neutron and Nova; None if no login is named."""
    if cloud is None and not any(map(os.environ.get, _VARIABLES)):
        return None
    try:
        from openstack import config
    except ImportError:
        raise ConfigError(
            "--os-cloud and OS_* need openstacksdk: install "
            "'neutron-ovn-migration[openstack]'"
        ) from None
    # Its newer releases only log a file that they cannot parse, and go on without it.
    skipped, log = (
        logging.handlers.BufferingHandler(100),
        logging.getLogger("openstack.config"),
    )
    log.addHandler(skipped)
    try:
        region = config.OpenStackConfig().get_one(cloud)
        session = region.get_session()
    except Exception as error:
        cause = keystone.describe(error)
        for each in (
            error,
            *(a for record in skipped.buffer for a in record.args or ()),
        ):
            # A YAML error may quote the line, which may be the password's.
            if mark := getattr(each, "problem_mark", None):
                cause = f"bad YAML in line {mark.line + 1} of {mark.name!r}"
        raise ConfigError(f"cannot use the OpenStack login: {cause}") from None
    finally:
        log.removeHandler(skipped)
    session.timeout = session.timeout or keystone.DEFAULT_TIMEOUT
    network, compute = (
        adapter.Adapter(
            session,
            service_type=service,
            interface=region.get_interface(service),
            region_name=region.get_region_name(service),
            endpoint_override=region.get_endpoint(service),
        )
        for service in ("network", "compute")
    )
    return network, compute
