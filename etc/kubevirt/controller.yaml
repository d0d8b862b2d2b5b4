apiVersion: v1
kind: ConfigMap
metadata: {name: ovn-migration, namespace: kube-system}
data:
  controller.conf: |
    [ovn]
    # Kube-OVN's own services. With ENABLE_SSL, use ssl: and the files of its secret
    # kube-ovn-tls, as ovn_{nb,sb}_{private_key,certificate,ca_cert}.
    ovn_nb_connection = tcp:ovn-nb.kube-system.svc:6641
    ovn_sb_connection = tcp:ovn-sb.kube-system.svc:6642

    [ovn_migration]
    metrics = 0.0.0.0:9476

    [ovn_migration_kubevirt]
    # Read the Events for a while, and then change this to assist.
    mode = observe
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ovn-migration, namespace: kube-system}
spec:
  replicas: 2
  selector:
    matchLabels: {app: ovn-migration}
  template:
    metadata:
      labels: {app: ovn-migration}
    spec:
      serviceAccountName: ovn-migration
      # A drain is when it is needed, so keep the replicas apart.
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: ovn-migration}
      containers:
        - name: controller
          image: neutron-ovn-migration:0.1.0 # Yours, built from the Containerfile.
          args: [kubevirt, --config-file, /etc/neutron-ovn-migration/controller.conf]
          ports: [{name: metrics, containerPort: 9476}]
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 15
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          resources:
            requests: {cpu: 50m, memory: 192Mi}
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
