"""Evidence as a file, for bug reports."""

import os
import tempfile
from dataclasses import dataclass

import msgspec
import webencodings

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.diagnosis.rules.evidence import Evidence

FORMAT = "neutron-ovn-migration-snapshot"
VERSION = 1
MAX_BYTES = 128 << 20
_LIMIT = f"{MAX_BYTES >> 20} MiB"


@dataclass
class _Header:
    format: object = None
    version: object = None


@dataclass
class _Snapshot:
    format: str
    version: int
    evidence: Evidence


def save(evidence: Evidence, path: str) -> None:
    data = msgspec.json.encode(_Snapshot(FORMAT, VERSION, evidence)) + b"\n"
    if len(data) > MAX_BYTES:
        raise ConfigError(f"the snapshot would exceed {_LIMIT}; name the ports to save")
    target = os.path.realpath(path)
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device.
            with open(path, "wb") as stream:
                stream.write(data)
            return
        # An earlier snapshot must survive a full disk.
        with tempfile.TemporaryDirectory(dir=os.path.dirname(target)) as folder:
            with open(staged := os.path.join(folder, "snapshot"), "wb") as file:
                file.write(data)
            os.replace(staged, target)
    except OSError as error:
        raise ConfigError(f"cannot write {path!r}: {error.strerror}") from None


def load(path: str) -> Evidence:
    text, _ = webencodings.decode(_read(path), "utf-8")
    try:
        header = msgspec.json.decode(text, type=_Header)
    except (msgspec.DecodeError, RecursionError):
        if FORMAT in text[:400]:
            raise ConfigError(f"the snapshot {path!r} is cut off or damaged") from None
        header = _Header()
    if header.format != FORMAT:
        raise ConfigError(f"{path!r} is not a snapshot of neutron-ovn-migration")
    if header.version != VERSION:
        raise ConfigError(
            f"{path!r} has format version {header.version!r}, and this release reads "
            f"version {VERSION}; a newer release may have written it"
        )
    try:
        return msgspec.json.decode(text, type=_Snapshot).evidence
    except msgspec.DecodeError as error:
        raise ConfigError(f"the snapshot {path!r} is damaged: {error}") from None


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            oversized = os.fstat(file.fileno()).st_size > MAX_BYTES
            data = b"" if oversized else file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path!r}: {error.strerror}") from None
    if oversized or len(data) > MAX_BYTES:
        raise ConfigError(f"{path!r} is over {_LIMIT}, the limit for a snapshot")
    return data
