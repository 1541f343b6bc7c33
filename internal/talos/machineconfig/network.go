package machineconfig

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	document "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/nethelpers"

	"github.com/openstack-talos/openstack-talos/internal/catalog"
)

const (
	// firstLink is the port on the node subnet: the OpenStack image boots with net.ifnames=0.
	firstLink = "eth0"
	// extraLinkMetric is above the 1024 that Talos gives the routes of every link on OpenStack.
	extraLinkMetric = 2048
)

func (n node) holdsVIP() bool { return n.SharedVIP && n.pool.ControlPlane }

// withNetworkDocuments sets the hostname and the shared address in the layout of Talos 1.12 and later. It adds no link
// or DHCP document, since any would turn off the DHCP that Talos falls back on for a link that the cloud does not
// describe.
func (n node) withNetworkDocuments(documents []document.Document) []document.Document {
	for _, d := range documents {
		if name, ok := d.(*network.HostnameConfigV1Alpha1); ok {
			name.ConfigHostname, name.ConfigAuto = n.hostname, new(nethelpers.AutoHostnameKindOff)
		}
	}
	if n.holdsVIP() {
		vip := network.NewLayer2VIPConfigV1Alpha1(n.Endpoint.String())
		vip.LinkName = firstLink
		documents = append(documents, vip)
	}
	return documents
}

// setNetworkFields sets the hostname and the shared address in the layout of Talos 1.11.
//
//nolint:staticcheck // Talos 1.11 knows only the deprecated fields.
func (n node) setNetworkFields(m *v1alpha1.MachineConfig) {
	m.MachineFeatures.StableHostname = nil
	m.MachineNetwork = &v1alpha1.NetworkConfig{NetworkHostname: n.hostname}
	if n.holdsVIP() {
		// Naming a link turns its default DHCP off. The DHCP asked for here takes
		// Neutron's hostname, but the fixed one above outranks it.
		m.MachineNetwork.NetworkInterfaces = []*v1alpha1.Device{{
			DeviceInterface: firstLink,
			DeviceDHCP:      new(true),
			DeviceVIPConfig: &v1alpha1.DeviceVIPConfig{SharedIP: n.Endpoint.String()},
		}}
	}
}

// setRouteMetrics keeps the default route on the first link. With equal metrics
// it would go to whichever network answers DHCP first.
//
//nolint:staticcheck // Talos 1.11 to 1.14 all take these fields, and a user's DHCPv4Config outranks them.
func (n node) setRouteMetrics(m *v1alpha1.MachineConfig) {
	for i, name := range n.pool.Networks {
		if slices.Contains(n.StaticNetworks, name) {
			continue
		}
		m.MachineNetwork = cmp.Or(m.MachineNetwork, &v1alpha1.NetworkConfig{})
		m.MachineNetwork.NetworkInterfaces = append(m.MachineNetwork.NetworkInterfaces, &v1alpha1.Device{
			DeviceInterface:   "eth" + strconv.Itoa(i+1),
			DeviceDHCP:        new(true),
			DeviceDHCPOptions: &v1alpha1.DHCPOptions{DHCPRouteMetric: extraLinkMetric + uint32(i)},
		})
	}
}

//nolint:staticcheck // machine.env is the one form that Talos 1.11 to 1.14 all take.
func (n node) setProxy(m *v1alpha1.MachineConfig) {
	c := n.Cluster
	proxy := c.Talos.Proxy
	if proxy.HTTP == "" && proxy.HTTPS == "" {
		return
	}
	direct := []string{
		"localhost", "127.0.0.1", metadataAddress, n.Endpoint.String(), n.NodeSubnet.Masked().String(),
		c.Kubernetes.PodCIDR, c.Kubernetes.ServiceCIDR, ".svc", ".cluster.local",
	}
	for _, host := range append([]string{n.endpointHost()}, proxy.NoProxy...) {
		if host != "" && !slices.Contains(direct, host) {
			direct = append(direct, host)
		}
	}
	m.MachineEnv = v1alpha1.Env{"no_proxy": strings.Join(direct, ",")}
	if proxy.HTTP != "" {
		m.MachineEnv["http_proxy"] = proxy.HTTP
	}
	if proxy.HTTPS != "" {
		m.MachineEnv["https_proxy"] = proxy.HTTPS
	}
}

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
	for _, patch := range Patches(n.Cluster, n.pool) {
		for _, written := range patch.documents() {
			if written["kind"] == kind && catalog.MultiDocumentNetwork(n.TalosVersion) {
				return true
			}
			chosen = chosen && firstSet(written, fields...) == ""
		}
	}
	return chosen
}

// Host is what a pod on a control plane's own network can rely on.
type Host struct {
	// KubePrism says that Talos's API proxy listens on its usual port.
	KubePrism bool
	// Proxy holds the variables that name an HTTP proxy.
	Proxy map[string]string
}

// ControlPlaneHost returns the Host of a control plane. It builds the full config, so that the user's patches count
// too.
func ControlPlaneHost(in Input) (Host, error) {
	text, err := ForNode(in, in.Cluster.Pools()[0], "any")
	if err != nil {
		return Host{}, err
	}
	cfg, err := Load(text)
	if err != nil {
		return Host{}, err
	}
	host := Host{KubePrism: hasKubePrism(cfg), Proxy: environmentOf(cfg)}
	maps.DeleteFunc(host.Proxy, func(name, _ string) bool { return !strings.HasSuffix(strings.ToLower(name), "_proxy") })
	return host, nil
}

// hasKubePrism reports whether Talos's API proxy listens on its usual port.
func hasKubePrism(cfg config.Provider) bool {
	prism := cfg.Machine().Features().KubePrism()
	return prism.Enabled() && prism.Port() == constants.DefaultKubePrismPort
}
