"""Read evidence from ovn-controller's logs."""

import collections
import re
from collections.abc import Container, Iterator, Sequence

from neutron_ovn_migration.core.errors import ConfigError
from neutron_ovn_migration.diagnosis import logfiles
from neutron_ovn_migration.diagnosis.rules import controller_states
from neutron_ovn_migration.diagnosis.rules.evidence import ControllerLog, LogLine
from neutron_ovn_migration.openstack.rest import timestamp

_TAIL_BYTES = 8 << 20
#: For a pipe or a gzipped file, whose end cannot be sought.
_MOST_CHARACTERS = 256 << 20
_LINES_KEPT = 4
_LONGEST_LINE = 400
#: Its time is missing where the line went through syslog.
_RECORD = re.compile(
    r"(\d{4}-[\d-]{5}T[\d:.]{8,15}Z)?\|\d{5,}\|[^|]{1,60}\|[A-Z]{3,4}\|"
)
_SLOW = re.compile(r"Unreasonably long \d+ms|\|inc_proc_eng\|.* took \d+ms")
_CLAIM = re.compile(r"\|(?:binding|if_status)\|.*?\b(?:lport|iface) (\S+?)[.,]?(?: |$)")


def read(paths: Sequence[str], ports: Container[str]) -> ControllerLog | None:
    """The few latest lines that bear on these ports; None if there is no line at all."""
    logs = sorted(filter(None, map(_tail, paths)), key=lambda log: log[0].at)
    if not logs:
        return None
    slow: collections.deque[str] = collections.deque(maxlen=_LINES_KEPT)
    claims: dict[str, tuple[str, ...]] = {}
    states: dict[str, LogLine] = {}
    for line in (line for log in logs for line in log):
        controller_states.follow(states, line)
        if _SLOW.search(line.text):
            slow.append(line.text)
        elif (match := _CLAIM.search(line.text)) and match[1] in ports:
            claims[match[1]] = (*claims.get(match[1], ()), line.text)[-_LINES_KEPT:]
    return ControllerLog(slow=tuple(slow), claims=claims, states=states)


def _tail(path: str) -> collections.deque[LogLine]:
    return collections.deque(_records(path), maxlen=_TAIL_BYTES // 60)


def _records(path: str) -> Iterator[LogLine]:
    length = 0
    for whole in logfiles.lines(path, _TAIL_BYTES):
        if (length := length + len(whole)) > _MOST_CHARACTERS:
            limit = _MOST_CHARACTERS >> 20
            raise ConfigError(f"{path!r} unpacks to over {limit} MiB; give its end")
        text = whole.lstrip("\0\ufeff")[:_LONGEST_LINE].rstrip()
        if record := _RECORD.search(text):
            yield LogLine(text=text, at=timestamp(record[1]))
