"""What the oracle takes for granted of stock OVN, with no migration and no agent."""

import contextlib
import time

from tests.faults.guests import Traffic, _exchange


def test_a_guest_that_speaks_first_survives_a_restart_before_the_answer(start):
    """A restarted switch has forgotten the connection, until the guest speaks again."""
    campaign = start(agents=False, guests=1)
    (guest,) = campaign._guests
    with contextlib.closing(Traffic(guest)) as traffic:
        ends = traffic._ends["TCP out, guest first"]
        far = _RestartsBeforeAnswering(ends[1], campaign, guest)
        deadline = time.monotonic() + 30
        for _ in _exchange(ends[0], far, b"A"):
            assert time.monotonic() < deadline
            time.sleep(0.05)


class _RestartsBeforeAnswering:
    """The far end's socket. The guest's switch restarts before its first answer."""

    def __init__(self, socket, campaign, guest):
        self._socket, self._campaign = socket, campaign
        self._hosts = [campaign.lab.chassis[guest.host]]

    def __getattr__(self, name):
        return getattr(self._socket, name)

    def send(self, data):
        if self._hosts:
            time.sleep(0.5)  # For the acknowledgement to reach the guest.
            self._campaign.restart_switch(self._hosts.pop())
        return self._socket.send(data)
