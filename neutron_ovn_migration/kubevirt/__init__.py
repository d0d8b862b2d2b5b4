"""KubeVirt on Kube-OVN: the controller, and a node's orphaned interfaces."""
