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
#: Folders that an ordinary user's PATH lacks.
SYSTEM_FOLDERS = ("usr/local/sbin", "usr/sbin", "sbin", "usr/lib/openvswitch-switch")
_HOW_TO_GET = "install OVN, or on Debian run 'neutron-ovn-migration lab fetch'"


def cache() -> Path:
    """Where `lab fetch` puts OVN."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "neutron-ovn-migration", "ovn")


def find(program: str) -> str | None:
    folders = [*os.get_exec_path(), *(f"/{f}" for f in SYSTEM_FOLDERS), cache() / "bin"]
    found = shutil.which(program, path=os.pathsep.join(map(str, folders)))
    return os.path.abspath(found) if found else None


def missing() -> list[str]:
    return [program for program in PROGRAMS if not find(program)]


def require(program: str) -> str:
    if found := find(program):
        return found
    raise ConfigError(f"the lab needs {program}: {_HOW_TO_GET}")


def schema(name: str) -> Path:
    """The schema file that belongs with the programs found."""
    variable, package, program = (
        ("OVS_PKGDATADIR", "openvswitch", "ovs-vsctl")
        if name == "vswitch"
        else ("OVN_PKGDATADIR", "ovn", "ovn-northd")
    )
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
