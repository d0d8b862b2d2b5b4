{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "metadata" . | nindent 2 }}
  labels: {app: ovn-migration}
spec:
  clusterIP: None
  # A replica that has lost a database is the one to scrape.
  publishNotReadyAddresses: true
  selector: {app: ovn-migration}
  ports: [{name: metrics, port: 9476, targetPort: metrics}]
{{- if ne .Values.mode "observe" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "chassis.metadata" . | nindent 2 }}
  labels: {app: ovn-migration}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: ovn-migration-chassis}
  ports: [{name: metrics, port: 9477, targetPort: metrics}]
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "metadata" . | nindent 2 }}
  labels:
    {{- include "labels" (merge (dict "app" "ovn-migration") (.Values.serviceMonitor.labels | default dict)) | indent 4 }}
spec:
  selector:
    matchLabels: {app: ovn-migration}
  endpoints: [{port: metrics}]
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "metadata" . | nindent 2 }}
  labels:
    {{- include "labels" (merge (dict "app" "ovn-migration") (.Values.alerts.labels | default dict)) | indent 4 }}
spec:
  groups:
    - name: ovn-migration
      rules:
        {{- if ne .Values.mode "observe" }}
        - alert: OvnMigrationNoLeader
          expr: absent(ovn_migration_kubevirt_leader == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No replica holds the Lease, so nothing releases a held migration or repairs a port.
        {{- end }}
        - alert: OvnMigrationDisconnected
          expr: max by (job, peer) (ovn_migration_connected) == 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: No pod of {{ "{{ $labels.job }}" }} is connected to {{ "{{ $labels.peer }}" }}.
        - alert: OvnMigrationStalled
          expr: >-
            sum by (reason) (increase(ovn_migration_kubevirt_events_total{
              reason=~"Stalled|HoldExpired|EgressElsewhere|BindingFlapping|CompetingWriter"}[10m])) > 0
          labels: {severity: warning}
          annotations:
            summary: A VM has a {{ "{{ $labels.reason }}" }} Event.
        # One repair is usual, since Kube-OVN does not look before it writes.
        - alert: OvnMigrationRepairsOften
          expr: sum(increase(ovn_migration_kubevirt_events_total{reason="Repaired"}[10m])) > 10
          labels: {severity: warning}
          annotations:
            summary: Something keeps overwriting the options of the VMs' ports.
{{- end }}
