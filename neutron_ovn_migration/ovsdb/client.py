"""Single OVSDB requests (RFC 7047), each with a deadline.

An IDL is the wrong tool for reading one port: it must download before it can
answer. And python-ovs's own blocking calls have no timeout, and report a
rejected certificate as a bare errno.
"""

import contextlib
import functools
import json
import socket
import ssl
import time
from collections.abc import Iterator, Sequence

import tenacity

from neutron_ovn_migration.core.errors import (
    ConfigError,
    MigrationError,
    UnreachableError,
)
from neutron_ovn_migration.ovsdb.framing import Framer
from neutron_ovn_migration.ovsdb.operations import Json, select
from neutron_ovn_migration.ovsdb.remotes import (
    Remote,
    Tls,
    tls_context,
)
from neutron_ovn_migration.ovsdb.schema import Schema


class TransactionError(MigrationError):
    """The server refused a request, and changed nothing."""

    def __init__(self, error: Json) -> None:
        details = error if isinstance(error, dict) else {"error": error}
        self.kind = str(details["error"])
        said = ": ".join(filter(None, (self.kind, details.get("details"))))
        super().__init__(f"the database refused the request: {said!r}")

    @property
    def is_conflict(self) -> bool:
        """Whether an `unchanged` operation found its row changed."""
        return self.kind == "timed out"


class NoAnswerError(UnreachableError):
    """A server is silent, so it may merely be slow."""

    @classmethod
    def of(cls, remote: Remote) -> "NoAnswerError":
        return cls(f"{remote}: no answer in time")


class Client:
    """One connection to one server. Use it from one thread at a time."""

    def __init__(
        self, remote: Remote, database: str, timeout: float, tls: Tls | None = None
    ) -> None:
        self.remote = remote
        self.database = database
        self.timeout = timeout
        self._framer = Framer()
        self._was_answered = False
        #: The server's notifications, each "locked" or "stolen" with a lock's name.
        self.lock_news: set[tuple[str, str]] = set()
        if remote.scheme == "ssl" and not tls:
            raise ConfigError(f"{remote} needs a private key and two certificates")
        try:
            self._socket = self._connect(tls)
        except OSError as error:
            raise self._unreachable(error) from None

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def closed(self) -> bool:
        return self._socket.fileno() < 0

    def close(self) -> None:
        self._socket.close()

    def call(self, method: str, *params: Json) -> Json:
        return self.call_all((method, *params))[0]

    def call_all(self, *requests: Sequence[Json]) -> list[Json]:
        """Send several requests in one write, so that the server gets all or none."""
        deadline = time.monotonic() + self.timeout
        replies = list[Json]()
        try:
            self._socket.settimeout(self.timeout)
            self._send(*({"id": 0, "method": m, "params": p} for m, *p in requests))
            while len(replies) < len(requests):
                message = self._receive(deadline)
                if message.get("method"):
                    self._note(message)
                else:
                    replies.append(message)
                    deadline = time.monotonic() + self.timeout  # Each takes a turn.
        except OSError as error:
            self.close()  # A late reply must not be taken for the next one.
            raise self._unreachable(error) from None
        for reply in replies:
            if reply.get("error"):
                raise TransactionError(reply["error"])
        return [reply.get("result") for reply in replies]

    def await_lock_news(self, deadline: float) -> bool:
        """Read one notification. Returns False if none came in time."""
        try:
            self._note(self._receive(deadline))
        except TimeoutError:
            return False
        except OSError as error:
            raise self._unreachable(error) from None
        return True

    def _note(self, message: Json) -> None:
        if message.get("method") in ("locked", "stolen"):
            self.lock_news.add((message["method"], message["params"][0]))

    def monitor(self, requests: Json, seconds: float) -> Iterator[Json]:
        """Subscribe at once; the iterator gives the changes of the next `seconds`."""
        self.call("monitor", self.database, None, requests)
        return self._updates(time.monotonic() + seconds)

    def _updates(self, deadline: float) -> Iterator[Json]:
        try:
            while True:
                if (message := self._receive(deadline)).get("method") == "update":
                    yield message["params"][1]
        except TimeoutError:
            self.call("monitor_cancel", None)
        except OSError as error:
            raise self._unreachable(error) from None

    def interrupt(self) -> None:
        """Make another thread's wait on this connection fail."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def transact(self, *operations: Json, database: str | None = None) -> list[Json]:
        results = self.call("transact", database or self.database, *operations)
        for result in results:
            if result and "error" in result:
                raise TransactionError(result)
        return list(results)

    def rows(self, table: str, columns: list[str], *where: Json) -> list[Json]:
        return list(self.transact(select(table, columns, *where))[0]["rows"])

    def served(self) -> dict[str, Json]:
        """The server's databases by name, each with `connected`, `leader` and `cid`."""
        query = select("Database", ["name", "connected", "leader", "cid"])
        rows = self.transact(query, database="_Server")[0]["rows"]
        return {row["name"]: row for row in rows}

    @functools.cached_property
    def schema(self) -> Json:
        return self.call("get_schema", self.database)

    def check_schema(self, needs: Schema) -> None:
        tables = self.schema["tables"]
        needs.check_server({name: tables[name]["columns"] for name in tables})

    def _connect(self, tls: Tls | None) -> socket.socket:
        remote = self.remote
        with contextlib.ExitStack() as on_failure:
            if remote.scheme == "unix":
                sock = on_failure.enter_context(socket.socket(socket.AF_UNIX))
                sock.settimeout(self.timeout)
                # A busy server's queue is full, and a Unix socket does not wait.
                tenacity.Retrying(
                    retry=tenacity.retry_if_exception_type(BlockingIOError),
                    stop=tenacity.stop_after_delay(self.timeout),
                    wait=tenacity.wait_exponential(0.01, max=0.25),
                    reraise=True,
                )(sock.connect, remote.address)
            else:
                sock = on_failure.enter_context(
                    socket.create_connection(
                        (remote.address, remote.port), self.timeout
                    )
                )
            if remote.scheme == "ssl" and tls:
                sock = tls_context(tls).wrap_socket(sock)
            on_failure.pop_all()
        return sock

    def _send(self, *messages: Json) -> None:
        self._socket.sendall("".join(map(json.dumps, messages)).encode())

    def _receive(self, deadline: float) -> dict[str, Json]:
        while True:
            message = self._framer.messages.popleft() if self._framer.messages else None
            if message and message.get("method") == "echo":
                self._send(
                    {"id": message["id"], "result": message["params"], "error": None}
                )
            elif message:
                self._was_answered = True
                return message
            elif (remaining := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            else:
                self._socket.settimeout(remaining)
                if not (chunk := self._socket.recv(1 << 20)):
                    raise ConnectionError("the server closed the connection")
                self._framer.feed(chunk)

    def _unreachable(self, error: OSError) -> UnreachableError:
        if isinstance(error, TimeoutError):
            return NoAnswerError.of(self.remote)
        said = f"{self.remote}: {error.strerror or error}"
        if self._was_answered or isinstance(error, ConnectionRefusedError):
            return UnreachableError(said)
        if self.remote.scheme == "tcp" and isinstance(error, ConnectionError):
            said += "; if it listens for TLS, use ssl: with a key and certificates"
        elif self.remote.scheme == "ssl" and _is_hang_up(error):
            said += "; it may not speak TLS, or not accept this certificate"
        return UnreachableError(said)


def _is_hang_up(error: OSError) -> bool:
    is_plain = getattr(error, "reason", None) == "WRONG_VERSION_NUMBER"
    return is_plain or isinstance(error, ConnectionError | ssl.SSLEOFError)
