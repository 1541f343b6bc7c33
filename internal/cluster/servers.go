package cluster

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

// The weights of the signs that a Node runs on a server.
const (
	similarName = 1
	sameAddress = 2
	sameName    = 3
	sameUUID    = 10
)

// FindServer returns the server that a Node runs on, whatever its ProviderID claims, or nil if none can be told.
// The ProviderID only settles a tie.
func FindServer(node *corev1.Node, servers []infra.Server) *infra.Server {
	var best []*infra.Server
	most := similarName
	for i := range servers {
		switch score := likeness(node, &servers[i]); {
		case score > most:
			best, most = []*infra.Server{&servers[i]}, score
		case score == most:
			best = append(best, &servers[i])
		}
	}
	if len(best) == 1 {
		return best[0]
	}
	claimed, _ := kube.ParseProviderID(node.Spec.ProviderID)
	for _, server := range best {
		if server.ID == claimed.ServerID {
			return server
		}
	}
	return nil
}

// SurelyRunsOn reports whether the evidence for a server is so good that no other needs to be looked for.
func SurelyRunsOn(node *corev1.Node, server *infra.Server) bool {
	score := likeness(node, server)
	claimed, _ := kube.ParseProviderID(node.Spec.ProviderID)
	return score > sameName || score > similarName && claimed.ServerID == server.ID
}

// likeness weighs the evidence that a Node runs on the server. No single sign
// is enough to rule out another server: names repeat within a project, and so
// do addresses on different networks.
func likeness(node *corev1.Node, server *infra.Server) int {
	score := 0
	// libvirt shows the server's ID to the guest as its system UUID.
	if strings.EqualFold(node.Status.NodeInfo.SystemUUID, server.ID) {
		score += sameUUID
	}
	switch label := hostLabel(node.Name); {
	case server.Name == node.Name:
		score += sameName
	case label == hostLabel(server.Name), label == hostLabel(strings.ReplaceAll(server.Name, ".", "-")):
		score += similarName
	}
	if addresses, stated := OwnAddresses(node); slices.ContainsFunc(addresses, server.HasAddress) {
		score += sameAddress
		if stated {
			score += sameAddress
		}
	}
	return score
}

// hostLabel is the Node name that Nova and Talos make of a name.
func hostLabel(name string) string {
	label, _, _ := strings.Cut(strings.ToLower(name), ".")
	return strings.ReplaceAll(strings.ReplaceAll(label, "_", "-"), " ", "-")
}

// OwnAddresses returns the addresses of a Node, and whether the kubelet itself
// stated them. Those in the status may be the CCM's copy from the wrong server.
func OwnAddresses(node *corev1.Node) (addresses []string, stated bool) {
	if provided := node.Annotations[kube.ProvidedIPAnnotation]; provided != "" {
		return strings.Split(provided, ","), true
	}
	return kube.InternalIPs(*node), node.Spec.ProviderID == ""
}
