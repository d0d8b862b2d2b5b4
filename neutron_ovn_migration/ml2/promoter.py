"""Moves a port's pin as soon as its guest announces itself on the destination.

A distributed floating IP follows the main chassis, which Nova moves seconds later.
Neutron's bindings are left to Nova.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from neutron_ovn_migration.core.errors import MigrationError, UnreachableError
from neutron_ovn_migration.ml2.adapter import NeutronAdapter
from neutron_ovn_migration.ml2.promotion_rule import next_placement
from neutron_ovn_migration.ovn.placement import Placement
from neutron_ovn_migration.ovn.ports import RowChangedError, SwitchPort
from neutron_ovn_migration.ovn.schema import NORTHBOUND
from neutron_ovn_migration.ovn.state import Binding
from neutron_ovn_migration.ovsdb.reconnecting import ReconnectingClient
from neutron_ovn_migration.ovsdb.remotes import Databases
from neutron_ovn_migration.readiness.reporter import Reporter
from neutron_ovn_migration.readiness.rule.timeline import Step
from neutron_ovn_migration.service.logs import get_logger
from neutron_ovn_migration.service.supervisor import Loop

LOG = get_logger(__name__)

#: Seconds for which the source is given to let go before the destination takes over.
_RELEASE_WITHIN = 0.3
_RETRY_AFTER, _RECONNECT_AFTER = 0.02, 0.25
_TRIES = 10


@dataclass
class _Attempt:
    """Most were seen with no mark, so that a mark which comes is not a stale one."""

    spare: str | None
    #: The port, between the two writes.
    between: SwitchPort | None = None
    release_by: float | None = None
    tries_left: int = _TRIES
    #: Its mark may be stale, so it counts only if the first write was made already.
    inherited: bool = False


class Promoter:
    def __init__(
        self,
        neutron: NeutronAdapter,
        databases: Databases,
        migrating: Callable[[], Mapping[str, Binding]],
    ) -> None:
        """`migrating` is empty unless this worker has a current view of SB."""
        self._neutron, self._migrating = neutron, migrating
        self._nb = ReconnectingClient(databases, NORTHBOUND)
        self._attempts: dict[tuple[str, ...], _Attempt] = {}
        self.loop = Loop("promote destinations", self._step)

    def _step(self) -> float:
        bindings = {(b.row, *b.requested): b for b in self._migrating().values()}
        self._attempts = {k: a for k, a in self._attempts.items() if k in bindings}
        pause = 1.0
        for key, binding in bindings.items():
            if binding.activated and not binding.chassis:
                self._attempts.setdefault(key, _Attempt(None, inherited=True))
            if binding.activated and key in self._attempts:
                pause = min(pause, self._advance(binding, self._attempts[key]))
        for key, binding in bindings.items():
            if not binding.activated and key not in self._attempts:
                taken = [binding.requested_chassis, *binding.requested]
                self._attempts[key] = _Attempt(self._neutron.spare_chassis(taken))
        self._nb.close_if_idle()
        return pause

    def _advance(self, binding: Binding, attempt: _Attempt) -> float:
        """Returns the seconds until it needs another look, if SB stays as it is."""
        if not attempt.tries_left:
            return math.inf
        left = (attempt.release_by or 0) - time.monotonic()
        if binding.chassis and left > 0:
            return left
        attempt.tries_left -= 1
        try:
            return self._write(binding, attempt)
        except RowChangedError:
            return _RETRY_AFTER
        except Exception as error:
            # After the first write, the port has no main chassis until the second.
            if isinstance(error, UnreachableError) and attempt.tries_left:
                return _RECONNECT_AFTER
            attempt.tries_left = 0
            LOG.warning(
                "Port %s stays as it is until Nova activates its binding: %s",
                *(binding.port, error),
                exc_info=None if isinstance(error, MigrationError) else error,
            )
            return math.inf

    def _write(self, binding: Binding, attempt: _Attempt) -> float:
        row, attempt.between = attempt.between, None
        if row:  # Nothing is read again, since the port has no main chassis meanwhile.
            wanted: Placement | None = Placement(row.placement.chassis[1:])
        else:
            # NB first: a rollback that comes after this read makes the write fail.
            row = SwitchPort(self._nb, binding.port)
            port = self._neutron.ports([binding.port]).get(binding.port)
            spare = None if attempt.release_by else attempt.spare
            wanted = next_placement(binding, port, row.placement, spare)
            if attempt.inherited and port and port.active.host in row.placement.chassis:
                wanted = None
        if wanted:
            row.write(wanted)
            if wanted.strategy:
                attempt.between = row
                attempt.release_by = time.monotonic() + _RELEASE_WITHIN
                return _RELEASE_WITHIN
            (chassis,) = binding.requested.values()
            step = Step(binding.port, chassis.name, "promoted", host=chassis.hostname)
            Reporter().steps([step])
        attempt.tries_left = 0
        return math.inf
