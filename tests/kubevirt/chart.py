"""Install the chart with helm, and run its pod's command as a kubelet would."""

import base64
import contextlib
import json
import subprocess
from pathlib import Path

import yaml

from neutron_ovn_migration.lab import programs

MANIFESTS = Path(__file__).parents[2] / "etc" / "kubevirt"
CHART = MANIFESTS / "chart"


def helm(*arguments, kubeconfig="/dev/null", **values):
    return subprocess.run(
        [programs.require("helm"), *arguments, "--kubeconfig", kubeconfig]
        + ["--values", "-"] * bool(values),
        input=json.dumps(values),
        capture_output=True,
        text=True,
        timeout=60,
    )


def rendered(*flags, **values):
    """By kind, and the chassis agent's by "chassis" and their kind."""
    done = helm("template", CHART, *flags, **values)
    assert done.returncode == 0, done.stderr
    return by_kind(yaml.safe_load_all(done.stdout))


def by_kind(objects):
    found = {}
    for item in filter(None, objects):
        whose = "chassis " if item["metadata"]["name"].endswith("-chassis") else ""
        found[whose + item["kind"]] = item
    return found


@contextlib.contextmanager
def installed(kube, *flags, **values):
    def run(*arguments, **values):
        done = helm(*arguments, *flags, kubeconfig=kube.kubeconfig, **values)
        assert done.returncode == 0, done.stderr

    run("install", "ovn-migration", CHART, **values)
    try:
        yield lambda **new: run("upgrade", "ovn-migration", CHART, **new)
    finally:
        run("uninstall", "ovn-migration")


class ControllerPod:
    """The Deployment's pod: its volumes are folders, and its paths lead to them."""

    def __init__(self, kube, folder, namespace="kube-system"):
        root = f"namespaces/{namespace}"
        deployment = kube.call("GET", f"/apis/apps/v1/{root}/deployments/ovn-migration")
        spec = deployment["spec"]["template"]["spec"]
        (container,) = spec["containers"]
        self._paths = {
            mount["mountPath"]: folder / mount["name"]
            for mount in container["volumeMounts"]
        }
        (self.port,) = kube._sandbox.reserve_ports(1)
        self._paths["0.0.0.0:9476"] = f"127.0.0.1:{self.port}"
        for volume in spec["volumes"]:
            if "secret" in volume:
                path = f"/api/v1/{root}/secrets/{volume['secret']['secretName']}"
                data = kube.call("GET", path)["data"]
                data = {
                    key: base64.b64decode(text).decode() for key, text in data.items()
                }
            else:
                path = f"/api/v1/{root}/configmaps/{volume['configMap']['name']}"
                data = kube.call("GET", path)["data"]
            (folder / volume["name"]).mkdir(parents=True)
            for name, text in data.items():
                (folder / volume["name"] / name).write_text(self._outside(text))
        path = f"/api/v1/{root}/serviceaccounts/{spec['serviceAccountName']}/token"
        (folder / "token").write_text(kube.call("POST", path, {})["status"]["token"])
        (folder / "sitecustomize.py").write_text(
            "from kubernetes.config import incluster_config as c\n"
            f"c.SERVICE_TOKEN_FILENAME = {str(folder / 'token')!r}\n"
            f"c.SERVICE_CERT_FILENAME = {str(kube.folder / 'apiserver.crt')!r}\n"
        )
        self.environment = {
            "PYTHONPATH": f"{folder}:{MANIFESTS.parents[1]}",
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": kube.url.rpartition(":")[2],
        }
        self.arguments = self.outside(container["args"])

    def outside(self, words):
        return list(map(self._outside, words))

    def _outside(self, text):
        for inside, outside in self._paths.items():
            text = text.replace(inside, str(outside))
        return text
