"""What the node needs from Debian, conda-forge and PyPI, kept in the lab's cache."""

import configparser
import contextlib
import hashlib
import os
import shutil
import sys
from pathlib import Path

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.lab import debian, programs

CHECKOUT = Path(__file__).parents[2]
_CACHE = programs.cache("kubelet")
RUNTIME, USERLAND, PYTHON = _CACHE / "runtime", _CACHE / "userland", _CACHE / "python"

_PACKAGES = (
    *("containerd", "runc", "containernetworking-plugins", "iptables", "dnsmasq-base"),
    *("buildah", "golang-github-containers-common"),
)
_RUNTIME = (
    *("containerd", "containerd-shim-runc-v2", "ctr", "runc", "dnsmasq", "buildah"),
    *("xtables-nft-multi", "xtables-legacy-multi"),
)
_IPTABLES = ("iptables", "iptables-save", "iptables-restore")
_KUBERNETES = (
    *("kubelet", "kube-proxy", "kube-scheduler", "kube-controller-manager"),
    *programs.KUBERNETES,
    *programs.KUBERNETES_CLIENTS,
)


def search_path():
    """The kubelet and containerd look for their helpers on PATH."""
    ours = [
        RUNTIME / "bin",
        *(programs.cache(p) / "bin" for p in ("kubernetes", "ovn")),
    ]
    return os.pathsep.join(map(str, [*ours, *os.get_exec_path(), "/usr/sbin", "/sbin"]))


def wheels():
    """The folder for today's requirements."""
    digest = hashlib.sha256(" ".join(_requirements()).encode()).hexdigest()
    return _CACHE / f"wheels-{digest[:12]}"


def fetch():
    for program in (*_KUBERNETES, "findmnt", "mount", "setpriv"):
        programs.require(program)
    for folder, fill in (
        (RUNTIME, _fetch_runtime),
        (USERLAND, _fetch_userland),
        (PYTHON, _fetch_python),
        (wheels(), _fetch_wheels),
    ):
        if not (done := folder.with_suffix(".done")).exists():
            print(f"Filling {folder}", file=sys.stderr)
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(folder)
            fill(folder)
            done.touch()


def _fetch_runtime(folder):
    debian.fetch(folder, _PACKAGES, _RUNTIME)
    (extensions,) = folder.glob("root/usr/lib/*/xtables")
    # Installing the package would make these names.
    for name in _IPTABLES:
        (script := folder / "bin" / name).write_text(
            f'#!/bin/sh\nXTABLES_LIBDIR="{extensions}" '
            f'exec "{folder}/bin/xtables-nft-multi" {name} "$@"\n'
        )
        script.chmod(0o755)


def _fetch_userland(folder):
    """Naming a suite brings every dependency along, down to the C library."""
    debian.fetch(folder, ("base-files", "dash", "coreutils"), (), "bookworm")
    # Installing base-files would make this link.
    (folder / "root/var/run").rmdir()
    (folder / "root/var/run").symlink_to("/run")


def _fetch_python(folder):
    """Debian 12 has no Python 3.12. It will be the image's /usr/local."""
    if not shutil.which("micromamba"):
        raise ConfigError(
            "the image's Python comes from conda-forge: install micromamba"
        )
    debian.run_installer(
        *("micromamba", "create", "--yes", "--prefix", str(folder)),
        *("--relocate-prefix", "/usr/local", "--always-copy"),
        *("--override-channels", "--channel", "conda-forge", "python=3.12", "pip"),
    )


def _fetch_wheels(folder):
    """The newest of each, as a user's build would take."""
    pip = (str(PYTHON / "bin/python3"), "-B", "-m", "pip")
    debian.run_installer(*pip, "download", "--dest", str(folder), *_requirements())


def _requirements():
    (setup := configparser.ConfigParser()).read(CHECKOUT / "setup.cfg")
    return [
        *setup["options"]["install_requires"].split(),
        *setup["options.extras_require"]["kubevirt"].split(),
        *("setuptools", "wheel"),
    ]
