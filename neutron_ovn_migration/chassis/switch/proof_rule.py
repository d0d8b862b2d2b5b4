"""Whether this host's switch has an arriving port's flows. Pure.

It has them when all of these hold, for the port and for each subport that SB lists:

1. Table 0 admits it.
2. A flow sends its MAC address to it. SB sends that logical flow only with the rest of
   the network's, and ovn-controller installs what it has computed in atomic bundles.
3. ovn-controller has no bundle on its way.

A generation newer than the claim, on this host's bridge, stands in for the second and
for the subports. Alone it is not enough: after ovs-vswitchd restarts, ovn-controller
numbers its requests from zero but keeps its old "done" number, and so acknowledges flows
that it has only computed. `ovn-installed` proves nothing, since it can be set before SB
has sent the network's flows.
"""

from dataclasses import dataclass, field

from neutron_ovn_migration.core.outcomes import Outcome

#: Seconds for which nothing must change before a missing flow is taken never to come.
STILL_FOR = 3.0
#: The same, before a host that has acknowledged is taken never to come to rest.
BUSY_FOR = 10.0


@dataclass(frozen=True)
class Proof:
    """Whether the switch has a port's flows, and the reason for saying so."""

    #: READY or UNVERIFIED; None while the wait goes on.
    outcome: Outcome | None = None
    reason: str = "SB, the switch or ovn-controller gives no answer"
    #: The bridge's generation just before the switch was asked.
    generation: int | None = None


@dataclass(frozen=True, kw_only=True)
class Look:
    """What the switch showed of a claimed port. Two are equal if it showed the same."""

    port: str
    #: Among the port and its subports, those that fail the first test and the second.
    not_admitted: tuple[str, ...] = ()
    not_delivered: tuple[str, ...] = ()
    #: Those with no MAC address, for which the second cannot be made.
    no_address: tuple[str, ...] = ()
    #: Whether the switch has none of OVN's flows, as after its restart.
    empty: bool = False
    #: Whether SB is known to have a logical flow that the switch lacks.
    flow_due: bool = False
    #: Whether SB has, and this host has reached, a generation newer than the claim.
    bumped: bool = field(default=False, compare=False)
    acknowledged: bool = field(default=False, compare=False)


def judge(look: Look, busy: str | None, unchanged_for: float) -> Proof:
    """Apply the rule to one look. `busy` says why the third test fails, if it does."""
    admitted = look.port not in look.not_admitted
    lacking = look.not_admitted or look.not_delivered
    acknowledged = admitted and look.acknowledged
    if busy and acknowledged and unchanged_for >= BUSY_FOR:
        return Proof(Outcome.UNVERIFIED, f"this host has acknowledged, but {busy}")
    if busy:
        return Proof(None, busy)
    if acknowledged or not (lacking or look.no_address):
        return Proof(Outcome.READY, "the switch has its flows")
    if lacking:
        whose = "its" if lacking[0] == look.port else f"subport {lacking[0]!r}'s"
        reason = f"the switch lacks {whose} flows"
        doubt = f"{reason}, and none are coming; this OVN may lay them out otherwise"
    else:
        reason = doubt = f"port {look.no_address[0]!r} has no MAC address to look for"
    more_is_due = look.flow_due or (look.bumped and not look.acknowledged)
    if look.empty or (admitted and more_is_due) or unchanged_for < STILL_FOR:
        return Proof(None, reason)
    return Proof(Outcome.UNVERIFIED, doubt)
