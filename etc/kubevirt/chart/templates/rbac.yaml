apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "metadata" . | nindent 2 }}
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
  {{- if .Values.namespaceSelector }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  {{- end }}
  {{- if include "mayHold" . }}
  # A ValidatingAdmissionPolicy confines this to one annotation.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ovn-migration}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ovn-migration}
subjects:
  - kind: ServiceAccount
    {{- include "metadata" . | nindent 4 }}
{{- if ne .Values.mode "observe" }}
---
# Mode observe does not need the rest.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "metadata" . | nindent 2 }}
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
  {{- include "metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ovn-migration}
subjects:
  - kind: ServiceAccount
    {{- include "metadata" . | nindent 4 }}
{{- end }}
