"""Which of Kube-OVN's interfaces on this node are orphans."""

import dataclasses
import functools
import time

from neutron_ovn_migration.core.errors import ConfigError, MigrationError
from neutron_ovn_migration.core.writes import Writes
from neutron_ovn_migration.kubevirt import ownership
from neutron_ovn_migration.kubevirt.api import Api
from neutron_ovn_migration.kubevirt.objects import PODS, text
from neutron_ovn_migration.ovn import bridges
from neutron_ovn_migration.ovn.switch import Switch, external_ids_of
from neutron_ovn_migration.ovsdb.operations import Json


@dataclasses.dataclass(frozen=True, kw_only=True)
class Judged:
    """One of Kube-OVN's interfaces, with the verdict that `chassis interfaces` shows."""

    name: str
    pod: str
    #: "in-use", "orphan", "unknown" (and so kept) or "deleted".
    verdict: str
    reason: str
    row: Json = dataclasses.field(repr=False)

    def as_dict(self) -> dict[str, str]:
        return {key: value for key, value in vars(self).items() if key != "row"}


class Collector:
    """Judges this node's interfaces by its pods, and deletes the orphans."""

    def __init__(self, switch: Switch, api: Api, node: str | None) -> None:
        self._switch = switch
        self._api = api
        with switch.connect() as ovs:  # Kube-OVN sets it to the node's name.
            self.node = node or switch.setting(external_ids_of(ovs), "hostname")
        if not self.node:
            raise ConfigError("Open vSwitch has no external_ids:hostname; give --node")
        #: Why the API server could not be asked, the last time.
        self.failure: MigrationError | None = None

    def judge(self) -> list[Judged]:
        # A pod exists before its interface does, so the pods are read second.
        with self._switch.connect() as ovs:
            rows = ovs.rows(
                "Interface", ["_uuid", "name", "link_state", "external_ids"]
            )
        try:
            escaped = "".join(f"\\{c}" if c in "\\,=" else c for c in self.node)
            pods = list(self._api.items(PODS, fields=f"spec.nodeName={escaped}"))
        except MigrationError as error:
            self.failure = error
            pods = []
        if not (pods or self.failure):
            self._check_node_name()
        judged = []
        for row in sorted(rows, key=lambda row: row["name"]):
            ids = dict(row["external_ids"][1])
            namespace = ids.get("pod_namespace")
            name = ids.get("pod_name")
            if not (namespace and name):
                continue
            used, reason = ownership.usage(namespace, name, pods)
            verdict = "in-use" if used else "orphan"
            if not used and row["link_state"] == "up":
                verdict, reason = "in-use", "its link is up"
            elif self.failure:
                verdict, reason = "unknown", "the API server could not be asked"
            pod = f"{namespace}/{name}"
            judged.append(
                Judged(
                    name=row["name"], pod=pod, verdict=verdict, reason=reason, row=row
                )
            )
        return judged

    def delete(
        self, earlier: list[Judged], grace: float, writes: Writes
    ) -> list[Judged]:
        """Look again later, and delete those that were orphans both times, unchanged."""
        suspects = [each.row for each in earlier if each.verdict == "orphan"]
        time.sleep(grace)
        judged = self.judge()
        with self._switch.connect() as ovs:
            for place, each in enumerate(judged):
                if each.verdict == "orphan" and each.row in suspects:
                    delete = functools.partial(bridges.delete_port, ovs, each.row)
                    if writes.make(f"deleted the interface {each.name!r}", delete):
                        judged[place] = dataclasses.replace(each, verdict="deleted")
        return judged

    def _check_node_name(self) -> None:
        """Refuse a node that has no pod, since Kube-OVN's own run on every node.

        Under a wrong name, every interface whose link is down would look like an orphan.
        """
        nodes = {text(pod, "spec", "nodeName") for pod in self._api.items(PODS)} - {""}
        if nodes and self.node not in nodes:
            short = self.node.partition(".")[0].lower()
            near = sorted(node for node in nodes if node.partition(".")[0] == short)
            hint = f"did you mean --node {near[0]!r}?" if near else "give --node"
            raise ConfigError(f"no pod is on {self.node!r}; {hint}")
