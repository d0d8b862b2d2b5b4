"""Find a member of a cluster that works."""

import enum
import functools
import random
import time
from concurrent import futures

from neutron_ovn_migration.core.errors import (
    ConfigError,
    MigrationError,
    UnreachableError,
)
from neutron_ovn_migration.ovsdb.client import Client, NoAnswerError
from neutron_ovn_migration.ovsdb.operations import atoms
from neutron_ovn_migration.ovsdb.remotes import Remote, Tls, parse_remotes
from neutron_ovn_migration.ovsdb.schema import Schema
from neutron_ovn_migration.service.supervisor import in_background

#: Seconds that one of several members gets to answer. It doubles if none does.
MEMBER_PATIENCE = 4.0
#: Seconds for one member before the next is tried as well.
_STAGGER = 0.1
#: Seconds for the preferred member, once another has answered.
_PREFERENCE_PATIENCE = 0.5

_Member = tuple[Client, bool]  # And whether it leads.


class Prefer(enum.Enum):
    """Which member of a cluster to prefer, as the accepted answers to "do you lead?"."""

    LEADER = (True,)
    FOLLOWER = (False,)
    ANY = (True, False)


class _NoQuorumError(UnreachableError):
    """A server answers, but is cut off from its cluster."""


class _OtherClusterError(ConfigError):
    """A server is not in the cluster that `cid:` names."""


def connect(
    remotes: str,
    schema: Schema,
    timeout: float,
    tls: Tls | None,
    *,
    prefer: Prefer = Prefer.LEADER,
) -> Client:
    """Connect to a preferred member, or failing that to any healthy one.

    Waits up to `timeout` for an election or for a slow server, but not for servers
    that are down.
    """
    members = parse_remotes(remotes)
    deadline = time.monotonic() + timeout
    if prefer is not Prefer.LEADER:
        random.shuffle(members)
    patience = MEMBER_PATIENCE if members[1:] else timeout
    pause = 0.05
    while True:
        patience = min(patience, max(deadline - time.monotonic(), 0.1))
        failures: list[MigrationError] = []
        if client := _best_member(members, schema, patience, tls, prefer, failures):
            client.timeout = timeout
            return client
        may_pass = any(isinstance(e, NoAnswerError | _NoQuorumError) for e in failures)
        if not may_pass or time.monotonic() + pause >= deadline:
            wrong = all(isinstance(error, ConfigError) for error in failures)
            causes = "; ".join(map(str, failures))
            raise (ConfigError if wrong else UnreachableError)(
                f"cannot reach the {schema.title} database: {causes}"
            )
        time.sleep(pause)
        patience = 2 * patience
        pause = min(2 * pause, 0.4)


def _best_member(
    members: list[Remote],
    schema: Schema,
    patience: float,
    tls: Tls | None,
    prefer: Prefer,
    failures: list[MigrationError],
) -> Client | None:
    """Connect to the best member. Tries overlap, so a silent one holds up no other."""
    if not members[1:]:
        try:
            return _open(members[0], schema, patience, tls)[0]
        except (UnreachableError, _OtherClusterError) as error:
            failures.append(error)
            return None
    tries: dict[futures.Future[_Member], Remote] = {}
    untried = list(members)
    best = None
    try:
        while untried or tries:
            if untried:
                remote = untried.pop(0)
                job = functools.partial(_open, remote, schema, patience, tls)
                tries[in_background(job)] = remote
            wait = _STAGGER if untried else _PREFERENCE_PATIENCE if best else patience
            done, _ = futures.wait(tries, wait, futures.FIRST_COMPLETED)
            if not (done or untried):
                failures += map(NoAnswerError.of, tries.values())
                break
            for finished in done:
                del tries[finished]
                try:
                    client, leads = finished.result()
                except (UnreachableError, _OtherClusterError) as error:
                    failures.append(error)
                    continue
                if best:
                    best.close()
                best = client
                if leads in prefer.value:
                    return best
        return best
    finally:
        for abandoned in tries:
            abandoned.add_done_callback(_close)


def _close(abandoned: futures.Future[_Member]) -> None:
    if not abandoned.exception():
        abandoned.result()[0].close()


def _open(remote: Remote, schema: Schema, timeout: float, tls: Tls | None) -> _Member:
    client = Client(remote, schema.name, timeout, tls)
    try:
        served = client.served()
        if not (status := served.get(schema.name)):
            swapped = "; are NB and SB swapped?" if schema.counterpart in served else ""
            raise ConfigError(
                f"the {schema.title} remote {remote} serves "
                f"{sorted(served.keys() - {'_Server'})}, not {schema.name}{swapped}"
            )
        if not status["connected"]:
            raise _NoQuorumError(f"{remote}: not connected to its cluster")
        # Like OVN's own clients, we ask this of clustered servers only.
        for _, cluster in atoms(status["cid"]):
            if remote.cluster not in (None, cluster):
                raise _OtherClusterError(
                    f"{remote}: it is in cluster {cluster}, not in cid:{remote.cluster}"
                )
    except BaseException:
        client.close()
        raise
    return client, status["leader"]
