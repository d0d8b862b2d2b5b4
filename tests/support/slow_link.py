"""A link to SB that widens ovn-controller's races."""

import threading
import time

from neutron_ovn_migration.lab.ovn.link import Link


class SlowLink(Link):
    """Once `slow`, SB's news takes 0.2 s, and a change of a monitor's condition 1 s."""

    def __init__(self, lab):
        self.slow, self._last = False, {}
        super().__init__(str(lab.folder / "slow-link"), lab.sb.leader().socket)

    def _send(self, end, chunk):
        if not chunk:
            return super()._send(end, chunk)
        to_server = end.getpeername() == self._target
        delay = self.slow * (b"monitor_cond_change" in chunk if to_server else 0.2)
        due, before = time.monotonic() + delay, self._last.get(end)

        def later():
            if before:
                before.join()
            time.sleep(max(due - time.monotonic(), 0))
            with self._lock:
                if end in self._peers:
                    Link._send(self, end, chunk)

        self._last[end] = threading.Thread(target=later, daemon=True)
        return self._last[end].start()
