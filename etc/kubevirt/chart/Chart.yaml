apiVersion: v2
name: ovn-migration
description: Looks after KubeVirt's live migrations on Kube-OVN
type: application
version: 0.2.0
appVersion: "0.2.0"
