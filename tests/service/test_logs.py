"""A service whose log fails."""

import fcntl
import os
import shutil
import subprocess

from neutron_ovn_migration.lab import wait_until
from tests.support import command
from tests.support.steps import claim


def webhook(recorder):
    return (
        f"[ovn_migration]\nnotifiers = log,webhook\n"
        f"[ovn_migration_webhook]\nurl = {recorder.url}\n"
    )


def test_a_log_file_that_cannot_be_opened_again(
    sim, background, config, recorder, tmp_path
):
    sim.add_ports("q", on="src")
    (folder := tmp_path / "logs").mkdir()
    log = folder / "agent.log"
    file = config(f"{webhook(recorder)}[DEFAULT]\nlog_file = {log}\n")
    background("agent", *command.remotes(sim), "--config-file", file)
    wait_until(lambda: log.exists() and "Watching SB" in log.read_text())
    shutil.rmtree(folder)
    with sim.simulated.acknowledging():
        claim(sim, "p")
        recorder.wait()
        folder.mkdir()
        claim(sim, "q")
        recorder.wait(2)
    wait_until(lambda: log.exists() and "log records were lost" in log.read_text())


def test_a_standard_error_that_nobody_reads(sim, config, recorder, cleanup):
    ports = [f"vm{n}" for n in range(50)]
    sim.add_ports(*ports, on="src")
    reading, writing = os.pipe()
    cleanup.callback(os.close, reading)
    fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 4096)
    argv = [*command.COMMAND, "agent", *command.remotes(sim)]
    argv += ["--config-file", config(webhook(recorder))]
    process = cleanup.enter_context(subprocess.Popen(argv, stderr=writing))
    cleanup.callback(process.kill)
    os.close(writing)
    with sim.simulated.acknowledging():
        claim(sim, *ports)
        recorder.wait(len(ports))
    process.terminate()
    assert process.wait(15) == 0
