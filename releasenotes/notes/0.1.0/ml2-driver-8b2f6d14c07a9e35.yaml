---
features:
  - |
    With ``mechanism_drivers = ovn,ovn-migration`` on Neutron 28 or 29, a live
    migration's ``network-vif-plugged`` comes from the readiness engine.
  - |
    ``bindings clean`` removes the inactive port bindings of failed migrations,
    and keeps those of any migration in progress.
