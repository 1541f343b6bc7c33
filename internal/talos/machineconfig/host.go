package machineconfig

import (
	"maps"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/constants"
)

// Host is what a pod on a control plane's own network can rely on.
type Host struct {
	// KubePrism says that Talos's API proxy listens on its usual port.
	KubePrism bool
	// Proxy holds the variables that name an HTTP proxy.
	Proxy map[string]string
}

// ControlPlaneHost reads a control plane's config, so that the user's patches count too.
func ControlPlaneHost(in Input) (Host, error) {
	text, err := ForNode(in, in.Cluster.Pools()[0], "any")
	if err != nil {
		return Host{}, err
	}
	config, err := configloader.NewFromBytes(text)
	if err != nil {
		return Host{}, err
	}
	prism := config.Machine().Features().KubePrism()
	host := Host{KubePrism: prism.Enabled() && prism.Port() == constants.DefaultKubePrismPort, Proxy: environmentOf(config)}
	maps.DeleteFunc(host.Proxy, func(name, _ string) bool { return !strings.HasSuffix(strings.ToLower(name), "_proxy") })
	return host, nil
}
