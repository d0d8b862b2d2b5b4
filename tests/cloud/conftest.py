import contextlib
import os

import openstack
import pytest

from tests.cloud.cloud import Cloud
from tests.cloud.servers import Server, slowly


@pytest.fixture(scope="session")
def cloud():
    assert "OS_AUTH_URL" in os.environ, "run these through tools/test-cloud"
    return Cloud(os.environ["CLOUD_DIR"])


@pytest.fixture(scope="session")
def api(cloud):
    return openstack.connect("envvars")


@pytest.fixture(scope="module")
def boot(api):
    """Start a server, which is deleted after the module. Wait for it with `at_rest`."""
    servers = []

    def start(host, *networks, name="guest", group=None):
        servers.append(Server(api, host, networks or ["net1"], name, group))
        return servers[-1]

    yield start
    for server in servers:
        with contextlib.suppress(openstack.exceptions.SDKException):
            api.compute.delete_server(server.id)
    ids = {server.id for server in servers}
    slowly(
        lambda: not ids & {each.id for each in api.compute.servers()}, "the deletions"
    )
