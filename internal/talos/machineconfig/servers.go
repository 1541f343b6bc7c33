package machineconfig

import (
	"cmp"
	"net/netip"

	document "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"

	"github.com/openstack-talos/openstack-talos/internal/catalog"
)

// setServers sets the file's DNS and NTP servers, in m or in the documents that it returns.
//
//nolint:staticcheck // Talos 1.11 knows only the deprecated fields, and later ones still take them.
func (n node) setServers(m *v1alpha1.MachineConfig) (documents []document.Document) {
	switch servers := n.Cluster.Network.Nameservers; {
	case len(servers) == 0:
	case n.asDocument(network.ResolverKind, "machine.network.nameservers", "machine.network.searchDomains", "machine.network.disableSearchDomain"):
		resolver := network.NewResolverConfigV1Alpha1()
		for _, server := range servers {
			// An address that was never validated stays zero, which Talos's validation refuses.
			address, _ := netip.ParseAddr(server)
			resolver.ResolverNameservers = append(resolver.ResolverNameservers, network.NameserverConfig{Address: network.Addr{Addr: address}})
		}
		documents = append(documents, resolver)
	default:
		m.MachineNetwork = cmp.Or(m.MachineNetwork, &v1alpha1.NetworkConfig{})
		m.MachineNetwork.NameServers = servers
	}
	switch servers := n.Cluster.Talos.NTPServers; {
	case len(servers) == 0:
	case n.asDocument(network.TimeSyncKind, "machine.time"):
		clock := network.NewTimeSyncConfigV1Alpha1()
		clock.TimeNTP = &network.NTPConfig{Servers: servers}
		documents = append(documents, clock)
	default:
		m.MachineTime = &v1alpha1.TimeConfig{TimeServers: servers}
	}
	return documents
}

// asDocument reports whether a setting goes into a document of that kind, rather than the fields that it replaces.
// Talos refuses a config with both, so ours take the form that the patches use, and are merged with them.
func (n node) asDocument(kind string, fields ...string) bool {
	chosen := catalog.MultiDocumentNetwork(n.Contract)
	for _, patch := range n.patches() {
		for _, written := range patch.documents() {
			if written["kind"] == kind && catalog.MultiDocumentNetwork(n.TalosVersion) {
				return true
			}
			chosen = chosen && firstSet(written, fields...) == ""
		}
	}
	return chosen
}
