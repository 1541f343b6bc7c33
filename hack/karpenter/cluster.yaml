# The suite demands that all nodes but its own are tainted, and that there is no NodePool or node class.
apiVersion: openstack-talos/v1
kind: Cluster
name: suite
network: {cidr: 10.10.0.0/22}
controlPlane: {count: 1, flavor: m1.large, schedulable: false}
workers:
  - {name: suite, count: 0, flavor: m1.medium}
# No spec uses a volume.
csi: {enabled: false}
repair: {enabled: true}
controller:
  image: registry.example.org/openstack-talos-controller:lab
  ownNodePools: true
  values:
    args: ["--feature-gates=StaticCapacity=true,CapacityBuffer=true"]
