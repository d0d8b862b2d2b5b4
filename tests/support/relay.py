"""A real ovsdb-server relay for SB, whose uplink a test can hold back."""

import contextlib
import threading
import time

from neutron_ovn_migration.lab import programs
from neutron_ovn_migration.lab.ovn.daemon import Daemon


class Relay:
    def __init__(self, lab):
        (folder := lab.folder / "relay").mkdir()
        self.remote = f"unix:{folder}/db.sock"
        self._lock, self._held, self._lagging = threading.Lock(), [], False
        self._uplink = lab.link(lab.sb.leader(), self._hold_back)
        arguments = [
            f"--remote=p{self.remote}",
            f"relay:OVN_Southbound:{self._uplink.remote}",
        ]
        Daemon(lab._sandbox, folder, "ovsdb-server", arguments)
        wait = [programs.require("ovsdb-client"), "wait", self.remote]
        lab._sandbox.run([*wait, "OVN_Southbound", "connected"], folder)

    @contextlib.contextmanager
    def cut_off(self):
        """Afterwards it reconnects, and its clients hear only of the net change."""
        self._uplink.cut()
        yield
        self._uplink.mend()

    def lag(self):
        """From now on the relay hears nothing."""
        self._lagging = True

    def cut(self):
        """Take what was held back so far, for `replay`."""
        time.sleep(0.3)
        with self._lock:
            held, self._held = self._held, []
        return b"".join(held)

    def replay(self, data):
        self._uplink.send_to_clients(data)
        time.sleep(0.5)

    def catch_up(self):
        with self._lock:
            self._uplink.send_to_clients(b"".join(self._held))
            self._held, self._lagging = [], False

    def _hold_back(self, chunk):
        with self._lock:
            if self._lagging and not chunk.to_server:
                self._held.append(chunk.data)
                return b""
        return chunk.data
