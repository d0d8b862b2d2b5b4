"""The service manager's notification protocol, sd_notify(3)."""

import os
import socket

from neutron_ovn_migration.service.logs import get_logger

LOG = get_logger(__name__)


def notify(*assignments: str) -> None:
    """Send these assignments to systemd, if it started us."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.settimeout(1)
            sock.sendto("\n".join(assignments).encode(), address)
    except OSError as error:
        LOG.debug("Cannot notify systemd: %s", error)


def watchdog_interval() -> float | None:
    """Seconds between pings, if systemd wants them from this process."""
    limit = os.environ.get("WATCHDOG_USEC", "")
    pid = str(os.getpid())
    if not limit.isdecimal() or os.environ.get("WATCHDOG_PID", pid) != pid:
        return None
    return int(limit) / 3e6 or None
