"""The lines of a log, as people keep them."""

import functools
import gzip
import io
import os
import zlib
from collections.abc import Iterator

import webencodings

from neutron_ovn_migration.core.errors import ConfigError

#: A longer line comes in parts. A rotation can leave gigabytes of NULs with no break.
_LONGEST_LINE = 1 << 20


def lines(path: str, tail: int | None = None) -> Iterator[str]:
    """Read the lines of a plain or gzipped file, or of standard input for "-".

    With `tail`, only that many bytes of a plain file's end are read.
    """
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as raw:
            packed = raw.peek(3)[:2] == b"\x1f\x8b"
            stream = gzip.GzipFile(fileobj=raw) if packed else raw
            _, encoding = webencodings.decode(stream.peek(3), "utf-8")
            if tail and not packed and os.fstat(raw.fileno()).st_size > tail:
                raw.seek(-tail, os.SEEK_END)
            text = io.TextIOWrapper(stream, encoding.name, "replace")
            yield from iter(functools.partial(text.readline, _LONGEST_LINE), "")
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"cannot read {path!r}: {cause}") from None
