package machineconfig

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	document "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/nethelpers"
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
	for _, host := range proxy.NoProxy {
		if !slices.Contains(direct, host) {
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
