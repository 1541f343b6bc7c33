package cni

import (
	"net/netip"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// joinRange is the default of Kube-OVN's chart for the network between nodes and pods.
const joinRange = "100.64.0.0/16"

// CheckRanges refuses a range of the CNI's own that the cluster uses for something else.
func CheckRanges(file *spec.Cluster, values map[string]any) error {
	if file.CNI.Name != spec.CNIKubeOVN {
		return nil
	}
	text, set, _ := unstructured.NestedString(values, "networking", "join", "cidr", "v4")
	if !set {
		text = joinRange
	}
	const next = "Set cni.values.networking.join.cidr.v4 to a free range, such as 172.31.0.0/16."
	join, err := netip.ParsePrefix(text)
	if err != nil {
		return problem.Usage("%s: %.50q is not a range", file.Locate("cni.values"), text).Next(next)
	}
	used := [][2]string{
		{"network.cidr", file.Network.CIDR}, {"kubernetes.podCIDR", file.Kubernetes.PodCIDR}, {"kubernetes.serviceCIDR", file.Kubernetes.ServiceCIDR},
	}
	if file.Talos.Tailscale != nil {
		used = append(used, [2]string{"Tailscale's range", "100.64.0.0/10"})
	}
	for _, other := range used {
		if prefix, _ := netip.ParsePrefix(other[1]); prefix.Overlaps(join) {
			return problem.Usage("%s: Kube-OVN's join network %s overlaps %s, which is %s", file.Locate("cni"), join, other[0], prefix).Next(next)
		}
	}
	return nil
}
