"""Whether an IDL's replica is current. python-ovs keeps that private."""

from typing import Any


def current_session(idl: Any) -> int | None:
    """A number that changes with each reconnect; None until the replica is whole.

    `idl.state` alone keeps its value through an outage.
    """
    session = idl._session
    number = session.get_seqno()
    whole = (
        session.is_connected()
        and number == idl._last_seqno
        and idl.state == idl.IDL_S_MONITORING
    )
    return int(number) if whole else None


def is_connected(connection: Any) -> bool:
    return current_session(connection.idl) is not None
