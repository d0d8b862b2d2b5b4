"""The engine's settings, free of any configuration library."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from neutron_ovn_migration.core.errors import ConfigError

#: What the compute layer hears of a timeout, by `on_timeout`.
STATUS_ON_TIMEOUT = {"log": None, "fail": "failed", "release": "completed"}

# No wait is this long, and threading's timeouts overflow not far beyond.
_MAX_SECONDS = 10**6


def check_seconds(name: str, value: float, *, allow_zero: bool = False) -> None:
    if not isinstance(value, int | float):  # oslo.config reads "" as None.
        raise ConfigError(f"{name} must be a number of seconds")
    if math.isnan(value) or value < 0 or (value == 0 and not allow_zero):
        least = "0 or more" if allow_zero else "more than 0"
        raise ConfigError(f"{name} must be {least} seconds, not {value:g}")
    if value > _MAX_SECONDS:
        raise ConfigError(f"{name} must be at most {_MAX_SECONDS} seconds")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The engine's settings. Each field means what the option of the same name does."""

    ready_timeout: float = 120
    delivery_timeout: float = 180
    notifier_timeout: float = 30
    on_timeout: str = "log"
    bump_interval: float = 0.5
    skip_datapath_types: Collection[str] = ()
    ovs_create_tap: bool = True
    peer_grace: float = 3

    def __post_init__(self) -> None:
        check_seconds("ready_timeout", self.ready_timeout)
        check_seconds("delivery_timeout", self.delivery_timeout, allow_zero=True)
        check_seconds("notifier_timeout", self.notifier_timeout)
        check_seconds("bump_interval", self.bump_interval, allow_zero=True)
        check_seconds("peer_grace", self.peer_grace, allow_zero=True)
        if self.on_timeout not in STATUS_ON_TIMEOUT:
            raise ConfigError(
                f"on_timeout must be log, fail or release, not {self.on_timeout!r}"
            )
        if isinstance(self.skip_datapath_types, str):
            raise ConfigError("skip_datapath_types must be a list, not a string")
        for name in self.skip_datapath_types:
            if any(character.isspace() for character in name):
                raise ConfigError(
                    f"skip_datapath_types holds {name!r}; separate types with commas, "
                    f"and put comments on lines of their own"
                )
