import contextlib
import re

import pytest

from tests.ml2.cloud import HAS_TAP, Cloud
from tests.ml2.server import Server

_TELLING = re.compile(r"neutron_ovn_migration|notifiers\.nova| ERROR | CRITICAL |vlog")
CLOUDS = {
    "stock": {"plugin": False},
    "plugin": {"plugin": True},
    "faults": {"plugin": True},  # The same again, so that the two share the work.
    "pair": {"plugin": True, "servers": 2, "workers": 2, "members": 3},
    "busy": {"plugin": True, "servers": 2, "workers": 8, "ballast": True},
    "legacy": {"plugin": True, "create_tap": False},
}
needs_tap = pytest.mark.skipif(not HAS_TAP, reason="this Neutron can have no barrier")


def on(name):
    """A parameter for `cloud`. Each cloud lives in one of pytest's workers."""
    return pytest.param(name, marks=pytest.mark.xdist_group(name))


@pytest.fixture(scope="session")
def clouds():
    with contextlib.ExitStack() as stack:
        running = {}

        def get(name):
            if name not in running:
                running[name] = stack.enter_context(Cloud(**CLOUDS[name]))
            return running[name]

        yield get


@pytest.fixture(params=[on("plugin")])
def cloud(request, clouds):
    cloud = clouds(request.param)
    known = len(cloud.log)
    yield cloud
    cloud.nova.answer = cloud.nova.accept
    cloud.nb_link.mend()
    cloud.sb_link.mend()
    lines = cloud.log[known:].splitlines()  # pytest shows them for a failure.
    print(*[line for line in lines if _TELLING.search(line)][-200:], sep="\n")


@pytest.fixture
def boot(cloud):
    """Boot a server, and delete its ports afterwards."""
    servers = []

    def start(*args, **kwargs):
        servers.append(Server(cloud, *args, **kwargs))
        return servers[-1]

    yield start
    for server in servers:
        if server.subports:
            cloud.api("DELETE", f"trunks/{server.trunk['id']}")
        for port in server.ports + server.subports:
            cloud.api("DELETE", f"ports/{port}")
