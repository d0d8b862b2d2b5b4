{{- define "namespace" -}}
{{ .Values.namespace | default (eq .Release.Namespace "default" | ternary "kube-system" .Release.Namespace) }}
{{- end }}

{{/* Every object has one name, as a cluster has one controller and one Lease. */}}
{{- define "metadata" -}}
name: ovn-migration
namespace: {{ include "namespace" . | quote }}
{{- end }}

{{- define "labels" }}
{{- range $key, $value := . }}
{{ $key | quote }}: {{ $value | toString | quote }}
{{- end }}
{{- end }}

{{- define "controller.conf" -}}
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
{{- $engine := dict "metrics" "0.0.0.0:9476" }}
{{- $kubevirt := dict "lease_namespace" (include "namespace" .) }}
{{- if .Values.hold.enabled }}
  {{- /* So that a hold that runs out is reported, with who lagged. */}}
  {{- $_ := set $engine "ready_timeout" (int .Values.hold.timeout) }}
  {{- $_ := set $kubevirt "hold" true }}
{{- end }}
{{- with .Values.namespaceSelector }}
  {{- $terms := list }}
  {{- range $key, $value := . }}{{ $terms = append $terms (printf "%s=%v" $key $value) }}{{ end }}
  {{- $_ := set $kubevirt "namespace_selector" (join "," $terms) }}
{{- end }}
{{- $ours := dict "ovn" $ovn "ovn_migration" $engine "ovn_migration_kubevirt" $kubevirt }}
{{- range $group, $options := mergeOverwrite $ours (.Values.config | default dict) }}
[{{ $group }}]
{{- range $option, $value := $options }}
{{ $option }} = {{ $value }}
{{- end }}
{{ end }}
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
