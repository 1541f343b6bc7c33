# Monitoring, and daily copies of the volumes' files in an S3 bucket, such as Swift's or Ceph's.
# Make the Secret backup-store in the namespace velero yourself, with the bucket's credentials under the key cloud.
apiVersion: openstack-talos/v1
kind: Cluster
name: demo
controlPlane: {flavor: m1.medium}
workers:
  - {name: general, count: 3, flavor: m1.large}
network:
  rules: [{ports: 9100, from: [nodes]}]   # the node exporter listens on the host's network
addons:
  - name: monitoring
    repository: https://prometheus-community.github.io/helm-charts
    chart: kube-prometheus-stack
    version: 88.5.3
    podSecurity: privileged   # the node exporter reads the host
    values:
      # Talos has these listen on localhost only, and runs etcd outside Kubernetes.
      kubeControllerManager: {enabled: false}
      kubeScheduler: {enabled: false}
      kubeProxy: {enabled: false}
      kubeEtcd: {enabled: false}
      prometheus:
        prometheusSpec:
          storageSpec:
            volumeClaimTemplate:
              spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 50Gi}}}
  - name: velero
    repository: https://vmware-tanzu.github.io/helm-charts
    chart: velero
    version: 12.1.0
    podSecurity: privileged   # the node agent reads the pods' volumes
    values:
      deployNodeAgent: true
      snapshotsEnabled: false
      credentials: {existingSecret: backup-store}
      initContainers:
        - name: aws
          image: velero/velero-plugin-for-aws:v1.13.1
          volumeMounts: [{name: plugins, mountPath: /target}]
      configuration:
        defaultVolumesToFsBackup: true
        backupStorageLocation:
          - name: default
            provider: aws
            bucket: demo-backups
            config: {region: RegionOne, s3Url: "https://s3.example.com", s3ForcePathStyle: "true"}
      schedules:
        daily: {schedule: "0 3 * * *"}
