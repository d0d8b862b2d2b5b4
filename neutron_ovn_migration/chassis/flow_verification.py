"""Whether the switch really has the flows that ovn-controller has acknowledged.

After ovs-vswitchd restarts, ovn-controller numbers its requests from zero but
keeps its old "done" number, so it acknowledges generations whose flows it has
only computed. Two facts together do not depend on those numbers:

1. The switch has the port's own flow in table 0. Flows go in atomic bundles, so
   ovn-controller has reconnected, and its first, whole bundle is in.
2. ovn-controller has no bundle on its way. It sends all that it has computed on
   each pass, and keeps a record of each bundle until the switch answers.
"""

import contextlib
import glob
import os
from collections.abc import Iterator, Mapping, Sequence

from neutron_ovn_migration.chassis import openflow
from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.ovsdb.client import Client, NoAnswerError
from neutron_ovn_migration.ovsdb.remotes import Remote

_TIMEOUT = 2


class FlowVerifier:
    def __init__(self, ovs_folder: str, ovn_folders: Sequence[str]) -> None:
        self._ovs_folder, self._ovn_folders = ovs_folder, ovn_folders

    def switch(self, bridge: str) -> contextlib.AbstractContextManager[openflow.Bridge]:
        return openflow.connected(os.path.join(self._ovs_folder, f"{bridge}.mgmt"))

    @contextlib.contextmanager
    def settled_switch(self, bridge: str) -> Iterator[openflow.Bridge]:
        """Raises UnreachableError unless it had all flows that were computed meanwhile."""
        self._require_idle()  # A question would only slow a busy switch.
        with self.switch(bridge) as switch:
            yield switch
            self._require_idle()
            switch.barrier()  # So it has not restarted since.

    def failure_reason(
        self, bridge: str, ofports: Mapping[str, list[int]]
    ) -> str | None:
        """Why flows may be missing, if they may. `ofports` is by binding UUID."""
        try:
            with self.settled_switch(bridge) as switch:
                for binding, candidates in ofports.items():
                    if not any(switch.admits(binding, n) for n in candidates):
                        return "the switch lacks a port's flows"
        except UnreachableError as error:
            return str(error)
        return None

    def _require_idle(self) -> None:
        usage = self._controller_memory()
        # Counts of zero are left out, so the second shows that we read them rightly.
        if "oflow_update_usage" in usage or "ofctrl_installed_flow_usage" not in usage:
            raise UnreachableError(
                "ovn-controller's flows are still on their way to the switch"
            )

    def _controller_memory(self) -> str:
        failure = UnreachableError(f"it has no socket in {list(self._ovn_folders)}")
        for folder in self._ovn_folders:
            # One that was killed leaves its socket behind.
            for path in glob.glob(
                os.path.join(glob.escape(folder), "ovn-controller*.ctl")
            ):
                try:
                    with Client(Remote("unix", path), "", _TIMEOUT) as control:
                        return str(control.call("memory/show"))
                except NoAnswerError:
                    raise UnreachableError(
                        "ovn-controller is busy, or frozen"
                    ) from None
                except UnreachableError as error:
                    failure = error
        raise UnreachableError(f"cannot ask ovn-controller: {failure}")
