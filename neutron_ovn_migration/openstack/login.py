"""The operator's own login, from clouds.yaml or an openrc's variables."""

import datetime
import logging.handlers
import os
import re
from collections.abc import Mapping
from typing import Any

from keystoneauth1 import adapter

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.openstack import keystone
from neutron_ovn_migration.service.files import check_size

_VARIABLES = ("OS_CLOUD", "OS_AUTH_URL", "OS_AUTH_TYPE")
_UNUSABLE = "cannot use the OpenStack login:"
_CREDENTIAL = "application_credential"
_NEEDS_TYPE = "; set auth_type to v3applicationcredential"


def adapters(cloud: str | None) -> tuple[adapter.Adapter, adapter.Adapter] | None:
    """Make clients for Neutron and Nova from the login; None if none is named."""
    if cloud is None and not any(map(os.environ.get, _VARIABLES)):
        return None
    try:
        from openstack import config
    except ImportError:
        raise ConfigError(
            "--os-cloud and OS_* need openstacksdk: install "
            "'neutron-ovn-migration[openstack]'"
        ) from None
    _check_inputs([*config.loader.CONFIG_FILES, *config.loader.SECURE_FILES])
    # Its newer releases only log a file that they cannot parse, and go on without it.
    skipped = logging.handlers.BufferingHandler(100)
    log = logging.getLogger("openstack.config")
    log.addHandler(skipped)
    try:
        region = config.OpenStackConfig().get_one(cloud)
        session = region.get_session()
    except Exception as error:
        logged = [each for record in skipped.buffer for each in record.args or ()]
        raise ConfigError(f"{_UNUSABLE} {_cause(error, logged)}") from None
    finally:
        log.removeHandler(skipped)
    _check_auth(region.config)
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
    files = {name: region.config.get(name) for name in ("cacert", "cert", "key")}
    for client in (network, compute):
        keystone.check_settings(client, files, f"{_UNUSABLE} its")
    return network, compute


def _check_inputs(usual_files: list[str]) -> None:
    for name, value in os.environ.items():
        if name.startswith("OS_") and value.endswith("\r"):
            raise ConfigError(
                f"{_UNUSABLE} {name} ends in a carriage return; save the openrc with "
                "Unix line ends"
            )
    named = map(os.environ.get, ("OS_CLIENT_CONFIG_FILE", "OS_CLIENT_SECURE_FILE"))
    for path in (*usual_files, *filter(None, named)):
        check_size(path)


def _check_auth(settings: Mapping[str, Any]) -> None:
    auth = settings.get("auth") or {}
    for name, value in auth.items():
        if isinstance(value, datetime.date | bytes):  # As YAML reads 2024-01-01.
            raise ConfigError(f"{_UNUSABLE} its {name} is not text; put it in quotes")
    if settings.get("auth_type") == "password" and not auth.get("password"):
        is_credential = any(key.startswith(_CREDENTIAL) for key in settings)
        hint = _NEEDS_TYPE if is_credential else ""
        raise ConfigError(f"{_UNUSABLE} it has no password{hint}")


def _cause(error: Exception, logged: list[object]) -> str:
    for each in (*logged, error):
        # A YAML error may quote the line, which may be the password's.
        if mark := getattr(each, "problem_mark", None):
            return f"bad YAML in line {mark.line + 1} of {mark.name!r}"
    if found := re.search(r"unexpected keyword argument '(\w+)'", str(error)):
        hint = _NEEDS_TYPE if found[1].startswith(_CREDENTIAL) else ""
        return f"its auth_type takes no {found[1]}{hint}"
    return keystone.describe(error)
