---
features:
  - |
    ``neutron-ovn-migration kubevirt`` runs beside Kube-OVN. It prepares a VM's
    ports from ``Pending`` on, which ends the deadlock of VMs with hotplug
    volumes, and repairs options that were lost. ``explain --vm``, ``check``,
    ``audit`` and ``snapshot`` read KubeVirt's objects.
