"""What Nova's and Neutron's HTTP APIs have in common."""

import collections
import contextlib
import functools
import urllib.parse
import uuid
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timezone
from typing import Any, TypeVar

import msgspec
import requests
from keystoneauth1 import adapter

from neutron_ovn_migration.core.errors import (
    BusyError,
    ConfigError,
    LoginRefusedError,
    RefusedError,
    UnreachableError,
)
from neutron_ovn_migration.openstack import keystone
from neutron_ovn_migration.service.retries import patiently

T = TypeVar("T")

PAGE_SIZE = 200
#: After so many markers that are gone, a list is read from its start again.
_MOST_STEPS_BACK = 10


def timestamp(text: object) -> float:
    """Parse a time in UTC from either API, with a "Z" or without; 0 for anything else."""
    try:
        moment = datetime.fromisoformat(str(text).removesuffix("Z"))
    except ValueError:
        return 0
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def is_uuid(text: str) -> bool:
    try:
        return str(uuid.UUID(text)) == text
    except ValueError:
        return False


class RestApi:
    """One service's endpoint. Answers are checked against the type that is asked for."""

    _service = ""

    def __init__(self, client: adapter.Adapter) -> None:
        self.client = client
        #: Seconds for which a read that fails is tried again.
        self.patience = 0.0
        #: If set, it keeps each refusal by its session, and that login is not sent again.
        self.refusals: dict[object, LoginRefusedError] | None = None
        self._headers: dict[str, str] = {}

    def _find(self, key: str, kind: type[T], *path: str, **query: Any) -> T | None:
        """The member `key` of the answer to a GET; None for a 404."""

        def read() -> T | None:
            answer = self._request("GET", *path, **query)
            return None if answer is None else self._member(answer, key, kind)

        return patiently(read, self.patience)

    def _list(
        self,
        key: str,
        kind: type[T],
        marker_of: Callable[[T], str],
        *path: str,
        **query: Any,
    ) -> Iterator[T]:
        """Every item of a collection, page by page."""
        seen: set[str] = set()
        markers = collections.deque[str](maxlen=_MOST_STEPS_BACK)

        def read() -> tuple[list[T], bool]:
            marker = markers[-1] if markers else None
            answer = self._request("GET", *path, marker=marker, **query)
            if answer is None:
                if not markers:
                    raise UnreachableError(
                        f"{self._service} answered 404 to GET /{'/'.join(path)}; is "
                        "the endpoint right?"
                    )
                markers.pop()  # That item may have been deleted since.
                return read()
            items = self._member(answer, key, list[kind])  # type: ignore[valid-type]
            links = self._convert(answer.get(f"{key}_links", []), list[dict[str, str]])
            return items, any(link.get("rel") == "next" for link in links)

        while True:
            items, has_more = patiently(read, self.patience)
            yield from [item for item in items if marker_of(item) not in seen]
            names = list(filter(None, map(marker_of, items)))
            # A server that ignores the marker would be asked for ever.
            if not (has_more and names) or (markers and markers[-1] == names[-1]):
                return
            seen.update(names)
            markers.extend(names)

    def _request(
        self,
        method: str,
        *path: str,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        **query: Any,
    ) -> Any:
        """The answer's JSON; None for a 404."""
        url = "".join(f"/{urllib.parse.quote(part, safe='')}" for part in path)
        headers = {**self._headers, **(headers or {})}
        response = self._call(method, url, params=query, json=body, headers=headers)
        status = response.status_code
        if status == 404:
            return None
        said = f"{self._service} answered {status} to {method} {url}"
        if status not in (200, 202, 204):
            raise self._error(response, said, is_action=bool(body))
        if len(response.content) > keystone.LONGEST_ANSWER:
            limit = keystone.LONGEST_ANSWER >> 20
            raise UnreachableError(f"{said}, with more than the limit of {limit} MiB")
        try:
            return response.json() if status == 200 else {}
        except (ValueError, RecursionError):
            raise UnreachableError(f"{said}, but not with JSON") from None

    def _call(self, method: str, url: str, **arguments: Any) -> requests.Response:
        call = functools.partial(
            keystone.call, self.client, self._service, method, url, **arguments
        )
        with self._remembering_refusals():
            response = call()
            if response.status_code == 401 and self.client.invalidate():
                return call()  # With a new token.
            return response

    @contextlib.contextmanager
    def _remembering_refusals(self) -> Iterator[None]:
        session = self.client.session
        if self.refusals and session in self.refusals:
            raise self.refusals[session]
        try:
            yield
        except LoginRefusedError as error:
            if self.refusals is not None:
                self.refusals[session] = error
            raise

    def _error(
        self, response: requests.Response, said: str, is_action: bool
    ) -> Exception:
        status = response.status_code
        complaint = _complaint(response)
        # Nova answers 403 for some servers that it cannot move, as well as by its policy.
        is_of_server = status == 403 and complaint and "policy" not in complaint.lower()
        if is_action and (status in (400, 409) or is_of_server):
            return RefusedError(f"{self._service} refused: {complaint or status}")
        if complaint:
            said += f" ({complaint})"
        if status in (401, 403):
            return ConfigError(f"{said}; the user needs the admin and service roles")
        pause = response.headers.get("Retry-After", "")
        if pause.isascii() and pause.isdecimal():
            return BusyError(said, float(pause))
        return BusyError(said, 0) if status == 429 else UnreachableError(said)

    def _member(self, answer: Any, key: str, kind: type[T]) -> T:
        if not isinstance(answer, dict) or key not in answer:
            raise UnreachableError(
                f"{self._service}'s answer has no {key!r}; is the endpoint right?"
            )
        return self._convert(answer[key], kind)

    def _convert(self, value: object, kind: type[T]) -> T:
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            raise UnreachableError(
                f"{self._service}'s answer is not what its API gives: {error}"
            ) from None


def _complaint(response: requests.Response) -> str:
    """The service's own words, if it has any."""
    try:
        (fault,) = response.json().values()
        message = str(fault["message"])
    except (ValueError, AttributeError, KeyError, TypeError, RecursionError):
        return ""
    if token := response.request.headers.get("X-Auth-Token"):
        message = message.replace(str(token), "***")
    return message[:500]
