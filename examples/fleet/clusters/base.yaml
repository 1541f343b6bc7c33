# What all clusters share. Each folder beside this file holds one cluster.
apiVersion: openstack-talos/v1
kind: Cluster
controlPlane: {count: 1, flavor: m1.medium}
workers:
  - {name: general, count: 1, flavor: m1.medium}
addons:
  - {name: readers, namespace: kube-system, kustomize: readers}
state:
  url: swift://clusters
  # Each administrator and the job that applies: age-keygen -y keys.txt
  ageRecipients: [age1replace-me]
