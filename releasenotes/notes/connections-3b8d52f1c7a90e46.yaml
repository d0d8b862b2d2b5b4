---
features:
  - |
    The chassis agent carries a migrating port's TCP and UDP connections to its
    destination, through OVN's own tunnel, on the kernel's datapath and in
    userspace. ``carry_connections`` is on by default. The engine, ``port wait``
    and the libvirt hook wait up to 3 s for the first copy.
  - |
    ``demo`` first shows which connections survive a migration, without the
    agent and with it. Its JSON has them under ``connections``.
upgrade:
  - |
    ``connections-stay`` is now a warning. ``check`` and ``explain`` give it only
    where a host lacks an agent that carries connections, and also for a switch
    with a load balancer. Install the agent on each hypervisor to end it.
