package machineconfig

import (
	"maps"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
)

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
