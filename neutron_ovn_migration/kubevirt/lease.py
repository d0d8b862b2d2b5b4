"""A Lease, so that one replica writes. Clocks need not agree."""

import datetime
import math
import socket
import time
import uuid

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.kubevirt.api import Api, ApiConflictError, path_of
from neutron_ovn_migration.kubevirt.objects import Json, dig, text

NAME = "ovn-migration"
#: Seconds for which a standby must see no renewal before it takes over.
DURATION = 15
RENEW_EVERY = 2
#: The holder stops this long before a standby may start.
_MARGIN = 5
_ROOT = "/apis/coordination.k8s.io/v1"


def micro_time() -> str:
    """Now, with the six digits that the server insists on."""
    now = datetime.datetime.now(datetime.timezone.utc)
    return now.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Lease:
    """One replica's claim on the controller's Kubernetes Lease."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace
        self._path = path_of(_ROOT, "leases", namespace, NAME)
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._valid_until = -math.inf
        self._seen: tuple[Json, float] = (None, 0)
        self._ours: Json = None

    @property
    def held(self) -> bool:
        return time.monotonic() < self._valid_until

    def renew(self) -> None:
        """Take the Lease or keep it, unless another replica holds it."""
        asked = time.monotonic()
        lease = self._api.request("GET", self._path)
        spec = dig(lease, "spec") or {}
        if spec != self._seen[0]:
            self._seen = (spec, time.monotonic())
        holder = text(spec, "holderIdentity")
        if holder != self._identity:
            self._valid_until = -math.inf
            patience = spec.get("leaseDurationSeconds", DURATION)
            if holder and asked < self._seen[1] + patience:
                return
            transitions = spec.get("leaseTransitions", -1) + 1
            spec = {"acquireTime": micro_time(), "leaseTransitions": transitions}
        spec = spec | {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": DURATION,
            "renewTime": micro_time(),
        }
        try:
            self._ours = self._write(lease, spec)
        except ApiConflictError:
            return
        if self._ours:
            self._valid_until = asked + DURATION - _MARGIN

    def release(self) -> None:
        """Let a standby take over at once."""
        if self.held:
            self._valid_until = -math.inf
            self._write(self._ours, self._ours["spec"] | {"holderIdentity": ""})

    def _write(self, lease: Json, spec: Json) -> Json:
        if lease:
            return self._api.request("PUT", self._path, lease | {"spec": spec})
        new = {"metadata": {"name": NAME}, "spec": spec}
        path = path_of(_ROOT, "leases", self._namespace)
        if made := self._api.request("POST", path, new):
            return made
        raise ConfigError(f"the lease_namespace {self._namespace!r} does not exist")
