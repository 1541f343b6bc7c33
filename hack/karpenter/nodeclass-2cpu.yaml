# The specs of CapacityBuffer count on nodes with two CPUs, and arrange that only for the suite's own provider.
apiVersion: karpenter.openstack-talos/v1
kind: OpenStackNodeClass
metadata:
  name: default
spec:
  pool: suite
  flavors: [m1.medium]
