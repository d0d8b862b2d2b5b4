"""Get etcd and kube-apiserver from conda-forge. Debian has no kube-apiserver."""

import shutil
from pathlib import Path

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.lab.debian import run_installer


def fetch(folder: Path) -> None:
    tool = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if not tool:
        raise ConfigError(
            "Kubernetes comes from conda-forge: install micromamba, or put etcd and "
            "kube-apiserver on PATH"
        )
    shutil.rmtree(folder, ignore_errors=True)  # An earlier try's remains.
    channel = ("--override-channels", "--channel", "conda-forge")
    run_installer(
        tool,
        "create",
        "--yes",
        "--prefix",
        str(folder),
        *channel,
        "etcd",
        "kubernetes-server",
    )
