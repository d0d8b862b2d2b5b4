---
features:
  - |
    The chassis agent serves an arriving port's distributed floating IPs until
    OVN does, so no connection through them is reset. It announces every address
    behind the port, claims its virtual ports, and mends an arrival that OVN has
    left undone. ``serve_floating_ips``, ``announce_addresses`` and
    ``finish_arrivals`` are on by default.
  - |
    The new findings are ``arrival-unfinished``, ``virtual-port-unbound``,
    ``virtual-port-contested`` and ``stale-mac-table``.
upgrade:
  - |
    ``promote_on_activation`` is gone, since the chassis agent does its work and
    moves no pin early. If it is on, upgrade the chassis agents first. Then turn
    it off on every Neutron server while nothing migrates, and only then upgrade
    the driver. A file that still has the option opens with a warning.
  - |
    In the commands' JSON, ``driver`` has no ``promotes``. Stop reading it. The
    key ``ovn-migration:promotes`` stays in ``SB_Global.external_ids``, and does
    no harm.
  - |
    ``floating-ip-silent`` is now a warning, and comes only for a destination
    whose agent does not serve floating IPs.
fixes:
  - |
    The Neutron driver keeps a virtual port whose parent migrates from stalling
    Neutron's event thread.
  - |
    ``port-down`` no longer advises a hard reboot for a host that has only
    missed the finish.
