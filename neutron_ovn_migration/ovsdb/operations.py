"""OVSDB's operations and values, as JSON."""

from collections.abc import Mapping
from typing import Any

Json = Any


def select(table: str, columns: list[str], *where: Json) -> Json:
    return {"op": "select", "table": table, "columns": columns, "where": list(where)}


def atoms(datum: Json) -> list[Json]:
    """The members of a set, which the protocol writes bare when there is one."""
    return list(datum[1]) if isinstance(datum, list) and datum[0] == "set" else [datum]


def optional(datum: Json) -> Json:
    """The member of a set that has at most one; else None."""
    return next(iter(atoms(datum)), None)


def uuids_in(datum: Json) -> list[str]:
    return [uuid for _, uuid in atoms(datum)]


def as_dict(datum: Json) -> dict[str, str]:
    return dict(datum[1])


def as_map(mapping: Mapping[str, str]) -> Json:
    return ["map", [list(pair) for pair in mapping.items()]]


def insert(table: str, row: Json, name: str | None = None) -> Json:
    return {"op": "insert", "table": table, "row": row} | (
        {"uuid-name": name} if name else {}
    )


def update(table: str, row: Json, *where: Json) -> Json:
    return {"op": "update", "table": table, "row": row, "where": list(where)}


def mutate(table: str, mutations: list[Json], *where: Json) -> Json:
    return {
        "op": "mutate",
        "table": table,
        "mutations": mutations,
        "where": list(where),
    }


def unchanged(table: str, row: Json, *where: Json) -> Json:
    """An operation that fails at once, unless just one row matches and is as given."""
    return {
        "op": "wait",
        "table": table,
        "timeout": 0,
        "where": list(where),
        "columns": list(row),
        "until": "==",
        "rows": [row],
    }
