# Made from the chart by tools/render-manifests. It suits every mode.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: ovn-migration
  namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ovn-migration}
rules:
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances, virtualmachineinstancemigrations]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ovn-migration}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ovn-migration}
subjects:
  - kind: ServiceAccount
    name: ovn-migration
    namespace: "kube-system"
---
# Mode observe does not need the rest.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ovn-migration
  namespace: "kube-system"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ovn-migration]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ovn-migration
  namespace: "kube-system"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ovn-migration}
subjects:
  - kind: ServiceAccount
    name: ovn-migration
    namespace: "kube-system"
