"""A real Kubernetes control plane on loopback: etcd and kube-apiserver, with RBAC.

There is no kubelet, scheduler or controller manager. KubeVirt's two kinds are
served by CRDs whose schemas have little more than the required fields.
"""

import contextlib
import json
import secrets
import signal
from collections.abc import Iterator

import requests

from neutron_ovn_migration.lab import programs
from neutron_ovn_migration.lab.kubernetes import schemas
from neutron_ovn_migration.lab.sandbox import (
    TIMEOUT,
    LabError,
    Sandbox,
    wait_until,
)
from neutron_ovn_migration.ovsdb.operations import Json

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class Kubernetes:
    """A private etcd and kube-apiserver, for use in a `with` block.

    Before Kubernetes 1.36, a MutatingAdmissionPolicy needs `mutating_policies`.
    """

    def __init__(self, *, crds: bool = True, mutating_policies: bool = False) -> None:
        self._crds = crds
        self._mutating_policies = mutating_policies

    def __enter__(self) -> "Kubernetes":
        for program in (*programs.KUBERNETES, "openssl"):
            programs.require(program)
        with contextlib.ExitStack() as stack:
            self._sandbox = Sandbox()
            stack.callback(self._sandbox.close)
            self.folder = self._sandbox.folder
            self._authority = str(self.folder / "apiserver.crt")
            self._session = stack.enter_context(requests.Session())
            self._session.trust_env = False
            self._start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def call(self, method: str, path: str, body: Json = None) -> Json:
        """Send a request as the administrator, and return its JSON. A PATCH merges."""
        kind = "merge-patch+json" if method == "PATCH" else "json"
        answer = self._session.request(
            method,
            self.url + path,
            data=None if body is None else json.dumps(body),
            headers={"Content-Type": f"application/{kind}"},
            verify=self._authority,
            timeout=TIMEOUT,
        )
        if not answer.ok:
            raise LabError(f"{method} {path}: {answer.status_code} {answer.text[:300]}")
        return answer.json()

    def write_kubeconfig(self, name: str, token: str) -> str:
        cluster = {"server": self.url, "certificate-authority": self._authority}
        content = {
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}],
        }
        (path := self.folder / f"{name}.kubeconfig").write_text(json.dumps(content))
        return str(path)

    def start(self) -> None:
        log = self.folder / "kube-apiserver.log"
        self._server = self._sandbox.spawn(self._argv, self.folder, log)

        def ready() -> bool:
            if self._server.poll() is not None:
                raise LabError(f"kube-apiserver exited: {log.read_text()[-400:]}")
            with contextlib.suppress(OSError):
                return self._session.get(
                    f"{self.url}/readyz", verify=self._authority, timeout=2
                ).ok
            return False

        wait_until(ready, "kube-apiserver to start")

    def kill(self) -> None:
        """Kill the API server, and leave etcd. After `start`, old watches get a 410."""
        self._server.kill()
        self._server.wait(TIMEOUT)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        self._server.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._server.send_signal(signal.SIGCONT)

    def _start(self) -> None:
        api, client, peer = self._sandbox.reserve_ports(3)
        self.url = f"https://127.0.0.1:{api}"
        token = secrets.token_hex(16)
        self._session.headers["Authorization"] = f"Bearer {token}"
        (self.folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        key = [
            "ecparam",
            "-name",
            "prime256v1",
            "-genkey",
            "-noout",
            "-out",
            "account.key",
        ]
        self._sandbox.run([programs.require("openssl"), *key], self.folder)
        etcd, peers = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
        self._sandbox.spawn(
            [
                programs.require("etcd"),
                "--data-dir=etcd",
                f"--initial-cluster=default={peers}",
                f"--listen-client-urls={etcd}",
                f"--advertise-client-urls={etcd}",
                f"--listen-peer-urls={peers}",
                f"--initial-advertise-peer-urls={peers}",
            ],
            self.folder,
            self.folder / "etcd.log",
        )
        self._argv = [
            programs.require("kube-apiserver"),
            f"--etcd-servers={etcd}",
            f"--secure-port={api}",
            "--cert-dir=.",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            # Only without this reconciler may it advertise loopback.
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=192.0.2.0/24",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            "--service-account-key-file=account.key",
            "--service-account-signing-key-file=account.key",
            # Nothing here makes the "default" accounts that it would ask for.
            "--disable-admission-plugins=ServiceAccount",
        ]
        if self._mutating_policies:
            self._argv += [
                "--feature-gates=MutatingAdmissionPolicy=true",
                "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            ]
        self.start()
        self.kubeconfig = self.write_kubeconfig("admin", token)
        if self._crds:
            self.define("kubevirt.io", "VirtualMachineInstance", schemas.INSTANCE)
            self.define(
                "kubevirt.io",
                "VirtualMachineInstanceMigration",
                schemas.MIGRATION,
                status={},
            )

    def define(
        self,
        group: str,
        kind: str,
        schema: Json = schemas.ANYTHING,
        **subresources: Json,
    ) -> None:
        """Serve a custom resource, as version v1."""
        plural = f"{kind.lower()}s"
        version = {
            "name": "v1",
            "served": True,
            "storage": True,
            "subresources": subresources,
            "schema": {"openAPIV3Schema": schema},
        }
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        }
        self.call(
            "POST", _CRDS, {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
        )

        def served() -> Json:
            with contextlib.suppress(LabError):
                return self.call("GET", f"/apis/{group}/v1/{plural}")

        wait_until(served, f"{plural} to be served")
