"""KubeVirt on Kube-OVN: the controller, and evidence for diagnosis."""
