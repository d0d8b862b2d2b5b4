"""Two Neutron servers on RAFT clusters, with links that a fault can cut.

The first server speaks to SB's members, and the second to a real relay. Each of
three real chassis has its agent.
"""

import itertools
import time

from neutron_ovn_migration.lab.ovn.daemon import Daemon
from neutron_ovn_migration.lab.ovn.link import Link
from tests.ml2.cloud import Cloud
from tests.support.command import Background

HOSTS = ("src", "dst", "peer")
#: The other tests shorten these.
_DEFAULTS = """
[ovn]
ovsdb_connection_timeout = 180
ovsdb_retry_max_interval = 180
[ovn_migration]
ready_timeout = 120
"""


#: A write past the limit then fails, as on a full disk, and does not end the process.
_PRELUDE = "import signal\nsignal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"


class ClusteredCloud(Cloud):
    """`sabotage` is code that each worker runs first."""

    def __init__(self, sabotage):
        super().__init__(
            plugin=True, servers=2, workers=2, members=3, chassis=HOSTS, ballast=True
        )
        self._sabotage, self._numbers = sabotage, itertools.count()
        #: By their user, and by database.
        self.links, self.agents = {}, {}

    def restart(self):
        if not self.links:
            self._start_links()
            for host in HOSTS:
                self.start_agent(host)
        return super().restart(_DEFAULTS, _PRELUDE + self._sabotage)

    def start_agent(self, host):
        folder = self.folder / f"agent{next(self._numbers)}"
        hypervisor, config = self.lab.chassis[host], folder.with_suffix(".conf")
        config.write_text(
            f"[ovs]\novsdb_connection = {hypervisor.ovs_remote}\n"
            f"[ovn]\novn_sb_connection = {self.lab.sb.remote}\n"
            f"[ovn_migration_chassis]\nstate_dir = {folder}\n"
            f"ovn_run_dir = {hypervisor.folder}\novs_run_dir = {hypervisor.folder}\n"
        )
        self.agents[host] = agent = Background(
            *(folder, "chassis", "agent", "--config-file", config),
            OVN_SYSCONFDIR=str(folder),
        )
        self._stack.callback(agent.kill)

    def _start_links(self):
        nb, sb = (
            [each.socket for each in d.servers] for d in (self.lab.nb, self.lab.sb)
        )
        (folder := self.lab.folder / "relay").mkdir()
        targets = {
            (0, "nb"): nb,
            (0, "sb"): sb,
            (1, "nb"): nb,
            (1, "sb"): [f"{folder}/db.sock"],
            ("relay", "sb"): sb,
        }
        for key, sockets in targets.items():
            self.links[key] = [
                Link(f"{self.folder}/link{next(self._numbers)}", each)
                for each in sockets
            ]
        for link in itertools.chain(*self.links.values()):
            self._stack.callback(link.close)
        arguments = [
            f"--remote=punix:{folder}/db.sock",
            f"relay:OVN_Southbound:{self._remote('relay', 'sb')}",
        ]
        self.relay = Daemon(self.lab._sandbox, folder, "ovsdb-server", arguments)
        time.sleep(1)

    def _remote(self, *key):
        return ",".join(link.remote for link in self.links[key])

    def _own_options(self, number):
        return "[ovn]\n" + "".join(
            f"ovn_{name}_connection = {self._remote(number, name)}\n"
            for name in ("nb", "sb")
        )
