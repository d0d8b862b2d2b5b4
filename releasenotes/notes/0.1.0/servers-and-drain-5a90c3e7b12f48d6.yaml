---
features:
  - |
    ``drain HOST`` checks, live-migrates and verifies a host's servers through
    Nova. ``release SERVER`` ends a wait that hangs.
  - |
    The commands take a server's name or ID, show hosts by name, and log in
    with ``--os-cloud`` or an openrc. That needs the ``openstack`` extra.
  - |
    ``explain`` names a lost event, and examines a port at rest, its host's
    settings, tunnels and log, and the other rows that take its traffic.
    ``audit`` does so for all ports, and with ``--ovs`` finds leftover
    interfaces. ``not-claimed`` says when the release of OVN is one that can
    overlook a request.
  - |
    A lab's chassis has ``ovs_remote`` and ``controller_log``, and its guests
    have ``address`` and ``ping``.
upgrade:
  - |
    ``explain``, ``status`` and ``audit`` find more, and so can exit with 1
    where they did not. With an openrc in the shell they now ask Neutron and
    Nova, and ``audit --repair`` acts on what those say.
  - |
    ``ovn_migration_timeouts_total`` has a new label, ``host``. The ``log``
    notifier's lines end with ``host=``.
  - |
    When the Neutron driver's engine starts, it writes two keys to
    ``SB_Global.external_ids``. They do no harm once the driver is removed.
fixes:
  - |
    ``check`` and ``status`` no longer download every port, and ``audit`` reads
    in pieces from a follower. A long ``--observe`` or a slow Neutron no longer
    loses a TCP connection to OVN.
  - |
    ``audit --repair``, ``bindings clean`` and ``chassis interfaces`` name the
    writes that they had made when an error or a signal stopped them.
  - |
    ``timeline`` skips a line that is nested too deeply, or too long.
