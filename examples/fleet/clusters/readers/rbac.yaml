# What plan and status read with a kubeconfig of the group readers. It holds no Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: openstack-talos-reader}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, persistentvolumes, pods, events], verbs: [get, list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [status], verbs: [get]}
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [get, list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
  - {apiGroups: [karpenter.sh, karpenter.openstack-talos], resources: ["*"], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: openstack-talos-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: openstack-talos-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: readers}
