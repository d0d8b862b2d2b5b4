"""The installed hook, called as libvirt calls it."""

import json
import subprocess
import tempfile
import uuid

from neutron_ovn_migration.chassis.install import install_hook

SECRET = "hunter2"


def nic(port):
    return (
        "<interface type='bridge'><virtualport type='openvswitch'>"
        f"<parameters interfaceid='{port}'/></virtualport></interface>"
    )


def steps(agent):
    """The hook's lines of the agent's timeline, as the port, the stage and the detail."""
    found = [x.partition("timeline {")[2] for x in agent.log.splitlines()]
    lines = [json.loads("{" + x[: x.rindex("}") + 1]) for x in found if x]
    hooks = [x for x in lines if x["stage"] != "measured"]
    return [(x["port"], x["stage"], x.get("detail")) for x in hooks]


class Hook:
    """For one domain. A stand-in for `logger` keeps the journal in a file."""

    def __init__(self, folder, *nics, host="dst", name=None):
        self.name = name or f"vm-{uuid.uuid4()}"
        self.path = install_hook(folder / f"{host}-hooks", str(folder / host)).path
        devices = "".join(each if "<" in each else nic(each) for each in nics)
        self.xml = (
            f"<domain><name>{self.name}</name><devices>{devices}"
            f"<graphics passwd='{SECRET}'/></devices></domain>"
        )
        self._status = folder / f"{host}-libvirt/domain.xml"
        self._bin, self._journal = folder / "bin", folder / "journal"
        if not self._bin.exists():
            self._bin.mkdir()
            self._journal.touch()
            (self._bin / "logger").write_text(
                f'#!/bin/sh\necho "$@" >>{self._journal}\n'
            )
            (self._bin / "logger").chmod(0o755)

    @property
    def journal(self):
        return self._journal.read_text()

    def save_status(self, state, reason):
        """Write the file in which libvirt keeps an active domain's state."""
        self._status.parent.mkdir(exist_ok=True)
        (draft := self._status.with_suffix(".new")).write_text(
            f"<domstatus state='{state}' reason='{reason}'>{self.xml}</domstatus>"
        )
        draft.replace(self._status)

    def remove_status(self):
        self._status.unlink()

    def start(self, operation, xml=None):
        part = "end" if operation in ("stopped", "release") else "begin"
        with tempfile.TemporaryFile("w+") as stdin:
            stdin.write(self.xml if xml is None else xml)
            stdin.seek(0)
            return subprocess.Popen(
                [self.path, self.name, operation, part, "-"],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                env={"PATH": str(self._bin)},
            )

    def call(self, *operations, xml=None):
        """The last one's exit code and complaint."""
        for operation in operations:
            result = finish(self.start(operation, xml))
        return result


def finish(process):
    output, complaint = process.communicate(timeout=120)
    assert output == ""
    assert SECRET not in complaint
    return process.returncode, complaint
