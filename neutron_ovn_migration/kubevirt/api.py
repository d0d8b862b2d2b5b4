"""Requests to the API server. The official client gives credentials and transport.

Its generated models are slow, and its watch helpers fail on custom resources
and on a 410, so JSON is read here.
"""

import json
import os
import random
import threading
import urllib.parse
from collections.abc import Iterator
from typing import Any

import urllib3

from neutron_ovn_migration.core.errors import ConfigError, UnreachableError
from neutron_ovn_migration.kubevirt.objects import Json, Kind, dig, text
from neutron_ovn_migration.service.files import check_size

PAGE_SIZE = 500
#: The server ends a watch after this, or up to half as long again. So a longer
#: silence means that it is frozen.
WATCH_SECONDS = 10


class ExpiredError(UnreachableError):
    """The server no longer has the history that was asked for: list again."""


class ApiConflictError(UnreachableError):
    """The object exists already, or has changed since it was read."""


class RejectedError(UnreachableError):
    """The server will refuse this very request every time."""


def in_cluster() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


def path_of(root: str, resource: str, namespace: str = "", name: str = "") -> str:
    parts = ["namespaces", namespace, resource, name] if namespace else [resource, name]
    return root + "".join(f"/{urllib.parse.quote(p, safe='')}" for p in parts if p)


class Api:
    """A client of the Kubernetes API server, which is safe on any thread."""

    def __init__(self, kubeconfig: str | None, timeout: float) -> None:
        self._timeout = timeout
        self._refreshing = threading.Lock()
        self._configuration, self._pool = _load(kubeconfig)
        self._credentials = self._read_credentials()

    def request(self, method: str, path: str, body: Json = None, **query: Any) -> Json:
        """Send a request, and return the answer's JSON; None for a 404. A PATCH merges."""
        response = self._send(method, path, body, query, self._timeout)
        return self._answer(response, f"{method} {path}")

    def _answer(self, response: Any, what: str) -> Json:
        try:
            data = response.data
        except urllib3.exceptions.HTTPError as error:
            raise self._unreachable(error) from None
        if response.status == 404:
            return None
        try:
            answer = json.loads(data)
        except ValueError:
            answer = None
        if response.status >= 300 or not isinstance(answer, dict):
            raise _refusal(response.status, answer, what)
        return answer

    def get(self, kind: Kind[Any], namespace: str, name: str) -> Json:
        return self.request("GET", path_of(kind.root, kind.resource, namespace, name))

    def pages(
        self, kind: Kind[Any], namespace: str = "", fields: str = ""
    ) -> Iterator[Json]:
        """The pages of one consistent list."""
        path = path_of(kind.root, kind.resource, namespace)
        query = {
            "limit": PAGE_SIZE,
            "labelSelector": kind.labels,
            "fieldSelector": fields,
        }
        while page := self.request("GET", path, **query):
            yield page
            query["continue"] = text(page, "metadata", "continue")
            if not query["continue"]:
                return
        raise _not_served(kind)

    def items(
        self, kind: Kind[Any], namespace: str = "", fields: str = ""
    ) -> Iterator[Json]:
        for page in self.pages(kind, namespace, fields):
            yield from page.get("items") or ()

    def watch(self, kind: Kind[Any], version: str) -> Iterator[tuple[str, Json]]:
        """Begin a watch, and return its events' types and objects once the server answers."""
        seconds = random.randint(WATCH_SECONDS, WATCH_SECONDS * 3 // 2)
        path = path_of(kind.root, kind.resource)
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "labelSelector": kind.labels,
            "timeoutSeconds": seconds,
        }
        response = self._send("GET", path, None, query, seconds + self._timeout)
        if response.status != 200:
            self._answer(response, f"WATCH {path}")
            raise _not_served(kind)
        return self._events(response, f"WATCH {path}")

    def _events(self, response: Any, what: str) -> Iterator[tuple[str, Json]]:
        try:
            for line in response:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise _refusal(dig(event, "object", "code"), event["object"], what)
                yield event["type"], event["object"]
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise self._unreachable(error) from None
        finally:
            response.close()
            response.release_conn()

    def _send(
        self, method: str, path: str, body: Json, query: dict[str, Any], silence: float
    ) -> Any:
        headers = {"Accept": "application/json", "User-Agent": "neutron-ovn-migration"}
        if body is not None:
            kind = "merge-patch+json" if method == "PATCH" else "json"
            headers["Content-Type"] = f"application/{kind}"
        # A refresh can be slow, and meanwhile other threads use the old token.
        if self._refreshing.acquire(blocking=False):
            try:
                self._credentials = self._read_credentials()
            finally:
                self._refreshing.release()
        headers |= self._credentials
        given = urllib.parse.urlencode({k: v for k, v in query.items() if v})
        try:
            return self._pool.request(
                method,
                f"{self._configuration.host.rstrip('/')}{path}?{given}",
                body=None if body is None else json.dumps(body),
                headers=headers,
                timeout=urllib3.Timeout(connect=self._timeout, read=silence),
                retries=False,
                preload_content=False,
            )
        except urllib3.exceptions.LocationValueError:
            raise ConfigError("the kubeconfig's server is not a URL") from None
        except urllib3.exceptions.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise ConfigError(
                    f"the kubeconfig's authority does not vouch for the server: {error}"
                ) from None
            raise self._unreachable(error) from None
        except ValueError:  # Its text would hold the token.
            raise ConfigError("the Kubernetes token is not a valid header") from None

    def _read_credentials(self) -> dict[str, str]:
        entries = self._configuration.auth_settings().values()
        return {entry["key"]: entry["value"].strip() for entry in entries}

    def _unreachable(self, error: Exception) -> UnreachableError:
        silent = isinstance(error, urllib3.exceptions.ReadTimeoutError)
        cause = "no answer in time" if silent else error.__cause__ or error
        host = urllib3.util.parse_url(self._configuration.host).netloc
        return UnreachableError(f"cannot reach the API server {host}: {cause}")


