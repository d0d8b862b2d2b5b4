"""Gathers evidence from OVN, its managers and a hypervisor."""
