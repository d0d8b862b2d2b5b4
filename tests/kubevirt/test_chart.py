"""The chart, installed by helm on a real API server."""

import base64
import configparser
import os
import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest
import requests
import yaml

from neutron_ovn_migration import MigrationError
from neutron_ovn_migration.kubevirt import reconciler
from neutron_ovn_migration.kubevirt.api import Api
from neutron_ovn_migration.lab import LabError, programs, wait_until
from neutron_ovn_migration.lab.kubernetes.control_plane import Kubernetes
from neutron_ovn_migration.lab.kubernetes.kubevirt import Migration
from tests.kubevirt.chart import (
    CHART,
    MANIFESTS,
    ControllerPod,
    by_kind,
    helm,
    installed,
    rendered,
)
from tests.kubevirt.world import (
    OPT_IN,
    World,
    account,
    await_hold_policy,
    becomes,
    finish,
    started,
    stays,
)
from tests.support.command import remotes, run
from tests.support.manual import DOCS

HOLD = {"mode": "assist", "hold": {"enabled": True}}
MONITORED = {"serviceMonitor": {"enabled": True}, "alerts": {"enabled": True}}
PLACED = {
    "hostNetwork": True,
    "nodeSelector": {"kube-ovn/role": "master"},
    "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
    "affinity": {"podAntiAffinity": {}},
}
ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles/ovn-migration"
DEPLOYMENT = "/apis/apps/v1/namespaces/kube-system/deployments/ovn-migration"


@pytest.fixture(scope="module")
def shared_kube():
    """Nothing of ours is installed on it."""
    with Kubernetes(mutating_policies=True) as kube:
        for kind in ("ServiceMonitor", "PrometheusRule"):
            kube.define("monitoring.coreos.com", kind)
        yield started(kube)


def kubectl(kube, *arguments, **options):
    command = [programs.require("kubectl"), "--kubeconfig", kube.kubeconfig]
    cache = f"--cache-dir={kube.folder}"
    return subprocess.run(
        [*command, cache, *arguments],
        capture_output=True,
        text=True,
        timeout=60,
        **options,
    )


def the_labs_remotes(lab):
    nb, sb = (database.leader().listen("tcp") for database in (lab.nb, lab.sb))
    return {"remotes": {"nb": nb, "sb": sb}}


def test_the_plain_manifests_are_the_charts(tmp_path):
    path = f"{Path(programs.require('helm')).parent}:{os.environ['PATH']}"
    tool = MANIFESTS.parents[1] / "tools/render-manifests"
    subprocess.run([tool, tmp_path], env=os.environ | {"PATH": path}, check=True)

    def objects(folder):
        pages = (page.read_text() for page in folder.glob("*.yaml"))
        return by_kind(o for page in pages for o in yaml.safe_load_all(page))

    assert objects(MANIFESTS) == objects(tmp_path) != {}


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"namespaceSelector": None, "config": None} | HOLD,
        {
            "mode": "own",
            "disruptionBudget": {"enabled": False},
            "priorityClassName": "",
        },
        {"chassis": {"hostNetwork": False, "runAsUser": 0}} | PLACED | HOLD | MONITORED,
        {"namespaceSelector": {"a": "1", "b/c": True}, "tls": {"enabled": True}} | HOLD,
        {
            "image": {"tag": "1", "pullSecrets": ["x"]},
            "config": {"DEFAULT": {"debug": True}},
        }
        | MONITORED,
    ],
)
def test_the_server_accepts_each_variant(kube, values):
    objects = rendered("--kube-version", "1.34.0", **values)
    flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f", "-"]
    done = kubectl(kube, "create", *flags, input=yaml.dump_all(objects.values()))
    assert done.returncode == 0, done.stderr
    assert ("pods/status" in str(objects["ClusterRole"])) == ("hold" in values)
    assert ("namespaces" in str(objects["ClusterRole"])) == bool(
        values.get("namespaceSelector")
    )
    assert ("Role" in objects) == ("mode" in values)
    assert ("chassis DaemonSet" in objects) == ("mode" in values)


