from pathlib import Path

import pytest

from tests.kubelet.cluster import Cluster
from tests.kubelet.network import Network
from tests.kubelet.release import NAMESPACE, Release
from tests.kubelet.tenant import Tenant


@pytest.fixture(scope="session")
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def network(cluster):
    with Network(cluster) as network:
        yield network


@pytest.fixture(scope="session")
def shared_release(cluster):
    return Release(cluster)


@pytest.fixture
def release(shared_release, network):
    """Not yet installed."""
    yield shared_release
    shared_release.clear()
    network.forget_agent()


@pytest.fixture
def tenant(cluster, network, release):
    """It has opted in to the hold."""
    tenant = Tenant(cluster, network)
    yield tenant
    tenant.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Show a failed test's pods, before its fixtures delete them and their logs."""
    report = yield
    if report.failed and call.when == "call" and "cluster" in item.funcargs:
        pods = item.funcargs["cluster"].kubectl("get", "pods", "--all-namespaces")
        report.sections.append(("Pods", pods))
        for log in Path("/var/log/containers").glob(f"*_{NAMESPACE}_*"):
            if log.exists() and log.name.partition("_")[0] in pods:
                last = log.read_text().splitlines()[-15:]
                report.sections.append((log.name.partition("_")[0], "\n".join(last)))
    return report
