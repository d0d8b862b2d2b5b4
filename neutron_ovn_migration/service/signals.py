"""SIGINT and SIGTERM as an exception on the main thread."""

import os
import signal
import sys
import threading


class Terminated(BaseException):
    """SIGINT or SIGTERM came."""

    def __init__(self, number: int) -> None:
        self.number = number


def raise_on_signals() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _terminate)
    sys.unraisablehook = _raise_again


def _terminate(number: int, frame: object) -> None:
    # A second signal must not break into the clean-up.
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: None)
    raise Terminated(number)


def _raise_again(dropped: "sys.UnraisableHookArgs") -> None:
    """Repeat a signal whose exception Python dropped, in a finalizer or a fork hook."""
    if isinstance(stop := dropped.exc_value, Terminated):
        signal.signal(stop.number, _terminate)
        threading.Timer(0.05, os.kill, (os.getpid(), stop.number)).start()
    else:
        sys.__unraisablehook__(dropped)
