"""The specs of KubeVirt's pods, and the statuses that a kubelet would give them."""

from neutron_ovn_migration.ovsdb.operations import Json

_GATE = "kubevirt.io/virtual-machine-unpaused"


def _container(pod: str) -> str:
    return "compute" if pod.startswith("virt-launcher-") else "hotplug-disk"


def spec(pod: str) -> Json:
    """A pod's spec. It passes the Pod Security profile `restricted`, as KubeVirt's do."""
    amounts = {"cpu": "100m", "memory": "256Mi"}
    container = {
        "name": _container(pod),
        "image": "virt-launcher:v1.9.0",
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    gates = [{"conditionType": _GATE}] if _container(pod) == "compute" else []
    return {
        "containers": [container],
        "restartPolicy": "Never",
        "readinessGates": gates,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 107,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def status(pod: str, phase: str, has_guest: bool) -> Json:
    """A pod's status in this phase. A launcher is Ready only with the guest in it."""
    running = phase == "Running"
    gated = _container(pod) == "compute"
    conditions = [
        {"type": "Ready", "status": str(running and (has_guest or not gated))}
    ]
    if gated and running and not has_guest:
        conditions[0]["reason"] = "ReadinessGatesNotReady"
    elif gated and running:
        conditions.append({"type": _GATE, "status": "True"})
    states: Json = {
        "Pending": {"waiting": {"reason": "PodInitializing"}},
        "Running": {"running": {}},
        "Succeeded": {"terminated": {"exitCode": 0}},
        "Failed": {"terminated": {"exitCode": 1}},
    }
    container = {"name": _container(pod), "ready": running, "state": states[phase]}
    return {"phase": phase, "conditions": conditions, "containerStatuses": [container]}