def test_the_chart_and_its_image_have_the_packages_version():
    (setup := configparser.ConfigParser()).read(DOCS.parent / "setup.cfg")
    version = setup["metadata"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["version"] == version
    (container,) = pod_spec(rendered()["Deployment"])["containers"]
    assert container["image"] == f"neutron-ovn-migration:{version}"


def pod_spec(workload):
    return workload["spec"]["template"]["spec"]


def test_placing_the_controller_leaves_an_agent_on_every_node():
    objects = rendered(mode="assist", **PLACED)
    assert pod_spec(objects["Deployment"]).items() >= PLACED.items()
    agent = pod_spec(objects["chassis DaemonSet"])
    assert agent["nodeSelector"] == {"kubernetes.io/os": "linux"}
    assert agent["tolerations"] == [{"operator": "Exists"}]


def test_the_agent_can_do_without_privileges():
    values = {"mode": "own", "chassis": {"hostNetwork": False}}
    agent = pod_spec(rendered(**values)["chassis DaemonSet"])
    context = agent["containers"][0]["securityContext"]
    assert (context["runAsUser"], context["capabilities"]) == (65534, {"drop": ["ALL"]})
    assert not {"hostNetwork", "hostPID"} & agent.keys()


def test_the_agent_starts_with_the_charts_configuration(
    ovn_lab_factory, background, config, tcp_port, tmp_path
):
    lab = ovn_lab_factory(("a",))
    values = {"config": {"ovn_migration": {"metrics": "[::]:9476"}}}
    objects = rendered(mode="assist", **values, **the_labs_remotes(lab))
    text = objects["chassis ConfigMap"]["data"]["chassis.conf"]
    assert "metrics = [::]:9477" in text
    text += f"\n[ovn_migration_chassis]\nstate_dir = {tmp_path}\n"
    flags = ["--ovs", lab.chassis["a"].ovs_remote, "--metrics", tcp_port]
    agent = background("chassis", "agent", "--config-file", config(text), *flags)
    agent.wait_for_log("Watching chassis")
    wait_until(lambda: requests.get(f"http://127.0.0.1:{tcp_port}/readyz").ok)
    assert "carry connections" in agent.log
    assert "WARNING" not in agent.log


def test_the_right_to_release_outlasts_the_hold_by_one_upgrade(kube):
    confinement = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
    config = "/api/v1/namespaces/kube-system/configmaps/ovn-migration"
    seen = []
    with installed(kube, **HOLD) as upgrade:
        for _ in range(2):
            upgrade(mode="assist")
            may_release = "pods/status" in str(kube.call("GET", ROLE)["rules"])
            policies = len(kube.call("GET", confinement)["items"])
            is_off = (
                "hold = false" in kube.call("GET", config)["data"]["controller.conf"]
            )
            seen.append((may_release, policies, is_off))
    assert seen == [(True, 1, True), (False, 0, False)]


def test_it_renders_with_the_values_of_the_first_release(tmp_path):
    """With --reuse-values, helm takes those in place of the chart's own."""
    shutil.copytree(CHART, chart := tmp_path / "chart")
    shutil.copy(Path(__file__).parents[1] / "functional/data/values.yaml", chart)
    done = helm("template", chart, "--kube-version", "1.36.0", **HOLD)
    assert "kind: DaemonSet" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"hold": {"enabled": True}}, "needs mode assist or own"),
        ({"chassis": {"ovsRunDir": "run"}}, "ovsRunDir"),
        ({"mode": "asist"}, "mode"),
        ({"hold": {"enable": True}}, "enable"),
        ({"hold": {"timeout": 900}}, "timeout"),
        # The API server would refuse every patched pod, whatever the failurePolicy.
        ({"hold": {"memory": "32MB"}}, "memory"),
        ({"hold": {"cpu": "1x"}}, "cpu"),
        ({"remotes": {"nb": "ssl:192.0.2.1:6641"}}, "needs tls.enabled"),
        ({"remotes": {"sb": "tcp:a:1\n[x]"}}, "sb"),
        ({"namespaceSelector": {"a": "b,c"}}, "namespaceSelector"),
    ],
)
def test_a_bad_value_is_named(values, cause):
    done = helm("template", CHART, **values)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr


