"""Read configuration files as people save them, and hand them to oslo.config."""

import contextlib
import locale
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

import webencodings
from oslo_config import cfg, iniparser

from neutron_ovn_migration.core.errors import ConfigError

_MAX_BYTES = 4 << 20
_NEXT_OPTION = re.compile(r"\n\w+\s*=")


@dataclass(frozen=True)
class Entry:
    """Where one option was set."""

    path: str
    section: str
    key: str
    #: Whether an indented option below it has become part of its value.
    swallows: bool = False


def files_in(folder: str) -> list[str]:
    try:
        names = sorted(name for name in os.listdir(folder) if name.endswith(".conf"))
    except OSError as error:
        raise ConfigError(f"cannot read {folder!r}: {error.strerror}") from None
    return [os.path.join(folder, name) for name in names]


def parse(conf: cfg.ConfigOpts, paths: Sequence[str]) -> list[Entry]:
    """Load exactly these files into `conf`, and return what they set."""
    arguments: list[str] = []
    entries: list[Entry] = []
    with contextlib.ExitStack() as stack:
        # oslo.config reads in the locale's encoding.
        stack.callback(
            locale.setlocale, locale.LC_CTYPE, locale.setlocale(locale.LC_CTYPE)
        )
        with contextlib.suppress(locale.Error):
            locale.setlocale(locale.LC_CTYPE, "C.UTF-8")
        for path in paths:
            # oslo.config reads only by name and trips on a byte-order mark, so
            # it gets a clean copy. That may hold passwords: keep it off disk.
            copy = stack.enter_context(
                open(os.memfd_create("config"), "w", encoding="utf-8")
            )
            copy.write(_read(path))
            copy.flush()
            name = f"/proc/self/fd/{copy.fileno()}"
            entries += entries_of(name, shown_as=path)
            arguments += ["--config-file", name]
        try:
            conf(
                arguments,
                project="neutron-ovn-migration",
                prog="neutron-ovn-migration",
                default_config_files=[],
                default_config_dirs=[],
            )
        except cfg.Error as error:
            raise ConfigError(f"bad configuration: {error}") from None
    return entries


def _read(path: str) -> str:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path!r}: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"{path!r} is over 4 MiB, too large for a configuration file")
    text, _ = webencodings.decode(data, "utf-8")
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for number, line in enumerate(lines, 1):
        # Another encoding is harmless in a comment, but would corrupt a value.
        if ("\ufffd" in line or "\0" in line) and not line.startswith(("#", ";")):
            raise ConfigError(f"{path!r}, line {number}: not UTF-8 text")
    # Trailing blanks would make a section's header invalid.
    return "".join(line.lstrip("\ufeff").rstrip() + "\n" for line in lines)


def entries_of(name: str, shown_as: str | None = None) -> list[Entry]:
    path = shown_as or name
    sections: dict[str, dict[str, list[str]]] = {}
    try:
        cfg.ConfigParser(name, sections).parse()
    except iniparser.ParseError as error:
        # Not the line itself, which may hold a secret.
        raise ConfigError(f"{path!r}, line {error.lineno}: {error.msg}") from None
    return [
        Entry(path, section, key, any(map(_NEXT_OPTION.search, values)))
        for section, options in sections.items()
        for key, values in options.items()
    ]
