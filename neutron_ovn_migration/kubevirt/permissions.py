"""The RBAC permissions that the controller needs, checked before a migration does."""

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.kubevirt import lease
from neutron_ovn_migration.kubevirt.api import Api
from neutron_ovn_migration.kubevirt.objects import dig

_READ = ("get", "list", "watch")
_EVERYWHERE = (
    ("kubevirt.io", "virtualmachineinstances", _READ),
    ("kubevirt.io", "virtualmachineinstancemigrations", _READ),
    ("", "pods", _READ),
    ("events.k8s.io", "events", ("create",)),
)
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


def check_permissions(
    api: Api, lease_namespace: str | None, *, holds: bool, selects: bool
) -> None:
    """Raise ConfigError, naming each permission that the controller lacks.

    `lease_namespace` is None for a controller that needs no Lease.
    """
    needed = [
        {"verb": verb, "group": group, "resource": resource}
        for group, resource, verbs in _EVERYWHERE
        for verb in verbs
    ]
    if selects:
        needed += [
            {"verb": verb, "group": "", "resource": "namespaces"}
            for verb in ("list", "watch")
        ]
    if holds:
        needed.append(
            {"verb": "patch", "group": "", "resource": "pods", "subresource": "status"}
        )
    if lease_namespace is not None:
        leases = {"group": "coordination.k8s.io", "resource": "leases"}
        needed += [
            leases | {"verb": verb, "name": name, "namespace": lease_namespace}
            for verb, name in (
                ("create", ""),
                ("get", lease.NAME),
                ("update", lease.NAME),
            )
        ]
    missing = []
    for permission in needed:
        review = api.request(
            "POST", _REVIEWS, {"spec": {"resourceAttributes": permission}}
        )
        if dig(review, "status", "allowed") is False:
            resource = f"{permission['resource']}.{permission['group']}".rstrip(".")
            if "subresource" in permission:
                resource += f"/{permission['subresource']}"
            where = (
                f" in {permission['namespace']!r}" if "namespace" in permission else ""
            )
            missing.append(f"{permission['verb']} {resource}{where}")
    if missing:
        raise ConfigError(f"RBAC permissions are missing: {', '.join(missing)}")
