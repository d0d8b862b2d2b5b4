{{- if ne .Values.mode "observe" }}
{{- /* Not in values.yaml, which "helm upgrade --reuse-values" does not read. */}}
{{- $chassis := dict
  "hostNetwork" true
  "runAsUser" 65534
  "ovsRunDir" "/run/openvswitch"
  "ovnRunDir" "/run/ovn"
  "nodeSelector" (dict "kubernetes.io/os" "linux")
  "tolerations" (list (dict "operator" "Exists"))
  "resources" (dict "requests" (dict "cpu" "20m" "memory" "96Mi")) }}
{{- range $key, $value := .Values.chassis }}{{ $_ := set $chassis $key $value }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "chassis.metadata" . | nindent 2 }}
data:
  chassis.conf: |
    {{- include "chassis.conf" . | trim | nindent 4 | replace "\n    \n" "\n\n" }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "chassis.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {app: ovn-migration-chassis}
  # So that one node that is down does not stop a rollout.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app: ovn-migration-chassis}
      annotations:
        checksum/config: {{ include "chassis.conf" . | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      {{- if .Values.priorityClassName }}
      priorityClassName: system-node-critical
      {{- end }}
      {{- with (print (include "pullSecrets" .) (include "placement" $chassis) | trim) }}
      {{- nindent 6 . }}
      {{- end }}
      containers:
        - name: agent
          # Yours, built from the Containerfile.
          image: {{ include "image" . }}
          args: [chassis, agent, --config-file, /etc/neutron-ovn-migration/chassis.conf]
          ports: [{name: metrics, containerPort: 9477}]
          # It is unhealthy until Kube-OVN's daemons have come up on the node.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          resources:
            {{- toYaml $chassis.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            {{- if $chassis.hostNetwork }}
            # Only root keeps the capabilities of its container.
            runAsUser: 0
            # One is for connection tracking, and one for the sockets, which are not root's.
            capabilities: {drop: [ALL], add: [NET_ADMIN, DAC_OVERRIDE]}
            {{- else }}
            runAsUser: {{ int $chassis.runAsUser }}
            capabilities: {drop: [ALL]}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/neutron-ovn-migration, readOnly: true}
            - {name: ovs, mountPath: /run/openvswitch, readOnly: true}
            - {name: ovn, mountPath: /run/ovn, readOnly: true}
            - {name: state, mountPath: /run/neutron-ovn-migration}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /var/run/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: ovn-migration-chassis}
        - name: ovs
          hostPath: {path: {{ quote $chassis.ovsRunDir }}, type: Directory}
        - name: ovn
          hostPath: {path: {{ quote $chassis.ovnRunDir }}, type: Directory}
        - name: state
          emptyDir: {}
        {{- if .Values.tls.enabled }}
        - name: tls
          secret: {secretName: {{ quote .Values.tls.secret }}}
        {{- end }}
{{- end }}
