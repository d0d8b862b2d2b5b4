"""Notices that a migrating guest runs here, for `heal_activation` and `manage_ports`.

A QEMU that still waits for its guest's memory sends nothing. So the first frame from
the guest's interface shows that it has arrived, whether or not any flow was there for it.
"""

import time
from dataclasses import dataclass, field

from neutron_ovn_migration.chassis.port_manager import PortManager
from neutron_ovn_migration.chassis.proof import Host, Proof
from neutron_ovn_migration.core import frames
from neutron_ovn_migration.ovn.local import LocalInterface
from neutron_ovn_migration.ovn.own_chassis import OwnPort
from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)

#: The switch tells nobody of a frame, so it is asked this often while a port arrives.
_POLL = 0.1
_ANNOUNCEMENTS, _ANNOUNCE_EVERY = 5, 0.5


@dataclass
class _Arrival:
    proof: Proof
    #: The frames that each interface had given the switch before this migration.
    counted: dict[str, int] = field(default_factory=dict)
    #: The interface that has sent since.
    sender: LocalInterface | None = None
    finished: bool = False
    announcements: int = 0
    announce_at: float = 0


class Arrivals:
    def __init__(self, host: Host, manager: PortManager | None, heal: bool) -> None:
        self._host, self._manager, self._heal = host, manager, heal
        self._arrivals: dict[str, _Arrival] = {}
        #: The interfaces on which a guest may have run before, so that old frames count.
        self._used = {each.uuid for each in host.switch.interfaces()}

    def step(self) -> float:
        if (ports := self._host.chassis.ports()) is None:
            return 1
        interfaces = self._host.switch.interfaces()
        self._used = {
            each.uuid
            for each in interfaces
            if each.uuid in self._used or ((p := ports.get(each.port)) and p.resident)
        }
        self._arrivals = {
            port.row: self._arrivals.get(port.row) or _Arrival(Proof(self._host, name))
            for name, port in ports.items()
            if port.arriving
        }
        polling = [
            self._follow(port, self._arrivals[port.row], plugged)
            for name, port in ports.items()
            if port.arriving
            and (plugged := [e for e in interfaces if e.port == name and e.ofport])
        ]
        return _POLL if any(polling) else 1

    def _follow(
        self, port: OwnPort, arrival: _Arrival, plugged: list[LocalInterface]
    ) -> bool:
        """Returns whether it needs another look soon."""
        blocked = self._heal and "rarp" in port.strategy and not port.activated
        unfinished = bool(self._manager) and not arrival.finished
        if not (blocked or unfinished):
            return False
        arrival.sender = arrival.sender or self._sender(arrival, plugged)
        if self._manager and unfinished and arrival.sender:
            self._manager.end(port.name, guest_is_here=True)
            arrival.finished = True
        if blocked and arrival.sender and arrival.announcements < _ANNOUNCEMENTS:
            self._announce(port, arrival, arrival.sender)
        return arrival.announcements < _ANNOUNCEMENTS

    def _sender(
        self, arrival: _Arrival, plugged: list[LocalInterface]
    ) -> LocalInterface | None:
        with self._host.verifier.switch(self._host.switch.bridge) as switch:
            for each in plugged:
                count = switch.received(each.ofport or 0)
                earlier = count if each.uuid in self._used else 0
                self._used.add(each.uuid)
                if count > arrival.counted.setdefault(each.uuid, earlier):
                    return each
        return None

    def _announce(
        self, port: OwnPort, arrival: _Arrival, sender: LocalInterface
    ) -> None:
        if time.monotonic() < arrival.announce_at or not arrival.proof.check().outcome:
            return
        known = (each.mac for each in arrival.proof.ports[:1] if each.mac)
        mac = next(known, None) or sender.mac
        arrival.announcements += 1
        arrival.announce_at = time.monotonic() + _ANNOUNCE_EVERY
        if mac:
            with self._host.verifier.switch(self._host.switch.bridge) as switch:
                switch.send_as_interface(
                    sender.ofport or 0, frames.rarp(frames.mac_bytes(mac))
                )
            LOG.info(
                "Announced port %r, whose guest runs here but is blocked", port.name
            )
