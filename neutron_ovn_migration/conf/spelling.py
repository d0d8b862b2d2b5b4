"""Find options that were meant for us, but that oslo.config would ignore."""

import difflib
from collections.abc import Collection, Iterable, Iterator, Mapping

from neutron_ovn_migration.conf.files import Entry

_OURS_ALONE = ("ovn_migration", "ovn_migration_webhook")
# Shared sections are full of other programs' options, so the match must be close.
_CLOSE, _VERY_CLOSE = 0.7, 0.88


def near_misses(
    entries: Iterable[Entry], known: Mapping[str, Collection[str]]
) -> Iterator[str]:
    """Yield a warning for each entry that looks like one of the `known` options."""
    for entry in entries:
        section = entry.section.lower()
        if entry.key in known.get(section, ()):
            if section.startswith("ov") and "\N{NO-BREAK SPACE}" in entry.value:
                yield f"{entry.path!r}: the value of {entry.key!r} has a no-break space"
            continue
        ignored = (
            f"{entry.path!r}: {entry.key!r} in section {entry.section!r} is ignored"
        )
        if meant := _meant(section, entry.key, known):
            yield f"{ignored}; did you mean {meant}?"
        elif section in _OURS_ALONE:
            yield f"{ignored}: there is no such option"


def _meant(section: str, key: str, known: Mapping[str, Collection[str]]) -> str | None:
    key = key.lower().replace("-", "_")
    if section in known:
        cutoff = _CLOSE if section in _OURS_ALONE else _VERY_CLOSE
        for name in difflib.get_close_matches(key, known[section], 1, cutoff):
            return f"[{section}] {name}"
    if section == "default" or section in known:
        homes = ["ovn", "ovn_migration"]
        if section in _OURS_ALONE:
            homes.append("ovn_migration_webhook")
    else:
        homes = difflib.get_close_matches(section, known, 2, _CLOSE)
    # [ovs] is real, and shares an option's name with [ovn].
    if section == "ovs":
        return None
    return next((f"[{home}] {key}" for home in homes if key in known[home]), None)
