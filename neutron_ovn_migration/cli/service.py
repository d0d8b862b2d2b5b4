"""What every long-running command does: log, wait for OVN, and report to systemd."""

import contextlib
import logging
import time
from collections.abc import Callable, Mapping
from typing import NoReturn

import prometheus_client as prometheus
import tenacity
from oslo_config import cfg
from oslo_log import log as oslo_log

from neutron_ovn_migration.cli.common import PROGRAM, Terminated
from neutron_ovn_migration.core.errors import ConfigError, UnreachableError
from neutron_ovn_migration.core.text import printable
from neutron_ovn_migration.service import systemd
from neutron_ovn_migration.service.http import serving

LOG = logging.getLogger(__name__)

_REMIND_EVERY = 30  # tries


def set_up_logging(conf: cfg.ConfigOpts) -> None:
    # oslo.log falls back to standard output, which belongs to --json.
    if not (conf.log_file or conf.log_dir or conf.use_journal):
        conf.set_override("use_stderr", True)
    conf.set_override("publish_errors", False)  # We have no message bus.
    try:
        try:
            oslo_log.setup(conf, PROGRAM)
        except (OSError, RuntimeError, oslo_log.LogConfigError) as error:
            # Neutron's files name Neutron's log folder, which may not be ours, or
            # the journal, whose bindings may not be installed.
            for option in ("log_file", "log_dir", "log_config_append"):
                conf.set_override(option, None)
            conf.set_override("use_journal", False)
            conf.set_override("use_stderr", True)
            oslo_log.setup(conf, PROGRAM)
            LOG.warning("Logging to standard error instead: %s", error)
        # Else a bad format would show only as a traceback in place of each line.
        for handler in logging.getLogger().handlers:
            for level in {logging.WARNING, logging.getLogger().level}:
                handler.format(LOG.makeRecord(LOG.name, level, "", 0, "", (), None))
    except KeyError as error:
        raise ConfigError(f"bad logging options: no log line has {error}") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise ConfigError(f"bad logging options: {error}") from None
    # Its debug lines hold whole URLs, and a webhook's may be a secret.
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)


def metrics(
    listen: str | None,
    registry: prometheus.CollectorRegistry,
    healthy: Callable[[], bool],
    connections: Mapping[str, Callable[[], bool]],
) -> contextlib.AbstractContextManager[object]:
    """Serve the metrics and the health routes, if `listen` says where."""
    if not listen:
        return contextlib.nullcontext()
    host, _, port = listen.rpartition(":")
    if not (port.isascii() and port.isdecimal() and 0 < int(port) < 65536):
        raise ConfigError(f"the metrics address must be [HOST:]PORT, not {listen!r}")
    address = (host.strip("[]") or "127.0.0.1", int(port))
    return serving(address, registry, healthy, connections)


def run(
    start: Callable[[], None],
    stop: Callable[[], None],
    healthy: Callable[[], bool],
    status: Callable[[], str],
) -> None:
    """Start, and serve until a signal comes."""
    try:
        _start_when_reachable(start)
        _serve(healthy, status)
    except Terminated:
        LOG.info("Stopping")
        systemd.notify("STOPPING=1")
        raise
    finally:
        stop()


def _start_when_reachable(start: Callable[[], None]) -> None:
    def report(state: tenacity.RetryCallState) -> None:
        cause = printable(str(state.outcome and state.outcome.exception()))
        systemd.notify(f"STATUS=Waiting: {cause}")
        if state.attempt_number % _REMIND_EVERY == 1:
            LOG.warning("Waiting: %s", cause)

    tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(UnreachableError),
        wait=tenacity.wait_exponential(0.1, max=1),
        before_sleep=report,
    )(start)


def _serve(healthy: Callable[[], bool], status: Callable[[], str]) -> NoReturn:
    """Tell systemd that we are ready, and feed its watchdog until a signal comes."""
    interval = systemd.watchdog_interval()
    systemd.notify("READY=1", f"STATUS={(shown := status())}")
    while True:
        if interval and healthy():
            systemd.notify("WATCHDOG=1")
        if (current := status()) != shown:
            systemd.notify(f"STATUS={(shown := current)}")
        time.sleep(min(interval or 1, 1))
