package ops

import (
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Status is what there is of a cluster. It checks nothing by trying it.
type Status struct {
	Cluster string `json:"cluster"`
	ID      string `json:"id,omitempty"`
	State   string `json:"state"`
	// Reason says why the state is not running.
	Reason            string        `json:"reason,omitempty"`
	Project           string        `json:"project,omitempty"`
	Region            string        `json:"region,omitempty"`
	TalosVersion      string        `json:"talosVersion,omitempty"`
	KubernetesVersion string        `json:"kubernetesVersion,omitempty"`
	Endpoint          *api.Endpoint `json:"endpoint,omitempty"`
	// LoadBalancer is Octavia's provisioning status of the endpoint.
	LoadBalancer string     `json:"loadBalancer,omitempty"`
	Nodes        []api.Node `json:"nodes"`
	CCM          *ccm.State `json:"ccm,omitempty"`
	// These three are nil if they were not looked at, as for a cluster without a file.
	Drift      *api.Drift         `json:"drift,omitempty"`
	Etcd       *api.Etcd          `json:"etcd,omitempty"`
	Credential *cloudconfig.InUse `json:"credential,omitempty"`

	// IngressAddress is the reserved floating IP.
	IngressAddress string `json:"ingressAddress,omitempty"`

	Certificates []api.Certificate `json:"certificates,omitempty"`

	// Faults are those of the nodes, the CSI driver, the CNI and the add-ons.
	Faults []api.Finding `json:"faults,omitempty"`
}
