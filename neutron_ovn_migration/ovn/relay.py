"""The chassis agent's keys in its own Chassis_Private.external_ids."""

from collections.abc import Mapping

from neutron_ovn_migration.core.settings import Settings

#: What the agent does, as a list of RELAY and VERIFY; or STOPPED.
AGENT = "ovn-migration:agent"
RELAY, VERIFY, STOPPED = "relay", "verify", "stopped"
#: The latest generation on the local bridge, and the latest that the switch bore out.
RELAYED, VERIFIED = "ovn-migration:relayed", "ovn-migration:verified"


def acks_enabled(global_options: Mapping[str, str]) -> bool:
    return global_options.get("enable_chassis_nb_cfg_update", "").lower() != "false"


def ack_key(settings: Settings, acks_enabled: bool) -> str | None:
    """The key that stands in for Chassis_Private.nb_cfg, if one does."""
    if settings.verify_switch:
        return VERIFIED
    return RELAYED if settings.chassis_relay and not acks_enabled else None


def generation_in(external_ids: Mapping[str, str], key: str) -> int:
    """0 if there is none, as for a chassis that has never reported."""
    text = external_ids.get(key, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 20 else 0
