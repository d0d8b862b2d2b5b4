---
features:
  - |
    ``chassis agent`` relays acknowledgements where OVN's own are off
    (``chassis_relay``), checks the switch itself (``verify_switch``), can
    provision metadata early, and reports flaps of ``ovn-installed``.
    ``chassis interfaces`` finds Kube-OVN's orphaned interfaces.
  - |
    The engine waits up to ``peer_grace`` for a port's source and for the chassis
    on its network, and names those that lag.
  - |
    ``demo --qemu`` migrates a real guest.
