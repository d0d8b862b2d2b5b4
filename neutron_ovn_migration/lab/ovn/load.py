"""ACLs that give a chassis many flows to install."""

from neutron_ovn_migration.ovsdb.operations import Json, insert

_ADDRESSES_PER_ACL = 100


def costly_acls(group: str, member: Json, flows: int) -> list[Json]:
    """NB's operations for a new port group, which costs its member about `flows`."""
    addresses = [f"172.16.{n}.{2 * n + 1}" for n in range(_ADDRESSES_PER_ACL)]
    acls = [
        {
            "direction": "to-lport",
            "priority": 1000,
            "action": "allow-related",
            "match": f"outport == @{group} && ip4.src == ${group} "
            f"&& tcp.dst == {1000 + n}",
        }
        # A stateful ACL is installed twice: for new and for known connections.
        for n in range(flows // (2 * _ADDRESSES_PER_ACL))
    ]
    references = ["set", [["named-uuid", f"a{n}"] for n in range(len(acls))]]
    return [
        insert("Address_Set", {"name": group, "addresses": ["set", addresses]}),
        *(insert("ACL", acl, f"a{n}") for n, acl in enumerate(acls)),
        insert("Port_Group", {"name": group, "ports": member, "acls": references}),
    ]
