"""Find OVN's programs and schemas on this machine."""

import os
import shutil
from pathlib import Path

from neutron_ovn_migration.core.errors import ConfigError

PROGRAMS = (
    "ovsdb-client",
    "ovsdb-server",
    "ovsdb-tool",
    "ovs-vswitchd",
    "ovs-vsctl",
    "ovs-ofctl",
    "ovn-northd",
    "ovn-controller",
    "ovn-nbctl",
    "ovn-sbctl",
)
#: For real packets, and for metadata. `lab fetch` brings them along.
HELPERS = ("ip", "haproxy")
KUBERNETES = ("etcd", "kube-apiserver")
#: For the chart. `lab fetch --kubernetes` brings them along.
KUBERNETES_CLIENTS = ("helm", "kubectl")
#: Folders that an ordinary user's PATH lacks.
SYSTEM_FOLDERS = ("usr/local/sbin", "usr/sbin", "sbin", "usr/lib/openvswitch-switch")


def cache(part: str = "ovn") -> Path:
    """Where `lab fetch` puts a part."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "neutron-ovn-migration", part)


def find(program: str) -> str | None:
    folders = [*os.get_exec_path(), *(f"/{f}" for f in SYSTEM_FOLDERS)]
    folders += [str(cache(part) / "bin") for part in ("ovn", "kubernetes")]
    found = shutil.which(program, path=os.pathsep.join(folders))
    return os.path.abspath(found) if found else None


def missing(wanted: tuple[str, ...] = PROGRAMS) -> list[str]:
    return [program for program in wanted if not find(program)]


def require(program: str) -> str:
    if found := find(program):
        return found
    how = "install it"
    if program in PROGRAMS:
        how = "install OVN, or on Debian run 'neutron-ovn-migration lab fetch'"
    elif program in (*KUBERNETES, *KUBERNETES_CLIENTS):
        how = "install it, or run 'neutron-ovn-migration lab fetch --kubernetes'"
    raise ConfigError(f"the lab needs {program}: {how}")


def schema(name: str) -> Path:
    """The schema file that belongs with the programs found."""
    if name == "vswitch":
        variable = "OVS_PKGDATADIR"
        package = "openvswitch"
        program = "ovs-vsctl"
    else:
        variable = "OVN_PKGDATADIR"
        package = "ovn"
        program = "ovn-northd"
    prefix = Path(require(program)).parent.parent
    folders = [
        base / "share" / package for base in (prefix, Path("/usr/local"), Path("/usr"))
    ]
    if chosen := os.environ.get(variable):
        folders = [Path(chosen).absolute()]
    for folder in folders:
        if (path := folder / f"{name}.ovsschema").is_file():
            return path
    raise ConfigError(f"{name}.ovsschema is not in {folders[0]}; set {variable}")
