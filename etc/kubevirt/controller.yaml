# Made from the chart by tools/render-manifests. Change the image, and later the --mode.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ovn-migration
  namespace: "kube-system"
spec:
  maxUnavailable: 1
  # A replica that cannot reach OVN must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: ovn-migration}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: ovn-migration
  namespace: "kube-system"
data:
  controller.conf: |
    [ovn]
    ovn_nb_connection = tcp:ovn-nb.kube-system.svc:6641
    ovn_sb_connection = tcp:ovn-sb.kube-system.svc:6642

    [ovn_migration]
    metrics = 0.0.0.0:9476

    [ovn_migration_kubevirt]
    lease_namespace = kube-system
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ovn-migration
  namespace: "kube-system"
spec:
  replicas: 2
  selector:
    matchLabels: {app: ovn-migration}
  template:
    metadata:
      labels: {app: ovn-migration}
      annotations:
        # The file is read once, so a change must roll the pods.
        checksum/config: "b1148f6d9e9d2e2c0a667d3d2a7de462c116a1900f6019aedc4a21481403cb62"
    spec:
      serviceAccountName: ovn-migration
      priorityClassName: "system-cluster-critical"
      tolerations:
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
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
          image: "neutron-ovn-migration:0.2.0"
          args:
            - kubevirt
            - --config-file
            - /etc/neutron-ovn-migration/controller.conf
            - --mode
            - observe
          ports: [{name: metrics, containerPort: 9476}]
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 15
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          resources:
            requests:
              cpu: 50m
              memory: 192Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/neutron-ovn-migration, readOnly: true}
      volumes:
        - name: config
          configMap: {name: ovn-migration}

