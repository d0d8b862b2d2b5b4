apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "metadata" . | nindent 2 }}
data:
  controller.conf: |
    {{- include "controller.conf" . | trim | nindent 4 | replace "\n    \n" "\n\n" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if .Values.hostNetwork }}
  # A new replica may need the port of an old one.
  strategy:
    rollingUpdate: {maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels: {app: ovn-migration}
  template:
    metadata:
      labels: {app: ovn-migration}
      annotations:
        # The file is read once, so a change must roll the pods.
        checksum/config: {{ include "controller.conf" . | sha256sum | quote }}
    spec:
      serviceAccountName: ovn-migration
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with (print (include "pullSecrets" .) (include "placement" .Values) | trim) }}
      {{- nindent 6 . }}
      {{- end }}
      # A drain is when it is needed, so keep the replicas apart.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: ovn-migration}
      containers:
        - name: controller
          # Yours, built from the Containerfile.
          image: {{ include "image" . }}
          args:
            - kubevirt
            - --config-file
            - /etc/neutron-ovn-migration/controller.conf
            - --mode
            - {{ .Values.mode }}
          ports: [{name: metrics, containerPort: 9476}]
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 15
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/neutron-ovn-migration, readOnly: true}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /var/run/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: ovn-migration}
        {{- if .Values.tls.enabled }}
        - name: tls
          secret: {secretName: {{ quote .Values.tls.secret }}}
        {{- end }}
{{- if .Values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # A replica that cannot reach OVN must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: ovn-migration}
{{- end }}
