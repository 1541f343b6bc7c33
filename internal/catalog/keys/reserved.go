package keys

import "slices"

// SetByKubernetes reports whether the kubelet or the cloud controller manager sets a label of a Node.
func SetByKubernetes(label string) bool {
	return slices.Contains([]string{
		"kubernetes.io/hostname", "kubernetes.io/arch", "kubernetes.io/os",
		"topology.kubernetes.io/zone", "topology.kubernetes.io/region", "node.kubernetes.io/instance-type",
	}, label)
}
