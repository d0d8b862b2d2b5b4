"""Every requested-chassis and activation strategy that NB gives a port."""

import contextlib
import itertools
import threading

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.ovn.placement import placement_of


@contextlib.contextmanager
def recording_pins(client, port):
    """Afterwards the list has them in order. `client` is a new one of NB's."""
    pins = []
    wanted = {"Logical_Switch_Port": {"columns": ["name", "options"]}}

    def record(updates):
        with contextlib.suppress(UnreachableError):  # It is interrupted at the end.
            for update in updates:
                for row in update["Logical_Switch_Port"].values():
                    if row.get("new", {}).get("name") == port:
                        pin = placement_of(dict(row["new"]["options"][1]))
                        pins.extend([pin] * (pins[-1:] != [pin]))

    with client as nb:
        (
            thread := threading.Thread(target=record, args=[nb.monitor(wanted, 3600)])
        ).start()
        try:
            yield pins
        finally:
            nb.interrupt()
            thread.join()


def was_undone(pins):
    """Whether another host or a strategy came back once the destination had it alone."""
    host = pins[-1].chassis[0]
    after = itertools.dropwhile(lambda pin: pin.chassis != (host,), pins)
    return any(pin.strategy or set(pin.chassis) != {host} for pin in after)
