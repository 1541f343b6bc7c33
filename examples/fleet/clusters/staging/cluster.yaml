apiVersion: openstack-talos/v1
kind: Cluster
extends: [../base.yaml]
name: staging
