---
features:
  - |
    The Helm chart ``etc/kubevirt/chart`` installs the KubeVirt controller, with
    TLS or without. With ``hold.enabled``, the migrations of namespaces that opt in
    wait until the target has their flows. ``namespace_selector`` confines the
    controller to some namespaces.
upgrade:
  - |
    The plain manifests give the mode as the container's ``--mode`` argument, which
    outranks the ConfigMap. Before you apply the new ``controller.yaml``, set your
    mode and your image there. To move to the chart, first delete the manifests' objects.
fixes:
  - |
    A healthy KubeVirt migration no longer gets a ``Stalled`` Event or the finding
    ``pod-not-ready`` while its launcher waits for the guest, nor ``volume-not-shared``
    for a TPM's claim. ``WouldWrite`` reports only a difference that lasts 5 s.
