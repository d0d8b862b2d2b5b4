"""Get the programs that the lab lacks, into its cache."""

import shutil
from collections.abc import Callable
from pathlib import Path

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.lab import debian, programs


def fetch(
    note: Callable[[str], None], suite: str | None, qemu: bool, kubernetes: bool
) -> None:
    try:
        if programs.missing() or suite:
            note(f"Unpacking OVN into {programs.cache()}")
            ovn = (*programs.PROGRAMS, *programs.HELPERS)
            debian.fetch(programs.cache(), debian.OVN, ovn, suite)
        if qemu and not (folder := programs.cache("qemu")).exists():
            note(f"Unpacking QEMU and a guest's kernel into {folder}")
            debian.fetch(folder, debian.QEMU, ["qemu-system-x86_64"])
    except OSError as error:
        raise ConfigError(f"cannot unpack: {error}") from None
    tool = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    wanted: tuple[str, ...] = programs.KUBERNETES
    if tool:
        wanted += programs.KUBERNETES_CLIENTS
    if kubernetes and programs.missing(wanted):
        note(f"Installing Kubernetes into {programs.cache('kubernetes')}")
        _fetch_kubernetes(tool, programs.cache("kubernetes"))


def _fetch_kubernetes(tool: str | None, folder: Path) -> None:
    """Install Kubernetes from conda-forge, since Debian has no kube-apiserver."""
    if not tool:
        raise ConfigError(
            "Kubernetes comes from conda-forge: install micromamba, or put etcd and "
            "kube-apiserver on PATH"
        )
    shutil.rmtree(folder, ignore_errors=True)  # An earlier try's remains.
    channel = ("--override-channels", "--channel", "conda-forge")
    packages = ("etcd", "kubernetes-server", "kubernetes-client", "kubernetes-helm")
    debian.run_installer(
        tool, "create", "--yes", "--prefix", str(folder), *channel, *packages
    )
