---
features:
  - |
    ``drain HOST... --then PROGRAM`` disables and empties each host in turn,
    runs the program, and enables the host once it is fit again. It can be run
    again after an interruption. ``drain`` also has ``--keep-going``, ``--skip``
    and ``--disable``.
  - |
    ``check`` with no host and no port checks the whole fleet, with a row for
    each host. The chassis agent reports its host's health, which stands in for
    ``--ovs`` in most findings.
  - |
    ``drain`` and ``timeline`` show each server's gap, and its connections that
    were carried and lost. ``timeline`` has ``--since`` and ``--summary``. With
    ``[ovn_migration] metrics`` set, the Neutron driver serves its metrics.
  - |
    New findings name a dead switch, agent or nova-compute, a source that has
    died after the cut-over, a broken way out to a provider network, a small MTU,
    and a load balancer's member that is offline.
upgrade:
  - |
    ``timeline`` now prints a row for each server. Add ``--stages`` for the
    table of each port's stages. ``--json`` keeps ``migrations``.
  - |
    In ``drain``, a server that Nova refuses, finds no host for, or has a
    leftover binding for is now ``unmovable``, not ``failed``, and the others
    still move. The exit code is still 1. Its table has four more columns, so a
    script should read ``--json``.
  - |
    ``check``, ``explain`` and ``audit`` find more, and so can exit with 1 where
    they did not.
  - |
    If Neutron's files set ``[ovn_migration] metrics`` for an agent on the same
    machine, move that option to a file of the agent's own.
fixes:
  - |
    ``drain`` could exit with 0 while servers were on the host. It now outlasts
    a 429 or a 5xx, moves servers that arrive meanwhile, and gives Nova's own
    reason for a failure.
  - |
    A login can no longer hang or crash a command, a refused password is not
    sent again, and no error prints a token.
  - |
    The chassis agent no longer logs a flap at the end of a healthy migration.
