"""Trying again, with back-off, while a service is away or busy."""

from collections.abc import Callable
from typing import TypeVar

import tenacity

from neutron_ovn_migration.core.errors import BusyError, UnreachableError

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 8
#: Seconds. A service that asks for a longer pause gets this one.
_LONGEST_ASKED_FOR = 120


def pause_after(error: BaseException | None, failures: int) -> float:
    """Seconds to wait after so many failures in a row."""
    pause = min(_FIRST_PAUSE * 2.0 ** (failures - 1), _LONGEST_PAUSE)
    if isinstance(error, BusyError):
        return max(pause, min(error.retry_after, _LONGEST_ASKED_FOR))
    return pause


def patiently(job: Callable[[], T], patience: float) -> T:
    """Run a job, and again after each UnreachableError in the next `patience` seconds."""

    def pause(retry_state: tenacity.RetryCallState) -> float:
        # tenacity 6 goes by that parameter's name.
        error = retry_state.outcome.exception() if retry_state.outcome else None
        return pause_after(error, retry_state.attempt_number)

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(UnreachableError),
        stop=tenacity.stop_after_delay(patience),
        wait=pause,
        reraise=True,
    )(job)
