"""What a chassis agent reports in its own Chassis_Private.external_ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import msgspec

#: What the agent can report, as a list of REPORT and VERIFY; or STOPPED.
#: The stored strings say "relay" for a report, and older releases read them.
AGENT = "ovn-migration:agent"
REPORT, VERIFY, STOPPED = "relay", "verify", "stopped"
#: The latest generation on the local bridge, and the latest that the switch bore out.
REPORTED, VERIFIED = "ovn-migration:relayed", "ovn-migration:verified"
#: The time, and why the agent holds a generation back. It changes every second.
WAITING = "ovn-migration:waiting"
#: The ports that the agent is still preparing, by the first 8 digits of their bindings.
PREPARING = "ovn-migration:preparing"
#: The version of the frames in which the agent carries connections.
CONNECTIONS = "ovn-migration:connections"
#: It is there while the agent serves the floating IPs of the ports that arrive.
FLOATING_IPS = "ovn-migration:floating-ips"
#: The release of this host's ovn-controller, which OVN itself does not publish.
OVN_VERSION = "ovn-migration:ovn-version"
#: The ports that have arrived and that OVN has not finished, named as in PREPARING.
#: It is there, though empty, while the agent looks for such ports.
UNFINISHED = "ovn-migration:unfinished"
#: The agent's own release, and the options of its extensions that are on.
VERSION, JOBS = "ovn-migration:version", "ovn-migration:jobs"
#: What it sees of its host, as a Hypervisor in JSON.
SURVEY = "ovn-migration:survey"
#: The time at which `check` has called the agent, which answers by deleting the key.
ROLL_CALL = "ovn-migration:roll-call"
#: Seconds in which it does so, even if its switch and its ovn-controller are frozen.
ANSWERS_WITHIN = 15
#: These two are followed by a port's name as in PREPARING. The first has the time after
#: which a guest that has left sent its last frame, and the second an Arrival in JSON.
LEFT, ARRIVED = "ovn-migration:left:", "ovn-migration:arrived:"
#: Seconds after a migration's end by which its Arrival is written.
MEASURED_WITHIN = 12
#: Seconds after that end for which an engine looks for it.
FOLLOWED_FOR = 20

Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e11)]


@dataclass(frozen=True, kw_only=True)
class Arrival:
    """What a port's move has cost its guest. None stands for what is not known."""

    #: When the guest was back, in seconds since the epoch.
    at: Seconds
    #: From its last frame on the source until then.
    gap: Seconds | None = None
    #: Its connections that were carried, and those that could not be.
    carried: Count | None = None
    lost: Count | None = None
    #: What OVN has left undone for some seconds, and whether that has passed since.
    problem: str = ""
    mended: bool = False

    @property
    def is_broken(self) -> bool:
        return bool(self.problem) and not self.mended


def arrival_in(text: str | None) -> Arrival | None:
    try:
        return msgspec.json.decode(text or "", type=Arrival)
    except (msgspec.DecodeError, RecursionError):
        return None


def of_all_ports(arrivals: Sequence[Arrival | None]) -> Arrival | None:
    """Add up a server's arrivals. A figure is known only if it is for each port."""
    known = [each for each in arrivals if each]
    if not known:
        return None
    gaps = [each.gap for each in known if each.gap is not None]
    carried = [each.carried for each in known if each.carried is not None]
    lost = [each.lost for each in known if each.lost is not None]
    return Arrival(
        at=max(each.at for each in known),
        gap=max(gaps) if len(gaps) == len(arrivals) else None,
        carried=sum(carried) if len(carried) == len(arrivals) else None,
        lost=sum(lost) if len(lost) == len(arrivals) else None,
        problem="; ".join(each.problem for each in known if each.problem),
        mended=not any(each.is_broken for each in known),
    )


@dataclass(frozen=True)
class Report:
    """What a chassis agent says of the generation that its switch has reached."""

    #: Whether an agent has promised it, so that it stands in for Chassis_Private.nb_cfg.
    promised: bool = False
    generation: int = 0
    waiting: str = ""
    preparing: tuple[str, ...] = ()
    #: Each key that starts with ARRIVED, with its value.
    arrivals: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    has_agent: bool = field(default=False, compare=False)


def report_in(external_ids: Mapping[str, str], acks_enabled: bool) -> Report:
    abilities = external_ids.get(AGENT, "").split(",")
    rest = (
        external_ids.get(WAITING, ""),
        tuple(external_ids.get(PREPARING, "").split()),
        tuple(item for item in external_ids.items() if item[0].startswith(ARRIVED)),
        VERSION in external_ids,
    )
    if REPORT in abilities and VERIFY not in abilities and not acks_enabled:
        return Report(True, number_in(external_ids, REPORTED), *rest)
    return Report(VERIFY in abilities, number_in(external_ids, VERIFIED), *rest)


def short_name(binding: str) -> str:
    return binding[:8]


def acks_enabled(global_options: Mapping[str, str]) -> bool:
    return global_options.get("enable_chassis_nb_cfg_update", "").lower() != "false"


def number_in(external_ids: Mapping[str, str], key: str) -> int:
    """The whole number under `key`, or 0 if there is none."""
    text = external_ids.get(key, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 20 else 0
