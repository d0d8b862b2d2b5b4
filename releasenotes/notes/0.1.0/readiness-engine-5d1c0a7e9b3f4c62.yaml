---
features:
  - |
    The ``agent`` command and the embeddable ``Engine`` announce a migrating
    port once its destination has installed the port's flows, through the
    ``log``, ``webhook`` and ``nova`` notifiers or a plug-in.
  - |
    ``port prepare``, ``wait``, ``finish`` and ``rollback`` carry out a whole
    migration for any manager, as commands and as functions.
  - |
    ``demo`` shows the barrier's effect in a private OVN. The same lab is
    available as pytest fixtures.
