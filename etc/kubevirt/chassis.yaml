# Made from the chart by tools/render-manifests. Change the image. Leave it out in mode observe.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ovn-migration-chassis
  namespace: "kube-system"
data:
  chassis.conf: |
    [ovn]
    ovn_nb_connection = tcp:ovn-nb.kube-system.svc:6641
    ovn_sb_connection = tcp:ovn-sb.kube-system.svc:6642

    [ovn_migration]
    metrics = 0.0.0.0:9477

    [ovn_migration_chassis]
    libvirt_hook = false

    [ovs]
    ovsdb_connection = unix:/run/openvswitch/db.sock
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ovn-migration-chassis
  namespace: "kube-system"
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
        checksum/config: "30ce3fe99e146f01d47afe854e9285dd4a5d4e46fa75a2aa04036894e7a4d614"
    spec:
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      nodeSelector:
        "kubernetes.io/os": "linux"
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          # Yours, built from the Containerfile.
          image: "neutron-ovn-migration:0.2.0"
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
            requests:
              cpu: 20m
              memory: 96Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # Only root keeps the capabilities of its container.
            runAsUser: 0
            # One is for connection tracking, and one for the sockets, which are not root's.
            capabilities: {drop: [ALL], add: [NET_ADMIN, DAC_OVERRIDE]}
          volumeMounts:
            - {name: config, mountPath: /etc/neutron-ovn-migration, readOnly: true}
            - {name: ovs, mountPath: /run/openvswitch, readOnly: true}
            - {name: ovn, mountPath: /run/ovn, readOnly: true}
            - {name: state, mountPath: /run/neutron-ovn-migration}
      volumes:
        - name: config
          configMap: {name: ovn-migration-chassis}
        - name: ovs
          hostPath: {path: "/run/openvswitch", type: Directory}
        - name: ovn
          hostPath: {path: "/run/ovn", type: Directory}
        - name: state
          emptyDir: {}
