"""The command's entry point. Commands import their libraries only when run."""

import argparse
import os
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from typing import NoReturn

from neutron_ovn_migration.cli import (
    agent,
    audit,
    bindings,
    chassis,
    check,
    demo,
    explain,
    kubevirt,
    lab,
    port,
    snapshot,
    status,
    timeline,
)
from neutron_ovn_migration.cli.common import PROGRAM, Terminated, print_json
from neutron_ovn_migration.core.errors import (
    ConfigError,
    MigrationError,
    RefusedError,
    UnreachableError,
)
from neutron_ovn_migration.core.text import printable

_EXIT_CODES = ((ConfigError, 2), (RefusedError, 2), (UnreachableError, 3))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message} (see '{self.prog} --help')")


class _Version(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, *_: object, **__: object
    ) -> None:
        from importlib import metadata

        print(PROGRAM, metadata.version(PROGRAM))
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog=PROGRAM,
        description="Tell the compute layer when OVN is ready for a migrating port.",
        epilog="exit codes: 0 done; 1 an error was found, or a wait failed; "
        "2 bad usage or configuration; 3 a service could not be reached",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (
        demo,
        agent,
        port,
        status,
        explain,
        check,
        audit,
        snapshot,
        timeline,
        bindings,
        kubevirt,
        chassis,
        lab,
    ):
        module.register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if not sys.warnoptions:
        # Libraries' deprecations are no user's concern.
        warnings.simplefilter("ignore")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _terminate)
    sys.unraisablehook = _raise_again
    try:
        arguments = build_parser().parse_args(argv)
        code: int = arguments.run(arguments)
        sys.stdout.flush()
    except MigrationError as error:
        print(f"{PROGRAM}: error: {printable(str(error))}", file=sys.stderr)
        if "--json" in argv:
            print_json({"error": str(error)})
        return next((code for kind, code in _EXIT_CODES if isinstance(error, kind)), 1)
    except Terminated as stop:
        return 128 + stop.number
    except BrokenPipeError:
        # Python would try the same write again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return code


def _terminate(number: int, frame: object) -> None:
    # A second signal must not break into the clean-up.
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda *_: None)
    raise Terminated(number)


def _raise_again(dropped: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that lands in a finalizer, or in a hook of fork."""
    if isinstance(stop := dropped.exc_value, Terminated):
        signal.signal(stop.number, _terminate)
        threading.Timer(0.05, os.kill, (os.getpid(), stop.number)).start()
    else:
        sys.__unraisablehook__(dropped)
