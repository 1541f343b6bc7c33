apiVersion: openstack-talos/v1
kind: Cluster
name: scaling
controlPlane: {count: 1, flavor: m1.medium}
kubernetes: {kubeletCertificates: true}
workers:
  - name: general
    count: 1
    flavor: m1.large
    autoscale: {max: 20, flavors: [m1.large, m1.xlarge], idleAfter: 10m}
repair: {enabled: true, after: 2m, maxUnhealthy: 50}
backup:
  schedule: 17 * * * *
  to: s3://backups/prod
  keep: {last: 1, hourly: 2, daily: 3, weekly: 4, monthly: 5}
  s3: {endpoint: "https://s3.example.org", region: one, accessKeyID: id, secretAccessKey: CANARY-s3-key}
controller:
  image: registry.example.org/openstack-talos-controller:v1
  ownNodePools: true
  credentialCloud: service
  values: {replicas: 2}
state:
  url: s3://clusters
  ageRecipients: [age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p]
  s3: {endpoint: "https://s3.example.org", region: one, accessKeyID: state, secretAccessKey: CANARY-state-key}
