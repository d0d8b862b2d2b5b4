# observe writes nothing to OVN. Read the Events for a while, and then choose assist.
# own is for a Kube-OVN with --enable-live-migration-optimize=false.
mode: observe

# Kube-OVN's namespace, in which the controller runs too. If empty, it is the release's,
# or kube-system for a release in "default".
namespace: ""

# OVSDB remotes. If empty, they are Kube-OVN's services ovn-nb and ovn-sb.
remotes:
  nb: ""
  sb: ""

# For a Kube-OVN with ENABLE_SSL. The secret has the keys cacert, cert and key.
tls:
  enabled: false
  secret: kube-ovn-tls

# Only namespaces with all of these labels are looked after. If empty, all are.
namespaceSelector: {}

# Holds the migrations of namespaces with the label ovn-migration/hold=true until OVN is ready.
hold:
  enabled: false
  # The seconds after which a migration goes on anyway.
  timeout: 60
  # The init container's requests and limits, from 10m and 16Mi. A LimitRange may ask for more.
  cpu: 100m
  memory: 32Mi
  # The admission policy's version: v1 or v1beta1. If empty, it is the cluster's newest.
  apiVersion: ""

image:
  # Yours, built from etc/kubevirt/Containerfile.
  repository: neutron-ovn-migration
  # If empty, it is the chart's appVersion.
  tag: ""
  pullSecrets: []

replicas: 2
resources:
  requests: {cpu: 50m, memory: 192Mi}

# A drain is when the controller is needed, so these two keep it running through one.
priorityClassName: system-cluster-critical
disruptionBudget:
  enabled: true

# These two need the Prometheus Operator. Give the labels that your Prometheus selects.
serviceMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}

# More of the configuration file, by group, such as {ovn_migration: {peer_grace: 1}}.
# Where pods have IPv6 first, the probes need {ovn_migration: {metrics: "[::]:9476"}}.
config: {}
