---
features:
  - |
    In the modes ``assist`` and ``own``, the Helm chart runs the chassis agent on every node.
    A KubeVirt guest then keeps its connections, and its addresses follow it. The values
    ``tolerations``, ``nodeSelector``, ``affinity`` and ``hostNetwork`` place the controller.
  - |
    The Events ``HoldExpired`` and ``EgressElsewhere`` report a hold that ran out, and an
    egress that Kube-OVN has left on another node.
upgrade:
  - |
    ``helm upgrade`` adds the DaemonSet ``ovn-migration-chassis``, which mounts two folders
    of each node and runs as root on its network, on port 9477. To run it with no capability,
    set ``chassis.hostNetwork=false``. With the plain manifests, apply ``chassis.yaml``.
  - |
    The controller, and ``port prepare`` for a port of Kube-OVN's, refuse the activation
    strategies ``garp`` and ``na``, which let the target pod answer in the guest's place.
    Set ``live_migration_activation_strategy`` to ``rarp``.
fixes:
  - |
    A launcher that is held is released in every mode, and whether or not the controller's
    ``hold`` is set, so turning the hold on or off no longer lets holds run out. A launcher
    that nothing holds is no longer annotated.
  - |
    ``chassis interfaces`` refuses a node that has no pod.
  - |
    A guest with masquerade binding no longer waits for ovn-northd once KubeVirt reports it
    on its target. ``explain PORT`` works in a pod that has no token.
