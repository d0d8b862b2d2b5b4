"""Rebuild migrations from the `timeline` lines of any number of logs."""

import gzip
import io
import math
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Annotated

import msgspec
import webencodings

from neutron_ovn_migration.core.errors import ConfigError

MARKER = "timeline {"
_LATEST = 1e11
_OUTCOMES = ("acknowledged", "unverified", "cancelled", "timed_out")


@dataclass(frozen=True)
class Line:
    port: str
    chassis: str
    stage: str
    at: Annotated[float, msgspec.Meta(ge=0, le=_LATEST)]
    detail: str = ""


@dataclass
class Migration:
    """One attempt. `stages` has the first time that each stage was reached."""

    port: str
    chassis: str
    stages: dict[str, float] = field(default_factory=dict)
    #: How the wait ended, or None if it has not.
    outcome: str | None = None
    reason: str = ""
    ending: str = ""


def read_log(path: str) -> Iterator[Line]:
    """A plain or gzipped file, or standard input for "-"."""
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as raw:
            start = raw.peek(3)
            stream = gzip.GzipFile(fileobj=raw) if start[:2] == b"\x1f\x8b" else raw
            _, encoding = webencodings.decode(stream.peek(3), "utf-8")
            yield from read_lines(io.TextIOWrapper(stream, encoding.name, "replace"))
    except (OSError, EOFError, zlib.error) as error:
        raise ConfigError(f"cannot read {path!r}: {error}") from None


def read_lines(text: Iterable[str]) -> Iterator[Line]:
    for line in text:
        if MARKER not in line:
            continue
        try:
            if (record := line.lstrip("\ufeff \t")).startswith("{"):  # oslo.log's JSON.
                line = msgspec.json.decode(record, type=_JsonRecord).message
            body = line[line.index(MARKER) + len(MARKER) - 1 : line.rindex("}") + 1]
            yield msgspec.json.decode(body, type=Line)
        except (ValueError, msgspec.DecodeError):
            continue  # A line cut off by a crash, or somebody else's.


@dataclass
class _JsonRecord:
    message: str


def migrations(lines: Iterable[Line]) -> list[Migration]:
    found: list[Migration] = []
    current: dict[tuple[str, str], Migration] = {}
    notified: set[tuple[int, str]] = set()
    for line in sorted(lines, key=lambda line: line.at):
        migration = current.get(key := (line.port, line.chassis))
        if migration is None or _starts_another(migration, line):
            migration = current[key] = Migration(*key)
            found.append(migration)
        if line.stage == "notified":
            # The bar ends when the last notifier has had it for the first time.
            if (id(migration), line.detail) not in notified:
                notified.add((id(migration), line.detail))
                migration.stages["notified"] = line.at
        elif line.stage not in migration.stages:
            migration.stages[line.stage] = line.at
            if line.stage in _OUTCOMES:
                ready = line.stage == "acknowledged"
                migration.outcome = "ready" if ready else line.stage
                migration.reason = line.detail
            elif line.stage == "ended":
                migration.ending = line.detail
    return found


def _starts_another(migration: Migration, line: Line) -> bool:
    if line.stage not in ("requested", "claimed"):
        return False
    over = min(migration.stages.get(s, math.inf) for s in ("ended", "cancelled"))
    return line.at >= over and ("ended" in migration.stages or line.stage == "claimed")
