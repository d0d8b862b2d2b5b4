"""The pinned public surface, for the tests that alone can see a part of it."""

from pathlib import Path

PINNED = set(
    (Path(__file__).parents[1] / "functional/data/surface.txt").read_text().splitlines()
)
#: The documents that need more than `test_surface` has, and the test that sees each.
SEEN_ELSEWHERE = {
    "audit.repairs[]": "diagnosis/test_commands.py",
    "bindings clean": "ml2/test_bindings_clean.py",
    "chassis interfaces": "kubevirt/test_interfaces.py",
    "demo": "lab/test_lab.py",
    "demo --kubevirt": "kubevirt/test_hotplug.py",
    "demo --qemu": "qemu/test_demo.py",
    "drain": "drain/test_drain.py",
    "release": "diagnosis/test_servers.py",
    "explain --vm": "kubevirt/test_findings.py",
    "timeline": "service/test_observability.py",
}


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
