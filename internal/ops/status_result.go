package ops

import (
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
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
	Drift      *Drift             `json:"drift,omitempty"`
	Etcd       *Etcd              `json:"etcd,omitempty"`
	Credential *cloudconfig.InUse `json:"credential,omitempty"`

	// IngressAddress is the reserved floating IP.
	IngressAddress string `json:"ingressAddress,omitempty"`

	Certificates []api.Certificate `json:"certificates,omitempty"`

	// Faults are those of the nodes, the CSI driver, the CNI and the add-ons.
	Faults []api.Finding `json:"faults,omitempty"`
}

// Drift is how a cluster differs from its file.
type Drift struct {
	// Changes are those that Up would make.
	Changes []reconcile.Change `json:"changes"`
	// Problem says why the two could not be compared, or why Up would refuse.
	Problem string `json:"problem,omitempty"`
}

// Etcd is etcd's health by its own member list.
type Etcd struct {
	// Quorum is false also if Problem says why the list could not be read.
	Quorum  bool          `json:"quorum"`
	Members []etcd.Member `json:"members"`
	// NotJoined names the control planes that have a server, and are no member.
	NotJoined []string `json:"notJoined,omitempty"`
	Problem   string   `json:"problem,omitempty"`
}
