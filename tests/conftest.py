import contextlib
import dataclasses
import itertools
import os

import pytest

from neutron_ovn_migration import Engine, Settings
from neutron_ovn_migration.lab import namespace
from neutron_ovn_migration.lab.sandbox import reserved_port
from tests.support import command, http, tls
from tests.support.inbox import Inbox


@pytest.fixture
def lab(ovn_lab_factory):
    """Real ovn-controllers, with port "p" on "src"."""
    lab = ovn_lab_factory(("src", "dst"))
    lab.add_ports("p", on="src", external_ids=http.OF_A_SERVER)
    return lab


@pytest.fixture
def sim(ovn_lab_factory):
    """Real databases and northd, chassis driven by hand, and every counter at 10."""
    lab = ovn_lab_factory(())
    lab.simulated.add("src", "dst", "other")
    lab.add_ports("p", on="src", external_ids=http.OF_A_SERVER)
    lab.set_generation(10)
    for name in ("src", "dst", "other"):
        lab.simulated.acknowledge(name, 10)
    return lab


@pytest.fixture
def cleanup(ovn_lab_factory):
    """Unwinds before any lab ends."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def watch(cleanup):
    """Start an engine on a lab, and return its inbox."""

    def start(lab, *notifiers, nb=None, sb=None, **settings):
        databases = dataclasses.replace(
            lab.databases, nb=nb or lab.nb.remote, sb=sb or lab.sb.remote
        )
        inbox = Inbox()
        if "src" in lab.simulated:
            settings.setdefault("peer_grace", 0)  # It answers only when told to.
        inbox.engine = Engine(databases, [*notifiers, inbox], Settings(**settings))
        cleanup.enter_context(inbox.engine)
        return inbox

    return start


@pytest.fixture
def tcp_port():
    with reserved_port() as port:
        yield port


@pytest.fixture
def recorder():
    with contextlib.closing(http.Recorder()) as recorder:
        yield recorder


@pytest.fixture
def config(tmp_path):
    """Write a configuration file, and return its path."""
    numbers = itertools.count()

    def write(content):
        path = tmp_path / f"{next(numbers)}.conf"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write


@pytest.fixture
def background(cleanup, tmp_path):
    numbers = itertools.count()

    def start(*arguments, **env):
        started = command.Background(
            tmp_path / f"run{next(numbers)}", *arguments, **env
        )
        cleanup.callback(started.kill)
        return started

    return start


@pytest.fixture
def agent(background, config):
    """Start the agent on a lab, and wait until it watches."""

    def start(lab, text="", **env):
        arguments = ["agent", *command.remotes(lab), "--config-file", config(text)]
        return background(*arguments, **env).wait_for_log("Watching SB")

    return start


@pytest.fixture
def chassis_config(config, tmp_path):
    def write(lab, name="dst", text=""):
        host = lab.chassis[name]
        return config(
            f"[ovs]\novsdb_connection = {host.ovs.remote}\n"
            f"[ovn_migration_chassis]\nstate_dir = {tmp_path / name}\n"
            f"libvirt_run_dir = {tmp_path / name}-libvirt\n"
            f"ovs_run_dir = {host.folder}\novn_run_dir = {host.folder}\n{text}"
        )

    return write


@pytest.fixture
def chassis_agent(background, chassis_config):
    """Start the chassis agent on a real chassis, and wait until it watches."""

    def start(lab, name="dst", text="", **options):
        file = chassis_config(lab, name, text)
        started = background("chassis", "agent", "--config-file", file, **options)
        started.file = file
        return started.wait_for_log("Watching chassis")

    return start


@pytest.fixture
def make_tls(tmp_path):
    """Each call makes a new authority, and a key that it has signed."""
    numbers = itertools.count()

    return lambda name=None: tls.make_tls(tmp_path / f"tls{next(numbers)}", name)


@pytest.fixture
def as_root():
    """Real packets need root. CI must have it; a developer need not."""
    if why := namespace.why_unavailable():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
