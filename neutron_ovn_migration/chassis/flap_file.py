"""The chassis agent's record of recent flaps, which `explain` reads on that host."""

import os

import msgspec

from neutron_ovn_migration.chassis.flap_detector import Flap

#: Seconds for which a flap is kept.
KEPT_FOR = 900
#: The most flaps that are kept of one interface.
MOST_KEPT = 50
_NAME = "flaps.json"

#: By the Interface row's UUID.
History = dict[str, list[Flap]]


def save(folder: str, history: History) -> None:
    os.makedirs(folder, exist_ok=True)
    with open(staged := os.path.join(folder, f"{_NAME}.new"), "wb") as file:
        file.write(msgspec.json.encode(history))
    os.replace(staged, os.path.join(folder, _NAME))


def load(folder: str, now: float) -> History:
    """Read the recent flaps. The result is empty if there is no usable record."""
    try:
        with open(os.path.join(folder, _NAME), "rb") as file:
            return recent(msgspec.json.decode(file.read(), type=History), now)
    except (OSError, msgspec.DecodeError):
        return {}


def recent(history: History, now: float) -> History:
    kept = {
        uuid: [flap for flap in flaps[-MOST_KEPT:] if flap.at > now - KEPT_FOR]
        for uuid, flaps in history.items()
    }
    return {uuid: flaps for uuid, flaps in kept.items() if flaps}
