{{- define "namespace" -}}
{{ .Values.namespace | default (eq .Release.Namespace "default" | ternary "kube-system" .Release.Namespace) }}
{{- end }}

{{/* The names are fixed, as a cluster has one controller and one Lease. */}}
{{- define "metadata" -}}
name: ovn-migration
namespace: {{ include "namespace" . | quote }}
{{- end }}

{{- define "chassis.metadata" -}}
name: ovn-migration-chassis
namespace: {{ include "namespace" . | quote }}
{{- end }}

{{- define "labels" }}
{{- range $key, $value := . }}
{{ $key | quote }}: {{ $value | toString | quote }}
{{- end }}
{{- end }}

{{/* The group [ovn], in JSON. */}}
{{- define "ovn" -}}
{{- $ovn := dict }}
{{- range $db, $port := dict "nb" 6641 "sb" 6642 }}
  {{- $scheme := $.Values.tls.enabled | ternary "ssl" "tcp" }}
  {{- $service := printf "%s:ovn-%s.%s.svc:%d" $scheme $db (include "namespace" $) $port }}
  {{- $remote := get $.Values.remotes $db | default $service }}
  {{- if and (contains "ssl:" $remote) (not $.Values.tls.enabled) }}
    {{- fail (printf "remotes.%s uses ssl:, which needs tls.enabled" $db) }}
  {{- end }}
  {{- $_ := set $ovn (printf "ovn_%s_connection" $db) $remote }}
  {{- if $.Values.tls.enabled }}
    {{- range $option, $key := dict "private_key" "key" "certificate" "cert" "ca_cert" "cacert" }}
      {{- $_ := set $ovn (printf "ovn_%s_%s" $db $option) (printf "/var/run/tls/%s" $key) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $ovn }}
{{- end }}

{{- define "ini" -}}
{{- range $group, $options := . }}
[{{ $group }}]
{{- range $option, $value := $options }}
{{ $option }} = {{ $value }}
{{- end }}
{{ end }}
{{- end }}

{{- define "controller.conf" -}}
{{- $engine := dict "metrics" "0.0.0.0:9476" }}
{{- $kubevirt := dict "lease_namespace" (include "namespace" .) }}
{{- if .Values.hold.enabled }}
  {{- /* So that a hold that runs out is reported, with who lagged. */}}
  {{- $_ := set $engine "ready_timeout" (int .Values.hold.timeout) }}
  {{- $_ := set $kubevirt "hold" true }}
{{- else if include "mayHold" . }}
  {{- $_ := set $kubevirt "hold" false }}
{{- end }}
{{- with .Values.namespaceSelector }}
  {{- $terms := list }}
  {{- range $key, $value := . }}{{ $terms = append $terms (printf "%s=%v" $key $value) }}{{ end }}
  {{- $_ := set $kubevirt "namespace_selector" (join "," $terms) }}
{{- end }}
{{- $ours := dict "ovn" (include "ovn" . | fromJson) "ovn_migration" $engine "ovn_migration_kubevirt" $kubevirt }}
{{- include "ini" (mergeOverwrite $ours (deepCopy (.Values.config | default dict))) }}
{{- end }}

{{- define "chassis.conf" -}}
{{- $ours := dict
  "ovn" (include "ovn" . | fromJson)
  "ovs" (dict "ovsdb_connection" "unix:/run/openvswitch/db.sock")
  "ovn_migration" (dict "metrics" "0.0.0.0:9477")
  "ovn_migration_chassis" (dict "libvirt_hook" false) }}
{{- $all := mergeOverwrite $ours (deepCopy (.Values.config | default dict)) }}
{{- /* A replica of the controller may have port 9476 of the same node. */}}
{{- $_ := set $all.ovn_migration "metrics" (regexReplaceAll "[0-9]+$" (toString $all.ovn_migration.metrics) "9477") }}
{{- include "ini" $all }}
{{- end }}

{{/* Not empty if launchers may be held. They still are just after the hold is turned off. */}}
{{- define "mayHold" -}}
{{- $installed := lookup "v1" "ConfigMap" (include "namespace" .) "ovn-migration" }}
{{- if or .Values.hold.enabled (contains "\nhold = true" (dig "data" "controller.conf" "" $installed)) }}true{{ end }}
{{- end }}

{{- define "image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{/* The part of a pod's spec that says where it runs, from these values. */}}
{{- define "placement" -}}
{{- if .hostNetwork }}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
{{- with .nodeSelector }}
nodeSelector:
  {{- include "labels" . | trim | nindent 2 }}
{{- end }}
{{- with .affinity }}
affinity:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "pullSecrets" -}}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "policyVersion" -}}
{{- $served := .Capabilities.APIVersions }}
{{- $kubernetes := .Capabilities.KubeVersion.Version }}
{{- if .Values.hold.apiVersion }}{{ .Values.hold.apiVersion }}
{{- else if $served.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}v1
{{- else if $served.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" }}v1beta1
{{- /* Only a live cluster lists its kinds. "helm template" must go by the version. */}}
{{- else if or ($served.Has "apps/v1/Deployment") (semverCompare "<1.34.0-0" $kubernetes) }}
  {{- fail "hold.enabled needs MutatingAdmissionPolicy: Kubernetes 1.36, or 1.34 with --feature-gates=MutatingAdmissionPolicy=true and --runtime-config=admissionregistration.k8s.io/v1beta1=true" }}
{{- else if semverCompare "<1.36.0-0" $kubernetes }}v1beta1
{{- else }}v1
{{- end }}
{{- end }}
