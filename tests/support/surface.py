"""The pinned public surface, for the tests that alone can see a part of it."""

from pathlib import Path

PINNED = set(
    (Path(__file__).parents[1] / "functional/data/surface.txt").read_text().splitlines()
)
#: The documents that need more than `test_surface` has, and are checked by `pinned`.
SEEN_ELSEWHERE = (
    "audit.repairs[]",
    "bindings clean",
    "chassis interfaces",
    "demo",
    "demo --kubevirt",
    "demo --qemu",
    "explain --vm",
    "timeline",
)


def keys(document, path):
    if isinstance(document, list):
        for each in document:
            yield from keys(each, f"{path}[]")
    elif isinstance(document, dict):
        for key, value in document.items():
            yield f"json {path}.{key}"
            # These two are keyed by what happened to be seen.
            if key not in ("unseen", "stages"):
                yield from keys(value, f"{path}.{key}")


def lines_of(command):
    return {line for line in PINNED if line.startswith(f"json {command}.")}


def pinned(command, document):
    """Check that a whole `--json` document has just the promised keys; return it."""
    assert command in SEEN_ELSEWHERE
    assert sorted(set(keys(document, command))) == sorted(lines_of(command))
    return document