def test_it_picks_the_policys_version():
    def version(*flags):
        policy = rendered(*flags, **HOLD)["MutatingAdmissionPolicy"]
        return policy["apiVersion"].rpartition("/")[2]

    assert version("--kube-version", "1.35.2-eks-1") == "v1beta1"
    assert version("--kube-version", "1.36.0") == "v1"
    with Kubernetes(crds=False) as ungated:
        done = helm("install", "x", CHART, kubeconfig=ungated.kubeconfig, **HOLD)
    assert "--feature-gates=MutatingAdmissionPolicy=true" in done.stderr


def test_a_change_of_values_rolls_the_pods(kube):
    templates = []
    with installed(kube) as upgrade:
        for values in ({"mode": "own"}, {"mode": "assist"}, HOLD, HOLD):
            upgrade(**values)
            templates.append(str(kube.call("GET", DEPLOYMENT)["spec"]["template"]))
    assert len(set(templates)) == 3


def test_it_runs_with_tls_in_kube_ovns_namespace(
    kube, ovn_lab_factory, make_tls, cleanup, background, tmp_path
):
    """As on Cozystack."""
    lab = ovn_lab_factory(("a", "b"), tls=(tls := make_tls()))
    world = World(kube, lab, cleanup)
    cleanup.callback(world.clear)
    kube.call("POST", "/api/v1/namespaces", {"metadata": {"name": "cozy-kubeovn"}})
    files = {"cacert": tls.ca_cert, "cert": tls.certificate, "key": tls.private_key}
    data = {
        k: base64.b64encode(Path(f).read_bytes()).decode() for k, f in files.items()
    }
    secret = {"metadata": {"name": "kube-ovn-tls"}, "data": data}
    kube.call("POST", "/api/v1/namespaces/cozy-kubeovn/secrets", secret)
    values = {"tls": {"enabled": True}} | HOLD | MONITORED
    config = rendered("-n", "cozy-kubeovn", **values)["ConfigMap"]["data"]
    assert "ssl:ovn-sb.cozy-kubeovn.svc:6642" in config["controller.conf"]

    values["remotes"] = {
        "nb": lab.nb.leader().listen("ssl"),
        "sb": lab.sb.leader().listen("ssl"),
    }
    cleanup.enter_context(installed(kube, "-n", "cozy-kubeovn", **values))
    world.label(OPT_IN)
    await_hold_policy(kube)
    pod = ControllerPod(kube, tmp_path / "pod", "cozy-kubeovn")
    background(*pod.arguments, **pod.environment).wait_for_log("Holding the Lease")
    world.prepared(vm := world.vm())
    assert vm.net.add("b")
    assert "is ready" in world.told("Released")["note"]
    page = requests.get(f"http://127.0.0.1:{pod.port}/metrics").text
    rules = str(rendered(**values)["PrometheusRule"])
    assert [
        m for m in re.findall(r"ovn_migration_\w+", rules) if f"\n{m}" not in page
    ] == []


def test_a_namespace_selector(world, cleanup, background, tmp_path):
    values = {"mode": "assist", "namespaceSelector": {"tenant": "blue"}}
    cleanup.enter_context(
        installed(world.kube, **values, **the_labs_remotes(world.lab))
    )
    pod, vm = ControllerPod(world.kube, tmp_path / "pod"), world.vm()
    background(*pod.arguments, **pod.environment).wait_for_log("Watching SB")
    other, before = world.vm("other"), world.lab.generation
    Migration(other).launch("c")
    world.lab.request(other.net.ports, "a", "c")
    world.lab.simulated.claim({other.net.ports[0]: "id-c"})
    with world.no_write():
        (migration := Migration(vm)).launch("b")
    assert (world.events(), world.lab.generation) == ([], before)
    world.label({"tenant": "blue"})
    becomes(vm, "a,b+rarp")
    world.label({"tenant": "red"})
    time.sleep(0.5)
    finish(migration)
    stays(vm, "a,b+rarp")


