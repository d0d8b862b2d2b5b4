"""What every long-running command does: log, wait for OVN, and report to systemd."""

import atexit
import logging
import os
import sys
import time
from collections.abc import Callable
from typing import NoReturn, Protocol

import prometheus_client as prometheus
import tenacity
from oslo_config import cfg
from oslo_log import formatters
from oslo_log import log as oslo_log

from neutron_ovn_migration.core.errors import ConfigError, UnreachableError
from neutron_ovn_migration.core.text import printable
from neutron_ovn_migration.service import systemd
from neutron_ovn_migration.service.http import serving
from neutron_ovn_migration.service.logs import (
    PACKAGE,
    LogWriter,
    defer,
    get_logger,
    reaches_a_handler,
)
from neutron_ovn_migration.service.signals import Terminated

LOG = get_logger(__name__)

_REMIND_EVERY = 30  # tries


class Service(Protocol):
    """What `serve` needs of a long-running command."""

    registry: prometheus.CollectorRegistry
    connections: dict[str, Callable[[], bool]]

    def start(self) -> None:
        """Connect and begin. Raises UnreachableError if a peer is down; retry then."""

    def stop(self) -> None: ...

    def healthy(self) -> bool: ...

    def status(self) -> str: ...


def serve(
    build: Callable[[], Service], conf: cfg.ConfigOpts, listen: str | None
) -> None:
    """Run a service until a signal raises Terminated, with its metrics on `listen`."""
    logs = LogWriter()
    try:
        with logs.active():
            service = build()
            _set_up_logging(conf)
            with serving(
                listen, service.registry, service.healthy, service.connections
            ):
                try:
                    _start_when_reachable(service.start)
                    _watch(service)
                except Terminated:
                    LOG.info("Stopping")
                    systemd.notify("STOPPING=1")
                    raise
                finally:
                    service.stop()
    finally:
        if not logs.close() and sys.exc_info()[0] is Terminated:
            # At exit, Python would wait for the handler that is blocked.
            atexit.register(os._exit, 0)


def _set_up_logging(conf: cfg.ConfigOpts) -> None:
    # oslo.log falls back to standard output, which belongs to --json.
    if not (conf.log_file or conf.log_dir or conf.use_journal):
        conf.set_override("use_stderr", True)
    conf.set_override("publish_errors", False)  # We have no message bus.
    try:
        try:
            oslo_log.setup(conf, "neutron-ovn-migration")
        except (OSError, RuntimeError, oslo_log.LogConfigError) as error:
            # Neutron's files name Neutron's log folder, which may not be ours, or
            # the journal, whose bindings may not be installed.
            for option in ("log_file", "log_dir", "log_config_append"):
                conf.set_override(option, None)
            conf.set_override("use_journal", False)
            conf.set_override("use_stderr", True)
            oslo_log.setup(conf, "neutron-ovn-migration")
            LOG.warning("Logging to standard error instead: %s", error)
        if not reaches_a_handler(ours := logging.getLogger(PACKAGE)):
            # A logging configuration that was written for Neutron names only its loggers.
            ours.addHandler(fallback := logging.StreamHandler())
            fallback.setFormatter(
                formatters.ContextFormatter(datefmt=conf.log_date_format, config=conf)
            )
            ours.setLevel(ours.level or (logging.DEBUG if conf.debug else logging.INFO))
        # Else a bad format would show only as a traceback in place of each line.
        for handler in logging.getLogger().handlers:
            defer(handler)  # For plug-ins' and libraries' records too.
            for level in {logging.WARNING, logging.getLogger().level}:
                handler.format(LOG.makeRecord(LOG.name, level, "", 0, "", (), None))
    except KeyError as error:
        raise ConfigError(f"bad logging options: no log line has {error}") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise ConfigError(f"bad logging options: {error}") from None
    # Its debug lines hold whole URLs, and a webhook's may be a secret.
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)


def _start_when_reachable(start: Callable[[], None]) -> None:
    def report(retry_state: tenacity.RetryCallState) -> None:
        cause = printable(str(retry_state.outcome and retry_state.outcome.exception()))
        systemd.notify(f"STATUS=Waiting: {cause}")
        if retry_state.attempt_number % _REMIND_EVERY == 1:
            LOG.warning("Waiting: %s", cause)

    tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(UnreachableError),
        wait=tenacity.wait_exponential(0.1, max=1),
        before_sleep=report,
    )(start)


def _watch(service: Service) -> NoReturn:
    """Tell systemd that we are ready, and feed its watchdog until a signal comes."""
    interval = systemd.watchdog_interval()
    systemd.notify("READY=1", f"STATUS={(shown := service.status())}")
    while True:
        if service.healthy() and interval:
            systemd.notify("WATCHDOG=1")
        if (current := service.status()) != shown:
            systemd.notify(f"STATUS={(shown := current)}")
        time.sleep(min(interval or 1, 1))
