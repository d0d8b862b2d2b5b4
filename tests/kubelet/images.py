"""The node's images: ours from its Containerfile, and stand-ins for the others."""

import json
import tempfile

import yaml

from neutron_ovn_migration.lab.kubernetes import pods
from tests.kubelet import contents
from tests.kubelet.commands import run
from tests.kubevirt.chart import CHART, MANIFESTS

PAUSE = "pause:lab"
#: A second tag of our image, to upgrade to.
NEXT = "next"
_LAUNCHER = pods.spec("virt-launcher-")["containers"][0]["image"]
_BASE = "python:3.12-slim"
#: Its line tells when it has started.
_IDLE = ["/bin/sh", "-c", "trap exit TERM; echo started; sleep infinity & wait"]
_OFFLINE = ("--env=PIP_NO_INDEX=1", "--env=PIP_FIND_LINKS=/wheels")
_POLICY = f"--signature-policy={contents.RUNTIME}/root/etc/containers/policy.json"


def build_and_load():
    """Give containerd every image that the chart's defaults and the launchers name."""
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    ours = f"neutron-ovn-migration:{version}"
    path = "--env=PATH=/usr/local/bin:/usr/bin:/bin"
    _layer("userland", "scratch", contents.USERLAND / "root", "/", path)
    _layer(_BASE, "userland", contents.PYTHON, "/usr/local", *_OFFLINE)
    _layer("idle", "userland", None, None, f"--entrypoint={json.dumps(_IDLE)}")
    _buildah(
        *("build", _POLICY, "--pull-never", f"--tag={ours}"),
        *("--runtime=runc", "--network=none"),
        f"--volume={contents.wheels()}:/wheels:ro",
        f"--file={MANIFESTS / 'Containerfile'}",
        contents.CHECKOUT,
    )
    for image, name in (("idle", PAUSE), ("idle", _LAUNCHER), (ours, ours)):
        with tempfile.TemporaryDirectory() as folder:
            _buildah("push", _POLICY, image, f"docker-archive:{folder}/image:{name}")
            _ctr("import", f"{folder}/image")
    listed = _ctr("list", "--quiet").split()
    for name in listed:  # containerd has put a registry's name in front.
        if name.endswith(ours):
            second = name.removesuffix(version) + NEXT
            _ctr("tag", name, second)


def _layer(name, parent, source, destination, *settings):
    container = _buildah("from", _POLICY, "--pull-never", parent).strip()
    if source:
        _buildah("copy", container, source, destination)
    _buildah("config", *settings, container)
    _buildah("commit", _POLICY, "--rm", container, name)


def _buildah(*arguments):
    storage = ("--root=/var/lib/images", "--runroot=/run/images")
    return run("buildah", *storage, "--storage-driver=overlay", *arguments)


def _ctr(*arguments):
    return run("ctr", "--namespace=k8s.io", "images", *arguments)
