"""The engine's one write: make NB_Global.nb_cfg greater than a baseline."""

from typing import Any

from ovsdbapp import exceptions as ovsdbapp_exceptions
from ovsdbapp.backend.ovs_idl import command, transaction

from neutron_ovn_migration.core.errors import UnreachableError
from neutron_ovn_migration.ovsdb.compat import is_connected

MAX_GENERATION = 2**63 - 1
_TIMEOUT = 3


def bump_operation(baseline: int) -> dict[str, Any]:
    """Build the bump. The server checks its condition, so replicas share one."""
    baseline = min(baseline, MAX_GENERATION)
    wrap = baseline == MAX_GENERATION  # Start again at 0, like ovn-nbctl.
    return {
        "op": "mutate",
        "table": "NB_Global",
        "where": [["nb_cfg", "==" if wrap else "<=", baseline]],
        "mutations": [["nb_cfg", "*=", 0] if wrap else ["nb_cfg", "+=", 1]],
    }


class _BumpCommand(command.BaseCommand):
    def __init__(self, api: Any, baseline: int) -> None:
        super().__init__(api)
        self.baseline = baseline

    def run_idl(self, txn: Any) -> None:
        if hasattr(txn, "add_op"):
            txn.add_op(bump_operation(self.baseline))
            return
        # The python-ovs of Neutron 25 and older sends only changes to its own rows.
        for row in self.api.idl.tables["NB_Global"].rows.values():
            if row.nb_cfg <= self.baseline:
                row.verify("nb_cfg")
                row.nb_cfg = 0 if row.nb_cfg == MAX_GENERATION else row.nb_cfg + 1


def bump_above(connection: Any, baseline: int) -> None:
    if not is_connected(connection):
        raise UnreachableError("not connected to the Northbound database")
    # A transaction of our own never merges into one that the host has open.
    txn = transaction.Transaction(
        connection, connection, _TIMEOUT, check_error=True, log_errors=False
    )
    txn.add(_BumpCommand(connection, baseline))
    try:
        txn.commit()
    except ovsdbapp_exceptions.TimeoutException:
        raise UnreachableError("the Northbound database did not answer") from None
    except RuntimeError as error:
        raise UnreachableError(f"the Northbound database said: {error}") from None
