package catalog

import (
	"cmp"
	"fmt"
	"strings"
)

// Images are the container images that a Talos release picks by itself.
type Images struct {
	// Release is the Talos release that these are exact for: the one that was
	// asked about or, if that is not known, the nearest.
	Release                                        string
	Etcd, CoreDNS, Flannel, Pause, NetworkPolicies string
}

// SystemImages returns the images of a Talos release.
func SystemImages(talos string) Images {
	// Each row holds for the patch releases from first to last.
	rows := []struct {
		minor, first, last                  int
		etcd, dns, flannel, pause, policies string
	}{
		{11, 0, 0, "v3.6.4", "v1.12.2", "v0.27.2", "3.10", ""},
		{11, 1, 2, "v3.6.4", "v1.12.3", "v0.27.2", "3.10", ""},
		{11, 3, 6, "v3.6.5", "v1.12.4", "v0.27.4", "3.10", ""},
		{12, 0, 4, "v3.6.7", "v1.13.2", "v0.27.4", "3.10", ""},
		{12, 5, 6, "v3.6.8", "v1.13.2", "v0.27.4", "3.10", ""},
		{12, 7, 7, "v3.6.9", "v1.13.2", "v0.27.4", "3.10", ""},
		{12, 8, 8, "v3.6.11", "v1.14.3", "v0.27.4", "3.10.1", ""},
		{12, 9, 11, "v3.6.11", "v1.14.2", "v0.27.4", "3.10.1", ""},
		{13, 0, 0, "v3.6.9", "v1.14.2", "v0.28.4", "3.10.1", "v1.0.0"},
		{13, 1, 3, "v3.6.11", "v1.14.2", "v0.28.4", "3.10.1", "v1.0.0"},
		{13, 4, 6, "v3.6.12", "v1.14.2", "v0.28.5", "3.10.1", "v1.0.0"},
		{13, 7, 7, "v3.6.12", "v1.14.4", "0.28.7", "3.10.1", "v1.1.0"},
		{13, 8, 9, "v3.6.12", "v1.14.6", "0.28.8", "3.10.1", "v1.1.0"},
		{13, 10, 10, "v3.6.14", "v1.14.7", "0.28.8", "3.10.1", "v1.1.0"},
		// The pause tag is that of v1.14.0-rc.1: machinery does not hold it.
		{14, 1, 1, "3.7.1", "v1.14.7", "0.28.9", "3.10.2", "v1.1.1"},
	}
	var minor, patch int
	_, _ = fmt.Sscanf(strings.TrimPrefix(cmp.Or(talos, DefaultTalos), "v"), "1.%d.%d", &minor, &patch)
	row := rows[0]
	for _, next := range rows {
		if next.minor <= minor && (next.minor > row.minor || next.minor < minor || next.first <= patch) {
			row = next
		}
	}
	images := Images{
		Release: fmt.Sprintf("v1.%d.%d", row.minor, min(max(patch, row.first), row.last)),
		Etcd:    "registry.k8s.io/etcd:" + row.etcd,
		CoreDNS: "registry.k8s.io/coredns/coredns:" + row.dns,
		Flannel: "ghcr.io/siderolabs/flannel:" + row.flannel,
		Pause:   "registry.k8s.io/pause:" + row.pause,
	}
	if row.minor == 11 {
		images.Etcd = "gcr.io/etcd-development/etcd:" + row.etcd
	}
	if row.policies != "" {
		images.NetworkPolicies = "registry.k8s.io/networking/kube-network-policies:" + row.policies
	}
	return images
}
