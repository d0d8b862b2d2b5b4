"""Read configuration files as people save them, and hand them to oslo.config."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import webencodings
from oslo_config import cfg, iniparser

from neutron_ovn_migration.core.errors import ConfigError

_MAX_BYTES = 4 << 20
_NEXT_OPTION = re.compile(r"\n\w+\s*=")
#: In these groups only a secret is free text, so a comment may follow any other value.
_PLAIN_GROUP = re.compile(r"ovs|ovn|ovn_migration(_chassis|_kubevirt)?", re.IGNORECASE)
_BEFORE_COMMENT = re.compile(r"""([^"'#;]*(?:"[^"]*"|'[^']*')?)\s[#;]""")


@dataclass(frozen=True)
class Entry:
    """One assignment in a file."""

    path: str
    section: str
    key: str
    value: str

    @property
    def swallows(self) -> bool:
        """Whether an indented option below it has become part of its value."""
        return bool(_NEXT_OPTION.search(self.value))


class _Parser(cfg.ConfigParser):
    """oslo.config's parser, but proof against the locale and a byte-order mark."""

    def __init__(self, path: str) -> None:
        super().__init__(path, {})
        self.normalized: dict[str, dict[str, list[str]]] = {}
        self._add_normalized(self.normalized)

    def read(self) -> list[Entry]:
        try:
            iniparser.BaseParser.parse(self, self._lines())
        except iniparser.ParseError as error:
            # Not the line itself, which may hold a secret.
            where = f"{self.filename!r}, line {error.lineno}"
            raise ConfigError(f"{where}: {error.msg}") from None
        return [
            Entry(self.filename, section, key, value)
            for section, options in self.sections.items()
            for key, values in options.items()
            for value in values
        ]

    def _lines(self) -> Iterator[str]:
        for line in re.split(r"\r\n?|\n", _read(self.filename)):
            line = line.lstrip("\ufeff")
            # Another encoding is harmless in a comment, but would corrupt a value.
            if ("\ufffd" in line or "\0" in line) and not line.startswith(("#", ";")):
                raise iniparser.ParseError("not UTF-8 text", self.lineno + 1, "")
            commented = _BEFORE_COMMENT.match(line)
            plain = line.startswith("[") or _PLAIN_GROUP.fullmatch(self.section or "")
            if commented and plain and "secret" not in line.partition("=")[0]:
                line = commented[1]
                if not line.strip():  # A blank line would end a value of several lines.
                    self.lineno += 1
                    continue
            yield line


def files_in(folder: str) -> list[str]:
    try:
        names = sorted(name for name in os.listdir(folder) if name.endswith(".conf"))
    except OSError as error:
        raise ConfigError(f"cannot read {folder!r}: {error.strerror}") from None
    return [os.path.join(folder, name) for name in names]


def parse(conf: cfg.ConfigOpts, paths: Sequence[str]) -> list[Entry]:
    """Load exactly these files into `conf`, and return what they set."""
    name = "neutron-ovn-migration"
    conf([], name, name, default_config_files=[], default_config_dirs=[])
    entries = []
    for path in paths:
        parser = _Parser(path)
        entries += parser.read()
        # oslo.config has no public way to take a file that is already parsed.
        add = conf._namespace._add_parsed_config_file  # type: ignore[union-attr] # noqa: SLF001
        add(path, parser.sections, parser.normalized)
    conf.clear_override("config_source")  # Its value from before the files is cached.
    conf._load_alternative_sources()  # noqa: SLF001
    return entries


def entries_of(path: str) -> list[Entry]:
    return _Parser(path).read()


def _read(path: str) -> str:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path!r}: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise ConfigError(f"{path!r} is over 4 MiB, too large for a configuration file")
    return str(webencodings.decode(data, "utf-8")[0])
