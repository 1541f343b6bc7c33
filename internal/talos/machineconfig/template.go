package machineconfig

import (
	"github.com/siderolabs/talos/pkg/machinery/config"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Template is the config of a pool's workers, for the controller. It lacks the cluster's token and a node's name.
type Template struct {
	Text []byte `json:"text"`
	// JoinKey derives each node's bootstrap token.
	JoinKey []byte `json:"joinKey"`
}

// Registration is what a scaled node's kubelet registers with, in place of its pool's labels and taints.
type Registration struct {
	Labels map[string]string
	// Taints are written as in cluster.yaml.
	Taints []string
}

// NewTemplate returns the template of a worker pool. The same input gives the same bytes.
func NewTemplate(in Input, pool spec.NodePool) (Template, error) { panic("unwritten") }

// Token returns the bootstrap token of the node with that name.
func (t Template) Token(hostname string) string { panic("unwritten") }

// Load returns the template as a config, for reading the kubelet's settings.
func (t Template) Load() (config.Provider, error) { return Load(t.Text) }

// ForNode returns the config that one node boots with. registration is nil for a fixed node.
func (t Template) ForNode(hostname string, registration *Registration) ([]byte, error) {
	panic("unwritten")
}
