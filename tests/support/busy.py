"""Makes each turn of a real ovsdb-server's loop slow, as a large cloud's requests do."""

import contextlib
import threading
import time

from neutron_ovn_migration import MigrationError
from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ovsdb.operations import select

_SCAN = select("Address_Set", ["addresses"])


def add_ballast(lab):
    """Rows for `busy` to scan, which northd copies to SB."""
    rows = [{"name": f"ballast{number}"} for number in range(5000)]
    lab.nb.transact(*({"op": "insert", "table": "Address_Set", "row": r} for r in rows))
    wait_until(lambda: lab.sb.rows("Address_Set", [], ["name", "==", rows[-1]["name"]]))


@contextlib.contextmanager
def busy(database, turn=0.1):
    """Gives a function that measures the seconds of a turn, as another client has it."""
    stopping = threading.Event()

    def load(client):
        def ask(scans):
            parameters = [client.database, *[_SCAN] * scans]
            client._send({"id": 0, "method": "transact", "params": parameters})

        began = time.monotonic()
        client.transact(*[_SCAN] * 20)
        scans = round(20 * turn / (time.monotonic() - began)) or 1
        for _ in range(4):  # Some are always waiting, so that no turn is idle.
            ask(scans)
        while not stopping.is_set():
            began = time.monotonic()
            for _ in range(12):
                client._receive(time.monotonic() + 10)
                ask(scans)
            wanted = scans * turn * 12 / (time.monotonic() - began)
            scans = round((scans + wanted) / 2) or 1

    def measure():
        with database._connect() as client:
            began = time.monotonic()
            client.call_all(*[("list_dbs",)] * 16)
            return (time.monotonic() - began) / 16

    def run():
        while not stopping.wait(0.1):
            with (
                contextlib.suppress(MigrationError, OSError),
                database._connect() as client,
            ):
                load(client)

    (thread := threading.Thread(target=run)).start()
    try:
        yield measure
    finally:
        stopping.set()
        thread.join()
