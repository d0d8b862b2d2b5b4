"""The flows that real switches gain, by their own account."""

import re
import threading

from neutron_ovn_migration.lab import programs, wait_until


class Switches:
    """Calls `seen` with the chassis and the number in `pattern`, for each such flow."""

    def __init__(self, lab, names, pattern, seen):
        self._lab, self._seen, self._done = lab, seen, threading.Event()
        self._pattern = re.compile(rf"event=(?:ADDED|INITIAL){pattern}")
        for name in names:
            self.attach(name)
            threading.Thread(target=self._follow, args=(name,), daemon=True).start()

    def attach(self, name):
        """Again after each restart of the switch."""
        folder = self._lab.chassis[name].folder
        (log := folder / "flows").touch()
        known, bridge = log.stat().st_size, f"unix:{folder}/br-int.mgmt"
        argv = [programs.require("ovs-ofctl"), "monitor", bridge, "watch:"]
        monitor = None

        def is_attached():
            nonlocal monitor
            if not monitor or monitor.poll() is not None:
                monitor = self._lab._sandbox.spawn(argv, folder, log)
            return b"FLOW_MONITOR reply" in log.read_bytes()[known:]

        wait_until(is_attached, "the flow monitor")

    def close(self):
        self._done.set()

    def _follow(self, name):
        with open(self._lab.chassis[name].folder / "flows") as lines:
            text = ""
            while not self._done.wait(0.005):
                whole, _, text = (text + lines.read()).rpartition("\n")
                for number in self._pattern.findall(whole):
                    self._seen(name, int(number))
