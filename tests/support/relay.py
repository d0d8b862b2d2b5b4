"""A real ovsdb-server relay for SB, whose uplink a test can hold back."""

import contextlib
import socket
import threading
import time

from neutron_ovn_migration.lab import programs, wait_until


class Relay:
    def __init__(self, lab):
        folder = lab.folder / "relay"
        folder.mkdir()
        self.remote = f"unix:{folder}/db.sock"
        self._lock, self._held, self._lagging = threading.Lock(), [], False
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{folder}/uplink")
            listener.listen()
            listener.settimeout(30)
            argv = [programs.require("ovsdb-server"), "-vsyslog:off"]
            argv += [f"--remote=p{self.remote}"]
            argv += [f"relay:OVN_Southbound:unix:{folder}/uplink"]
            lab._sandbox.spawn(argv, folder, folder / "log")
            self._relay = listener.accept()[0]
        self._source = socket.socket(socket.AF_UNIX)
        self._source.connect(lab.sb.leader().socket)
        for end in (self._relay, self._source):
            threading.Thread(target=self._forward, args=(end,), daemon=True).start()
        ctl = [programs.require("ovsdb-client"), "wait", self.remote]
        wait_until((folder / "db.sock").exists)
        lab._sandbox.run([*ctl, "OVN_Southbound", "connected"], folder)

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
        self._relay.sendall(data)
        time.sleep(0.5)

    def catch_up(self):
        with self._lock:
            self._relay.sendall(b"".join(self._held))
            self._held, self._lagging = [], False

    def _forward(self, end):
        with contextlib.suppress(OSError), end:
            while chunk := end.recv(1 << 16):
                with self._lock:
                    if end is self._relay:
                        self._source.sendall(chunk)
                    elif self._lagging:
                        self._held.append(chunk)
                    else:
                        self._relay.sendall(chunk)
