"""A real API server, and stand-ins for KubeVirt and Kube-OVN."""
