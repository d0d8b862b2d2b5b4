---
features:
  - |
    Neutron's API workers elect one of themselves to run the engine, with OVSDB
    locks. A migration then writes only its bump, and its cost in SB does not
    grow with the number of workers.
  - |
    While no engine works, Neutron behaves as without the driver. Alert on the
    ERROR ``ovn-migration has no working engine``.
  - |
    The driver attaches to a Neutron newer than 29 if its internals are as
    expected. Its start-up line says whether there is a barrier.
upgrade:
  - |
    Old and new Neutron servers can run side by side, and events may repeat
    meanwhile. The driver deletes the old ones' keys in ``NB_Global`` once they
    are two minutes old.
  - |
    The driver, and the agent with the ``nova`` notifier, repeat a bump after
    Neutron's ``agent_down_time`` instead of 15 s. An acknowledgement that is
    lost in a restart of the switch now delays a migration by that long.
  - |
    Remove ``enable_chassis_nb_cfg_update=false`` from an OVN that Neutron
    manages, since Neutron then calls every chassis dead. ``check`` warns of it.
fixes:
  - |
    Repeated bumps no longer make Neutron call a slow destination dead.
  - |
    The driver leaves alone the ports that other mechanism drivers have bound.
  - |
    A held port that is never claimed gets ``on_timeout``. With
    ``on_timeout = log``, a late acknowledgement still reaches Nova.
  - |
    With ``ovs_create_tap`` off, Nova gets one event for a migrating port. A slow
    Neutron is asked only once to bring a port up.
  - |
    Logs come out under OpenStack-Helm's logging configuration, and
    ``[nova] auth_section`` works.
