"""When a real switch first has each attempt's flow, by its own account."""

import re
import threading
import time

from neutron_ovn_migration.lab import programs, wait_until
from neutron_ovn_migration.ovsdb.operations import insert, mutate, update


def add_acl(lab, port):
    acl = {"name": port, "direction": "to-lport", "priority": 1, "action": "drop"}
    lab.nb.transact(
        insert("ACL", acl | {"match": "0"}, "a"),
        mutate("Logical_Switch", [["acls", "insert", ["named-uuid", "a"]]]),
    )


def set_acl(port, number=None):
    """An operation that gives the port a flow which no other attempt has."""
    match = f'outport == "{port}" && tcp.dst == {number}' if number else "0"
    return update("ACL", {"match": match}, ["name", "==", port])


class Switches:
    """Fills `flows`, by chassis and attempt's number."""

    def __init__(self, lab, names, flows):
        self._lab, self._flows, self._done = lab, flows, threading.Event()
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
                found = re.findall(r"event=(?:ADDED|INITIAL).*?tp_dst=(\d+)", whole)
                for number in found:
                    self._flows.setdefault((name, int(number)), time.monotonic())
