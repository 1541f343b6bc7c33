apiVersion: openstack-talos/v1
kind: Cluster
extends: [../base.yaml]
name: prod
deletionProtection: true
workers:
  - {name: general, count: 2}