def test_a_bad_selector_is_named(world, config):
    text = "[ovn_migration_kubevirt]\nnamespace_selector = a in b"
    flags = ["--kubeconfig", world.kube.kubeconfig, "--config-file", config(text)]
    done = run("kubevirt", *flags, *remotes(world.lab))
    assert (done.returncode, "'a in b' is no label selector" in done.stderr) == (
        2,
        True,
    )


def test_the_commands_of_the_manual_and_of_events(world, cleanup, background, tmp_path):
    """Each runs as written, but that there is no kubelet to exec through or wait for."""
    kube, vm = world.kube, world.vm("web-1")
    text = re.sub(r"\\\n *", "", (DOCS / "kubevirt.md").read_text())
    text = text.replace(" --wait", "")
    blocks = "".join(re.findall(r"```(?:sh|console)\n(.*?)```", text, re.S))
    commands = re.findall(r"^(?:\$ )?((?:helm|kubectl) .*)", blocks, re.M)
    commands = [
        c.replace("shop", world.namespace).replace("node-1", "a") for c in commands
    ]
    in_pod = [command for command in commands if " exec " in command]
    for command in (c for c in commands if c not in in_pod):
        program, *words = shlex.split(command, comments=True)
        done = subprocess.run(
            [programs.require(program), *words],
            env=os.environ
            | {"KUBECONFIG": kube.kubeconfig, "KUBECACHEDIR": str(tmp_path)},
            cwd=DOCS.parent,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, (command, done.stderr)
    with pytest.raises(LabError, match="404"):
        kube.call("GET", DEPLOYMENT)

    cleanup.enter_context(installed(kube, **the_labs_remotes(world.lab)))
    pod = ControllerPod(kube, tmp_path / "pod")
    with open(tmp_path / "pod/sitecustomize.py", "a") as file:
        file.write(f"import {reconciler.__name__} as r; r.STALLED_AFTER = 0.5")
    background(*pod.arguments, **pod.environment).wait_for_log("in mode observe")
    Migration(vm).launch("b")
    in_pod += re.findall(r"'(kubectl .*)'", world.told("Stalled")["note"])
    assert len(in_pod) == 3
    for command in in_pod:
        outer, _, inner = command.partition(" -- neutron-ovn-migration ")
        assert outer == "kubectl -n kube-system exec deploy/ovn-migration"
        done = run(*pod.outside(shlex.split(inner)), **pod.environment)
        assert (done.returncode, "pinned-elsewhere" in done.stdout) == (1, True), (
            done.stderr
        )


def test_the_right_to_release_allows_nothing_else(world, cleanup):
    cleanup.enter_context(installed(world.kube, **HOLD))
    (migration := Migration(vm := world.vm())).launch("b")
    release = {"ovn-migration/released": migration.uid}
    api = Api(account(world.kube), 5)

    def allowed(pod=migration.launcher, part="/status", status=None, **metadata):
        patch = {
            "metadata": {"annotations": release} | metadata,
            "status": status or {},
        }
        try:
            return bool(
                api.request("PATCH", f"{vm.pods}/{pod}{part}", patch, dryRun="All")
            )
        except MigrationError:
            return False

    wait_until(lambda: not allowed(vm.launcher), "the policy to apply")
    assert allowed()
    assert not allowed(part="")
    assert not allowed(migration.attach("b"))
    assert not allowed(status={"phase": "Failed"})
    assert not allowed(labels={"a": "b"})
    assert not allowed(finalizers=["example.com/x"])
    for other in (
        {"a": "b"},
        {"kubevirt.io/domain": None},
        {"ovn-migration/released": "x"},
    ):
        assert not allowed(annotations=release | other)
