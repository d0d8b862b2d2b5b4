{{- if .Values.hold.enabled }}
{{- if eq .Values.mode "observe" }}
  {{- fail "hold.enabled needs mode assist or own: observe does not wait for flows" }}
{{- end }}
{{- $version := include "policyVersion" . | trim }}
{{- $amounts := dict "cpu" (toString .Values.hold.cpu) "memory" (toString .Values.hold.memory) | toJson }}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata: {name: ovn-migration-hold}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchLabels:
        {{- include "labels" (merge (dict "ovn-migration/hold" true) (.Values.namespaceSelector | default dict)) | indent 8 }}
    # An attachment pod has the migration's label too.
    objectSelector:
      matchLabels: {kubevirt.io: virt-launcher}
      matchExpressions: [{key: kubevirt.io/migrationJobUID, operator: Exists}]
  matchConditions:
    - name: has-compute
      expression: object.spec.containers.exists(c, c.name == "compute")
    - name: not-patched-yet
      expression: >-
        !object.spec.?initContainers.orValue([]).exists(c, c.name == "ovn-migration-hold") &&
        !object.spec.?volumes.orValue([]).exists(v, v.name == "ovn-migration-hold")
  # The container has the image of "compute", since a failed pull would hold for 15 minutes.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |-
          (has(object.spec.initContainers) ? [] : [JSONPatch{op: "add", path: "/spec/initContainers", value: []}]) +
          (has(object.spec.volumes) ? [] : [JSONPatch{op: "add", path: "/spec/volumes", value: []}]) +
          [
            JSONPatch{op: "add", path: "/spec/initContainers/-", value: Object.spec.initContainers{
              name: "ovn-migration-hold",
              image: object.spec.containers.filter(c, c.name == "compute")[0].image,
              imagePullPolicy: "IfNotPresent",
              command: [
                "/bin/sh", "-c", {{ regexReplaceAll "(?m)^ *#.*\n" (.Files.Get "files/hold.sh") "" | toJson }},
                "hold", "/var/run/ovn-migration", "{{ int .Values.hold.timeout }}"
              ],
              resources: Object.spec.initContainers.resources{requests: {{ $amounts }}, limits: {{ $amounts }}},
              securityContext: Object.spec.initContainers.securityContext{
                allowPrivilegeEscalation: false,
                capabilities: Object.spec.initContainers.securityContext.capabilities{drop: ["ALL"]},
                readOnlyRootFilesystem: true,
                runAsNonRoot: true,
                runAsUser: 107,
                seccompProfile: Object.spec.initContainers.securityContext.seccompProfile{type: "RuntimeDefault"}
              },
              volumeMounts: [Object.spec.initContainers.volumeMounts{
                name: "ovn-migration-hold", mountPath: "/var/run/ovn-migration", readOnly: true
              }]
            }},
            JSONPatch{op: "add", path: "/spec/volumes/-", value: Object.spec.volumes{
              name: "ovn-migration-hold",
              downwardAPI: Object.spec.volumes.downwardAPI{items: [
                {{- range $file, $field := dict "migration" "labels['kubevirt.io/migrationJobUID']" "released" "annotations['ovn-migration/released']" }}
                Object.spec.volumes.downwardAPI.items{
                  path: "{{ $file }}",
                  fieldRef: Object.spec.volumes.downwardAPI.items.fieldRef{fieldPath: "metadata.{{ $field }}"}
                },
                {{- end }}
              ]}
            }}
          ]
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata: {name: ovn-migration-hold}
spec: {policyName: ovn-migration-hold}
{{- end }}
{{- if include "mayHold" . }}
---
# The right to patch pods/status would also let the controller change labels and status.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: ovn-migration-release}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username == "system:serviceaccount:{{ include "namespace" . }}:ovn-migration"
  variables:
    - {name: labels, expression: "object.metadata.?labels.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
    - message: The controller may only release a target launcher, with its migration's UID.
      expression: >-
        variables.labels[?"kubevirt.io"].orValue("") == "virt-launcher" &&
        "kubevirt.io/migrationJobUID" in variables.labels &&
        variables.after[?"ovn-migration/released"] == variables.labels[?"kubevirt.io/migrationJobUID"]
    - message: The controller may change nothing but the annotation ovn-migration/released.
      expression: >-
        object.status == oldObject.status &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        variables.before.all(key, key in variables.after) &&
        variables.after.all(key,
          key == "ovn-migration/released" || variables.after[?key] == variables.before[?key])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: ovn-migration-release}
spec: {policyName: ovn-migration-release, validationActions: [Deny]}
{{- end }}
