"""The command's entry point. Commands import their libraries only when run."""

import argparse
import errno
import io
import os
import signal
import sys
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
    drain,
    explain,
    kubevirt,
    lab,
    port,
    release,
    snapshot,
    status,
    timeline,
)
from neutron_ovn_migration.cli.common import PROGRAM, exit_code, note, print_json
from neutron_ovn_migration.core.errors import (
    ConfigError,
    MigrationError,
)
from neutron_ovn_migration.service.signals import Terminated, raise_on_signals

_WRITE_ERRORS = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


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
        release,
        check,
        drain,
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
    raise_on_signals()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As standard error does.
    try:
        code = _run(argv)
        sys.stdout.flush()
    except Terminated as stop:
        return 128 + stop.number
    except OSError as error:
        if error.filename or error.errno not in _WRITE_ERRORS:
            raise
        # Python would try the same write again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        note(f"{PROGRAM}: error: cannot write the output: {error.strerror}")
        return 1
    return code


def _run(argv: Sequence[str]) -> int:
    try:
        arguments = build_parser().parse_args(argv)
        return int(arguments.run(arguments))
    except MigrationError as error:
        failure = error
    except MemoryError:
        failure = ConfigError("out of memory: the input is too large for this machine")
    note(f"{PROGRAM}: error: {failure}")
    if "--json" in argv:
        print_json({"error": str(failure)})
    return exit_code(failure)
