package cluster

import (
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

// RefOf names a control plane for the Talos API.
func RefOf(observed *infra.Observed, server infra.Server) talos.NodeRef {
	return talos.NodeRef{Name: server.NodeName(), Address: observed.Address(server)}
}

// RefsOf names planned nodes for Talos, once their servers exist.
func RefsOf(nodes []*infra.Node) []talos.NodeRef {
	return xslices.Map(nodes, func(node *infra.Node) talos.NodeRef {
		return talos.NodeRef{Name: node.Name, Address: node.Address, ServerID: node.ServerID}
	})
}