def _refusal(status: object, answer: Json, what: str) -> Exception:
    said = text(answer, "message") or "not Kubernetes's JSON"
    if status == 401:
        return ConfigError(
            "the API server does not accept the kubeconfig's credentials"
        )
    if status == 403:
        return ConfigError(f"an RBAC permission is missing: {said}")
    # After a restore of etcd, our version is one that it has never had.
    expired = status == 410 or "Too large resource version" in said
    kinds: dict[object, type[UnreachableError]] = {
        409: ApiConflictError,
        **dict.fromkeys((400, 405, 413, 415, 422), RejectedError),
    }
    kind = ExpiredError if expired else kinds.get(status, UnreachableError)
    return kind(f"the API server answered {status} to {what}: {said}")


def _not_served(kind: Kind[Any]) -> ConfigError:
    return ConfigError(
        f"the API server has no {kind.root}/{kind.resource}; is KubeVirt's CRD "
        f"{kind.resource}.kubevirt.io installed?"
    )


def _load(kubeconfig: str | None) -> tuple[Any, Any]:
    try:
        from kubernetes import client, config
    except ImportError:
        raise ConfigError(
            "the 'kubernetes' package is missing; install this package's kubevirt extra"
        ) from None
    if not (kubeconfig or in_cluster()):
        raise ConfigError(
            "not in a Kubernetes pod: give --kubeconfig, or set "
            "[ovn_migration_kubevirt] kubeconfig"
        )
    configuration = client.Configuration()
    configuration.connection_pool_maxsize = 16
    what = (
        f"the kubeconfig {kubeconfig!r}" if kubeconfig else "the pod's service account"
    )
    if kubeconfig:
        check_size(os.path.expanduser(kubeconfig))
    try:
        if kubeconfig:
            open(os.path.expanduser(kubeconfig), "rb").close()
            config.load_kube_config(
                kubeconfig, None, configuration, persist_config=False
            )
        else:
            config.load_incluster_config(configuration)
        return configuration, client.rest.RESTClientObject(configuration).pool_manager
    except OSError as error:
        raise ConfigError(f"cannot read {what}: {error.strerror}") from None
    except config.ConfigException as error:
        raise ConfigError(f"cannot use {what}: {error}") from None
    except Exception as error:
        # YAML's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1} is not YAML" if mark else "it is malformed"
        raise ConfigError(f"cannot use {what}: {cause}") from None
