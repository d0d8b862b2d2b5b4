"""The chart's pods, in the image that the Containerfile makes."""

import pytest

from neutron_ovn_migration.lab import wait_until
from neutron_ovn_migration.ovn import reports
from tests.kubelet.enclosure import NODE
from tests.kubelet.network import NOBODY
from tests.kubelet.release import AGENT, CONTROLLER, NAMESPACE, UNPRIVILEGED, conditions

DAC_OVERRIDE, NET_ADMIN = 1 << 1, 1 << 12
TAINT = {"key": "dedicated", "value": "network", "effect": "NoSchedule"}


@pytest.mark.parametrize(
    ("chassis", "user", "capabilities"),
    [({}, 0, DAC_OVERRIDE | NET_ADMIN), (UNPRIVILEGED, NOBODY, 0)],
    ids=["default", "unprivileged"],
)
def test_assist_runs_the_controller_and_the_agent(
    cluster, network, release, chassis, user, capabilities
):
    release.install(mode="assist", chassis=chassis)
    assert len(release.ready(CONTROLLER)) == 2
    (agent,) = release.ready(AGENT)
    assert network.promise() == "relay,verify"
    assert "Watching chassis" in cluster.log(NAMESPACE, agent, "agent")
    assert "chassis\0agent" in release.in_agent("cat", "/proc/1/cmdline")
    lines = release.in_agent("cat", "/proc/1/status").splitlines()
    status = {name: values for name, *values in map(str.split, lines)}
    assert set(status["Uid:"]) == {str(user)}
    for kind in ("Prm", "Eff", "Bnd"):
        assert int(status[f"Cap{kind}:"][0], 16) == capabilities
    assert status["NoNewPrivs:"] == ["1"]


def test_observe_runs_no_agent(network, release):
    release.install(mode="observe")
    assert len(release.ready(CONTROLLER)) == 2
    assert release.kubectl("get", "daemonsets", "--output=name") == ""
    assert network.reports() == {}


def test_explain_works_in_the_agents_pod_which_has_no_token(release, tenant):
    release.install(mode="assist")
    assert "secrets" not in release.in_agent("ls", "/var/run/").split()
    (port,) = tenant.migrate().vm.net.ports
    wait_until(lambda: tenant.events("FlowsReady"), "the flows")
    said = release.in_agent(
        *("neutron-ovn-migration", "explain", port),
        *("--config-file", "/etc/neutron-ovn-migration/chassis.conf"),
    )
    assert f"{port}: claimed (on a, to {NODE})" in said
    assert "Not seen: kubevirt" in said
    assert "Not seen: switch" not in said


def test_both_reach_ovn_over_tls(network, release, tenant):
    with network.only_tls():
        release.install(mode="assist", tls={"enabled": True}, hold={"enabled": True})
        assert network.promise() == "relay,verify"
        tenant.await_policy()
        move = tenant.migrate()
        assert move.ending() == "released"
        assert "is ready" in tenant.told_of(move, "Released")["note"]
        assert int(network.reports()[reports.VERIFIED]) == network.generation


@pytest.fixture
def change_node(cluster):
    def change(taints=None, role=None):
        patch = {"metadata": {"labels": {"role": role}}, "spec": {"taints": taints}}
        cluster.call("PATCH", f"/api/v1/nodes/{NODE}", patch)

    yield change
    change()


def refusals(release):
    """What the scheduler says of the controller's pods that it cannot place."""
    return " ".join(
        conditions(pod).get("PodScheduled", {}).get("message", "")
        for pod in release.pods(CONTROLLER).values()
    )


def test_tolerations_and_a_selector_place_the_pods(release, change_node):
    change_node([TAINT])
    selector = {"nodeSelector": {"role": "network"}}
    release.install(wait=False, mode="assist", chassis=selector, **selector)
    wait_until(lambda: "untolerated taint" in refusals(release), "the taint to repel")
    release.upgrade(wait=False, tolerations=[TAINT])
    wait_until(lambda: "selector" in refusals(release), "the selector to miss")
    # The agent tolerates every taint, so only its selector keeps it away.
    assert release.pods(AGENT) == {}
    change_node([TAINT], role="network")
    release.upgrade()
    assert (len(release.ready(CONTROLLER)), len(release.ready(AGENT))) == (2, 1)
