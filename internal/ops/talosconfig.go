package ops

import (
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

// Talosconfig is a user's own way to the Talos API.
type Talosconfig struct {
	Path string
	// Context and Endpoints override those in the file.
	Context   string
	Endpoints []string
}

// route returns the same cluster, with the talosconfig as its route to Talos. It fails only if the file cannot be read.
func (config Talosconfig) route(target *cluster.Target) (*cluster.Target, error) {
	text, err := textfile.Read(config.Path)
	if err != nil {
		return nil, err
	}
	route := target.Route
	route.Talos = &talos.Options{Talosconfig: text, Context: config.Context, Endpoints: config.Endpoints}
	return target.Via(route), nil
}
