"""The limit on a file of settings that another library parses for us."""

import contextlib
import os

from neutron_ovn_migration.core.errors import ConfigError

_LARGEST = 4 << 20


def check_size(path: str) -> None:
    """Refuse a file that is too large. An unreadable one is left to its parser."""
    with contextlib.suppress(OSError):
        if os.path.getsize(path) > _LARGEST:
            raise ConfigError(f"{path!r} is over the limit of {_LARGEST >> 20} MiB")
