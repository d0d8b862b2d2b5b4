"""What KubeVirt's CRDs require, and the types of the fields that we read.

Other fields are kept as they come.
"""

from neutron_ovn_migration.ovsdb.operations import Json

_TEXT = {"type": "string"}
_FLAG = {"type": "boolean"}
_TIME = {"type": "string", "format": "date-time", "nullable": True}


def _object(*required: str, **properties: Json) -> Json:
    return {
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": True,
        "required": list(required),
        "properties": properties,
    }


def _list(items: Json) -> Json:
    return {"type": "array", "items": items}


ANYTHING = _object()
_NAMED = _list(_object("name", name=_TEXT))
_CONDITIONS = _list(_object("type", "status", type=_TEXT, status=_TEXT))
_STATE = _object(
    **dict.fromkeys(("migrationUid", "sourceNode", "targetNode", "abortStatus"), _TEXT),
    **dict.fromkeys(("completed", "failed", "abortRequested"), _FLAG),
    **dict.fromkeys(
        ("startTimestamp", "endTimestamp", "targetNodeDomainReadyTimestamp"), _TIME
    ),
)

INSTANCE = _object(
    "spec",
    spec=_object(
        "domain",
        domain=_object("devices", devices=_object(disks=_NAMED, interfaces=_NAMED)),
        volumes=_NAMED,
    ),
    status=_object(
        phase=_TEXT,
        nodeName=_TEXT,
        conditions=_CONDITIONS,
        migrationState=_STATE,
        volumeStatus=_list(_object("name", "target", name=_TEXT, target=_TEXT)),
    ),
)
MIGRATION = _object(
    "spec",
    spec=_object(vmiName=_TEXT),
    status=_object(phase=_TEXT, conditions=_CONDITIONS, migrationState=_STATE),
)
