---
features:
  - |
    ``promote_on_activation`` makes the Neutron driver move a port's main chassis
    as soon as the guest announces itself on the destination, and
    ``announce_floating_ips`` makes the chassis agent announce the port's
    distributed floating IPs at once. Both are off by default.
  - |
    Timeline lines have the destination's ``host``, and ``timeline`` shows it.
upgrade:
  - |
    Upgrade every Neutron server before you turn ``promote_on_activation`` on,
    and then set it on all of them.
fixes:
  - |
    In ``timeline``, ``notified`` is the time of Nova's event where there is one,
    and an evacuation that the driver saw has no row.
