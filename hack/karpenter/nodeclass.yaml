apiVersion: karpenter.openstack-talos/v1
kind: OpenStackNodeClass
metadata:
  name: default
spec:
  pool: suite
  flavors: [m1.small, m1.medium, m1.large, m1.xlarge]
