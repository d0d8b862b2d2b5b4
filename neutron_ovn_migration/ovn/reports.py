"""What a chassis agent reports in its own Chassis_Private.external_ids."""

from collections.abc import Mapping
from dataclasses import dataclass

#: What the agent can report, as a list of RELAY and VERIFY; or STOPPED.
AGENT = "ovn-migration:agent"
RELAY, VERIFY, STOPPED = "relay", "verify", "stopped"
#: The latest generation on the local bridge, and the latest that the switch bore out.
RELAYED, VERIFIED = "ovn-migration:relayed", "ovn-migration:verified"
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


@dataclass(frozen=True)
class Report:
    #: Whether an agent has promised it, so that it stands in for Chassis_Private.nb_cfg.
    promised: bool = False
    generation: int = 0
    waiting: str = ""
    preparing: tuple[str, ...] = ()


def report_in(external_ids: Mapping[str, str], acks_enabled: bool) -> Report:
    abilities = external_ids.get(AGENT, "").split(",")
    rest = external_ids.get(WAITING, ""), tuple(external_ids.get(PREPARING, "").split())
    if RELAY in abilities and VERIFY not in abilities and not acks_enabled:
        return Report(True, generation_in(external_ids, RELAYED), *rest)
    return Report(VERIFY in abilities, generation_in(external_ids, VERIFIED), *rest)


def short_name(binding: str) -> str:
    return binding[:8]


def acks_enabled(global_options: Mapping[str, str]) -> bool:
    return global_options.get("enable_chassis_nb_cfg_update", "").lower() != "false"


def generation_in(external_ids: Mapping[str, str], key: str) -> int:
    """0 if there is none, as for a chassis that has never reported."""
    text = external_ids.get(key, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 20 else 0
