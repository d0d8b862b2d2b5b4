"""Whether this host's switch has an arriving port's flows. Pure.

It has them when all of these hold, for the port and for each subport that SB lists:

1. Table 0 admits it.
2. A flow sends its MAC address to it. SB sends that logical flow only with the rest of
   the network's, and ovn-controller installs what it has computed in atomic bundles.
3. ovn-controller has no bundle on its way.

`ovn-installed` proves nothing, since it can be set before SB has sent those flows.
"""

from dataclasses import dataclass

from neutron_ovn_migration.core.outcomes import Outcome

#: Seconds for which nothing must change before a missing flow is taken never to come.
STILL_FOR = 3.0


@dataclass(frozen=True)
class Verdict:
    #: None while the wait goes on.
    outcome: Outcome | None
    reason: str


@dataclass(frozen=True, kw_only=True)
class Look:
    """At a port that is claimed, while ovn-controller had nothing on its way."""

    port: str
    #: Among the port and its subports, those that fail the first test and the second.
    not_admitted: tuple[str, ...] = ()
    not_delivered: tuple[str, ...] = ()
    #: Those with no MAC address, for which the second cannot be made.
    no_address: tuple[str, ...] = ()
    #: Whether the switch has no flows at all, as after its restart.
    empty: bool = False
    #: Whether SB is known to have a logical flow that the switch lacks.
    flow_due: bool = False
    #: Whether SB has, and this host has reached, a generation newer than the claim.
    bumped: bool = False
    acknowledged: bool = False


def judge(look: Look, unchanged_for: float) -> Verdict:
    admitted = look.port not in look.not_admitted
    if not (look.not_admitted or look.not_delivered or look.no_address):
        return Verdict(Outcome.READY, "the switch has its flows")
    if admitted and look.acknowledged:
        return Verdict(
            Outcome.READY, "this host reached a generation newer than its claim"
        )
    if lacking := look.not_admitted or look.not_delivered:
        whose = "its" if lacking[0] == look.port else f"subport {lacking[0]!r}'s"
        reason = f"the switch lacks {whose} flows"
        doubt = f"{reason}, and none are coming; this OVN may lay them out otherwise"
    else:
        reason = doubt = f"port {look.no_address[0]!r} has no MAC address to look for"
    more_is_due = look.flow_due or (look.bumped and not look.acknowledged)
    if look.empty or (admitted and more_is_due) or unchanged_for < STILL_FOR:
        return Verdict(None, reason)
    return Verdict(Outcome.UNVERIFIED, doubt)
