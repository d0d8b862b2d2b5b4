---
features:
  - |
    The Neutron driver works from Neutron 24 on, and installing it upgrades none of
    Neutron's libraries. Before 28 it gives the checks after a migration, the timeline
    and diagnosis, and the chassis agent's libvirt hook gives the barrier.
  - |
    The timeline's ``ended`` line has the server, the source, and the report of the
    destination's chassis agent.
  - |
    ``check`` has two new findings, ``request-may-be-overlooked`` and
    ``bump-may-recompute``, for releases of OVN with those faults.
upgrade:
  - |
    The driver's election uses other locks. Until every Neutron server is upgraded, two
    engines may run, and Nova may get an event twice. ``status`` and ``check`` see only a
    driver of their own release, so upgrade them together with it.
  - |
    For a port with no TAP, the driver leaves ``network-vif-plugged`` to Neutron. Other
    notifiers get such a port's ``unverified`` at its claim, not at its request. A program
    that needs the earlier moment can read the timeline's ``requested`` line.
fixes:
  - |
    A busy Northbound database made the driver's workers take the engine from each other
    and fail open. So could an outage of under 12 s.
  - |
    The timeline said ``notified`` when Nova had been told nothing.
  - |
    An agent that tells Nova no longer bumps for a port whose TAP is not made beforehand,
    whatever ``ovs_create_tap`` says in its own files.
  - |
    ``subports-will-flap`` named the wrong releases of OVN as mended. The right ones are
    24.03.6, 24.09.3 and 25.03.
