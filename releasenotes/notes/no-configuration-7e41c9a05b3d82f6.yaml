---
features:
  - |
    ``chassis install`` writes the chassis agent's systemd unit and libvirt's
    hook, and starts the agent. ``chassis remove`` undoes that. The agent needs
    no file: it takes SB's address and the TLS files from the host's Open
    vSwitch database, and follows a change.
  - |
    The engine waits for the report of every destination that has a chassis
    agent. If that agent is silent for 5 s, the engine goes by ``nb_cfg``.
  - |
    With ``nova_metadata_url`` and ``metadata_proxy_shared_secret``, the chassis
    agent is a metadata proxy itself.
  - |
    The wheel has the units, the sample configuration and the alerts. The sdist
    has the tests and the manual.
upgrade:
  - |
    The options ``chassis_relay`` and ``verify_switch`` are gone, and so are the
    arguments of ``Settings`` with those names. Delete them; a file that still
    has them opens with a warning. Upgrade the chassis agents before the
    engines, since an engine takes an older agent that holds a report back for
    5 s to be dead. With ``enable_chassis_nb_cfg_update=false``, a port now goes
    ``unverified`` to a host with no live agent, where its wait used to time out.
    ``no-chassis-agent`` is therefore always a warning.
  - |
    ``announce_floating_ips`` is now ``announce_addresses``. The old name is
    still read. That option, ``libvirt_hook`` and ``heal_activation`` are on by
    default; set one to false to keep it off. The chassis agent always needs SB
    now, and write access to ``state_dir`` unless ``libvirt_hook`` is off.
  - |
    ``etc/neutron-ovn-migration-chassis.service`` is gone. A copy of it keeps
    working. To replace one in ``/etc/systemd/system``, delete it and run
    ``chassis install``, which passes ``/etc/neutron-ovn-migration/chassis.conf``
    on. Run that or ``chassis hook install`` after the upgrade in any case.
  - |
    The hook now holds a migration up to ``hook_timeout`` for a port that is
    pinned to another host, and ``hook_on_timeout = fail`` then aborts it. If
    your manager never requests both chassis, set ``manage_ports``, or remove
    the hook.
  - |
    ``chassis hook install`` refuses where SELinux may keep libvirt from running
    the hook. If your policy allows it, add ``--ignore-selinux``.
  - |
    The Neutron driver no longer deletes the keys that its first release left in
    NB. They do no harm. To remove one, run ``ovn-nbctl remove NB_Global .
    external_ids '"KEY"'`` for each key that starts with ``ovn-migration:``.
  - |
    A snapshot inside a Markdown fence, and a timeline whose spaces have become
    no-break spaces, are no longer read. Use the file as it was written.
fixes:
  - |
    The hook waits for a slow ovn-northd, outlasts a chassis that registers
    anew, answers a burst of calls in time, and finds a port behind a per-port
    bridge. It does not wait for a control socket that was never there.
  - |
    A frame of the plumbing, an old counter, a restart of the agent or a paused
    guest no longer misleads ``heal_activation`` and ``manage_ports``. The
    latter also makes up for a migration that began while the agent was down.
  - |
    A wrong address or a refused write makes a service unhealthy, and each new
    cause of a failure is logged.
  - |
    A comment after a value in one of our groups is no longer part of the value.
