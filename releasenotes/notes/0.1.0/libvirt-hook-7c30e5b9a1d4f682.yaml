---
features:
  - |
    ``chassis hook install`` writes a libvirt hook that holds an incoming
    migration until its ports' flows are in the switch. It works with plain
    libvirt and with any OpenStack whose Neutron requests both chassis. The
    chassis agent answers it when ``libvirt_hook`` is on.
  - |
    With ``manage_ports``, a plain ``virsh migrate --live`` prepares, finishes
    and rolls back its ports.
  - |
    With ``heal_activation``, the chassis agent announces a guest whose own RARPs
    were missed.
