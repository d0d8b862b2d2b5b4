---
features:
  - |
    ``port wait`` and ``port rollback`` take ``--to``, and their functions
    ``to=``. They then refuse a port that is migrating to another chassis. Give
    every step its ``--to`` in scripts.
  - |
    A list of remotes may hold ``cid:UUID``, which keeps to that cluster.
  - |
    The chassis agent, ``explain --ovs`` and ``chassis interfaces`` read
    ``system-id-override`` as ovn-controller does. For one that runs with ``-n``,
    set ``[ovn_migration_chassis] chassis_name``.
upgrade:
  - |
    The package now needs ``webencodings``.
  - |
    Private modules have moved, and their loggers' names with them. The logger
    ``neutron_ovn_migration.timeline`` and the common prefix are unchanged.
  - |
    The Neutron driver no longer takes ``ovsdb_connection_timeout`` and
    ``ovsdb_probe_interval`` from Neutron. It uses 10 s and 5 s.
security:
  - |
    ``--ovs ssl:...`` went out in clear text unless NB or SB used ``ssl:`` too.
    It now uses the TLS files in ``[ovn]``, and is refused without them.
fixes:
  - |
    A relay of SB that lags no longer frees a retry on an earlier attempt's
    acknowledgement. Nor does an event follow a rollback that came during a
    login to Keystone.
  - |
    A log that blocks or fails no longer stops the engine. A thread that keeps
    failing or is stuck makes the process unhealthy, and timeouts still fire.
  - |
    One server that draws an error no longer costs other servers their events.
    A port's events stay in order across destinations. What is queued at a stop
    is delivered, or logged as dropped. A huge answer is not read.
  - |
    A silent member no longer delays a start by minutes, and a cluster that was
    created anew is rejoined. A bump on which northd sleeps is repeated.
  - |
    A fault in a group of options that a command or the driver does not use is
    only a warning, and a value outside ASCII survives an ASCII locale.
