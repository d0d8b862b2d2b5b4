"""Runs the real command in a process of its own."""

import contextlib
import os
import signal
import subprocess
import sys

import requests

from neutron_ovn_migration.lab import wait_until

COMMAND = [sys.executable, "-m", "neutron_ovn_migration"]


def environment(**extra):
    ours = ("OVN_NB_DB", "OVN_SB_DB", "NOTIFY_SOCKET", "OVS_RUNDIR", "OVN_RUNDIR")
    return {
        k: v for k, v in os.environ.items() if k not in ours and not k.startswith("OS_")
    } | extra


def run(*arguments, **env):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
        env=environment(**env),
    )


def remotes(lab):
    return ["--nb", lab.nb.remote, "--sb", lab.sb.remote]


def the_one_error(done, code):
    """Check for the exit code and a single line with no traceback; return it."""
    assert done.returncode == code, done.stderr
    (line,) = done.stderr.splitlines()
    assert line.startswith("neutron-ovn-migration: error: ")
    return line


def is_healthy(port):
    return requests.get(f"http://127.0.0.1:{port}/healthz", timeout=20).ok


class Background:
    def __init__(self, folder, *arguments, prefix=(), command=COMMAND, **env):
        folder.mkdir()
        self._log, self._output = folder / "stderr", folder / "stdout"
        with open(self._log, "w") as log, open(self._output, "w") as output:
            self.process = subprocess.Popen(
                [*prefix, *command, *map(str, arguments)],
                stdout=output,
                stderr=log,
                env=environment(**env),
                start_new_session=True,
            )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def output(self):
        return self._output.read_text()

    def wait_for_log(self, text):
        def logged():
            running = self.process.poll() is None
            found = text in self.log
            assert found or running, self.log
            return found

        wait_until(logged, repr(text))
        return self

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()
