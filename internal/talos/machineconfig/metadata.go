package machineconfig

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config"
	document "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
)

const (
	metadataAddress = "169.254.169.254"
	metadataRange   = metadataAddress + "/32"
	// MetadataLink is a dummy link, which drops all that is sent to it.
	MetadataLink = "no-metadata"
)

// blockMetadata keeps pods from the metadata service, which hands out the node's user data.
// A blackhole route would do the same, but a node that rolled back to Talos 1.12 could not load it.
//
//nolint:staticcheck // Talos 1.11 to 1.14 all take these fields, and a link document would turn the default DHCP off.
func (n node) blockMetadata(m *v1alpha1.MachineConfig) {
	if n.Cluster.Talos.AllowMetadataService {
		return
	}
	m.MachineNetwork = cmp.Or(m.MachineNetwork, &v1alpha1.NetworkConfig{})
	m.MachineNetwork.NetworkInterfaces = append(m.MachineNetwork.NetworkInterfaces, metadataDevice())
}

func metadataDevice() *v1alpha1.Device {
	return &v1alpha1.Device{
		DeviceInterface: MetadataLink,
		DeviceDummy:     new(true),
		// DHCP gives a route to the same address, and the lower metric wins.
		DeviceRoutes: []*v1alpha1.Route{{RouteNetwork: metadataRange, RouteMetric: 1}},
	}
}

// moveMetadataBlockLast moves the dummy link to the end, so that the links of patches keep the indexes by which a plan
// names them.
//
//nolint:staticcheck // as blockMetadata
func moveMetadataBlockLast(main *v1alpha1.Config) {
	links := networkOf(main).NetworkInterfaces
	if i := slices.IndexFunc(links, func(link *v1alpha1.Device) bool { return link.DeviceInterface == MetadataLink }); i >= 0 {
		networkOf(main).NetworkInterfaces = slices.Concat(links[:i], links[i+1:], links[i:i+1])
	}
}

// WithoutMetadataBlock returns a copy without the block as it is generated, or as the
// blackhole route that earlier releases gave to control planes. One that was edited stays.
//
//nolint:staticcheck // as blockMetadata
func WithoutMetadataBlock(cfg config.Provider) (config.Provider, error) {
	cfg = cfg.Clone()
	if main := cfg.RawV1Alpha1(); main != nil && main.MachineConfig != nil {
		links := &networkOf(main).NetworkInterfaces
		*links = slices.DeleteFunc(*links, func(link *v1alpha1.Device) bool { return reflect.DeepEqual(link, metadataDevice()) })
	}
	return container.New(slices.DeleteFunc(cfg.Documents(), func(d document.Document) bool {
		route, ok := d.(*network.BlackholeRouteConfigV1Alpha1)
		return ok && route.Name() == metadataRange && route.RouteMetric == 1
	})...)
}

// blocksMetadata reports whether a config has the route of blockMetadata.
func blocksMetadata(cfg config.Provider) bool {
	return slices.ContainsFunc(cfg.Machine().Network().Devices(), func(link document.Device) bool {
		return link.Dummy() && !link.Ignore() && slices.ContainsFunc(link.Routes(), func(route document.Route) bool {
			return route.Network() == metadataRange && route.Metric() == 1
		})
	})
}
