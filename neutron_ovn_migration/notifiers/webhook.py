"""A notifier that posts every outcome as JSON."""

import os
import re
import urllib.parse
from collections.abc import Sequence

import requests
from oslo_config import cfg

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.core.outcomes import MigrationEvent
from neutron_ovn_migration.core.settings import check_seconds
from neutron_ovn_migration.notifiers.base import (
    BatchRejectedError,
    DeliveryError,
    Notifier,
)

GROUP = "ovn_migration_webhook"
OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt("url", secret=True, help="The http or https URL to post events to."),
    cfg.StrOpt("token", secret=True, help="Sent as 'Authorization: Bearer TOKEN'."),
    cfg.StrOpt("cafile", help="PEM file of the authorities to trust for https."),
    cfg.FloatOpt("timeout", default=5, help="Seconds to wait for each answer."),
]

_BLAMES_THE_BODY = (400, 413, 422)
_SHORT = 4096  # bytes


class WebhookNotifier(Notifier):
    """Posts outcomes to a URL. That may hold a secret, so no message repeats it."""

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        cafile: str | None = None,
        timeout: float = 5,
    ) -> None:
        _check_url(url)
        check_seconds(f"[{GROUP}] timeout", timeout)
        if cafile and not os.access(cafile, os.R_OK):
            raise ConfigError(f"[{GROUP}] cafile: cannot read {cafile!r}")
        if token and not re.fullmatch(r"[!-~]+", token):
            raise ConfigError(f"[{GROUP}] token must be ASCII with no spaces")
        self._url = url
        self._timeout = timeout
        self._verify = cafile or True
        self._session = requests.Session()
        if token:
            self._session.headers["Authorization"] = f"Bearer {token}"

    @classmethod
    def from_config(cls, conf: cfg.ConfigOpts) -> "WebhookNotifier":
        conf.register_opts(OPTIONS, GROUP)
        group = conf[GROUP]
        if not group.url:
            raise ConfigError(f"the webhook notifier needs [{GROUP}] url")
        return cls(
            group.url, token=group.token, cafile=group.cafile, timeout=group.timeout
        )

    def notify(self, events: Sequence[MigrationEvent]) -> None:
        try:
            status = self._session.post(
                self._url,
                json={"events": [event.as_dict() for event in events]},
                timeout=self._timeout,
                verify=self._verify,
                allow_redirects=False,  # It would turn into a GET with no events.
                stream=True,
                hooks={"response": _skip_body},
            ).status_code
        except requests.RequestException as error:
            raise DeliveryError(f"no answer ({type(error).__name__})") from None
        if status in _BLAMES_THE_BODY and len(events) > 1:
            raise BatchRejectedError(f"HTTP {status}")
        if not 200 <= status < 300:
            raise DeliveryError(f"HTTP {status}")

    def close(self) -> None:
        self._session.close()


def _skip_body(response: requests.Response, **_: object) -> None:
    """Close the answer unread. Only a short body is drained, to keep the connection."""
    if (
        response.raw.length_remaining is not None
        and response.raw.length_remaining < _SHORT
    ):
        response.raw.drain_conn()
    response.close()


def _check_url(url: str) -> None:
    try:
        requests.Request("POST", url).prepare()
        valid = urllib.parse.urlsplit(url).scheme in ("http", "https")
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", url):
        raise ConfigError(f"[{GROUP}] url is not a valid http or https URL")
