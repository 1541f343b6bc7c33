package infra

import (
	"cmp"
	"context"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// StepServersGone is done when the cluster, and so its controllers, no longer run.
var StepServersGone = stepRemoveServers

// TeardownOptions say what may go besides the cluster's own resources.
type TeardownOptions struct {
	// Services tells, by NAMESPACE/NAME, whether a Service is marked to keep
	// its floating IP. It is nil if the cluster could not be asked.
	Services           map[string]bool
	ReleaseFloatingIPs bool
	DeleteVolumes      bool
	DeleteAdopted      bool
}

// Surroundings is an Observed together with what the cluster's controllers
// made, and what other people attached to it.
type Surroundings struct {
	*Observed
	// CinderRefusal is set if the login may not list volumes. Nova still deletes the boot volumes.
	CinderRefusal error

	cinderFailure error
	loadBalancers []loadbalancers.LoadBalancer
	routers       []routers.Router
	volumes       []volumes.Volume
	ports         []ports.Port
	subnets       []subnets.Subnet
	// Sets of IDs: volumes that have snapshots, and load balancers elsewhere with members on the cluster's subnet.
	snapshotted, plugged map[string]bool
	// Only an adopted cluster has these. proven holds the IDs of the load balancers that its CCM has made for it.
	estate estate
	proven []string
}

// ObserveSurroundings reads all that a teardown must know. It writes nothing.
// If Octavia or Cinder fails, that only holds up a part of the teardown.
func ObserveSurroundings(ctx context.Context, project Project) (*Surroundings, error) {
	found := &Surroundings{}
	var octavia error
	err := all(ctx, func(ctx context.Context) (err error) {
		if found.Observed, err = observe(ctx, &Observed{Project: project, forRemoval: true, teardown: true}); err != nil {
			return err
		}
		return all(ctx, found.observeNeighbours, found.observeEstate)
	}, func(ctx context.Context) error {
		if project.LoadBalancer != nil {
			found.loadBalancers, octavia = project.listProjectLoadBalancers(ctx, "")
		}
		return nil
	}, func(ctx context.Context) error {
		found.cinderFailure = found.observeVolumes(ctx, project)
		if found.cinderFailure != nil {
			found.volumes = nil
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if openstack.IsForbidden(octavia) {
		octavia = nil // The observation keeps a refusal.
	}
	found.octaviaFailure = cmp.Or(found.octaviaFailure, octavia, found.observePlugged(ctx), found.observeAdoptedServices(ctx))
	return found, ctx.Err()
}

// Teardown is a planned removal.
type Teardown struct {
	// Kept may grow while the steps run.
	Kept []api.Kept
	// Blockers are the failures that are certain. Each holds up only the steps that depend on it.
	Blockers []error
	// Survives says that adopted nodes stay, with the record and with all that their workloads have in the cloud.
	Survives bool

	*changes
	found    *Surroundings
	opts     TeardownOptions
	blockers []blocker
	// spared holds the IDs of the volumes that are detached, so that Nova does not delete them.
	spared map[string]bool
	// The VIP ports of the load balancers that go and that are shared.
	leavingPorts, sharedPorts []string
	// inherited holds the IDs of what was adopted and goes.
	inherited []string
	// currentVolumes lists the project's volumes while the steps run.
	currentVolumes func(context.Context) ([]volumes.Volume, error)
}

func newTeardown(g *graph.Graph, found *Surroundings) *Teardown {
	t := &Teardown{changes: newChanges(found.Observed, g), found: found, currentVolumes: found.listVolumes}
	t.teardown = true
	return t
}

// PlanTeardown adds to g the steps that remove the cluster, for Graph.RunAll. Steps
// that g holds already are done before the state group goes. It makes no call.
func PlanTeardown(g *graph.Graph, found *Surroundings, opts TeardownOptions) *Teardown {
	t := newTeardown(g, found)
	t.opts = opts
	t.settleAdopted()
	if !t.Survives {
		t.removeServiceLoadBalancers()
		t.removeServiceFloatingIPs()
		t.removeLateLoadBalancers()
		t.removeServiceGroups()
	}
	t.spareVolumes()
	t.removeVolumes()
	t.keepDoubtfulVolumes()
	t.keepMonitorPorts()
	t.keepRoutes()
	t.findBlockers()
	for _, port := range t.observed.Ports {
		if !slices.Contains(t.observed.networkIDs(), port.NetworkID) {
			t.keep("network", port.NetworkID, port.NetworkID, "it is not the cluster's own")
		}
	}
	t.removeUnclaimed()
	t.sayAdopted()
	for _, b := range t.blockers {
		if slices.ContainsFunc(b.holds, g.Has) {
			t.holdUp(b)
		}
	}
	t.Unread("load balancers", found.octaviaFailure, t.needOctavia()...)
	// Nova gives up on the volumes of a server without a word, and they could not be marked.
	t.Unread("volumes", found.cinderFailure, t.observed.afterServers(func(server Server) bool {
		return len(server.Volumes) > 0 || server.abandonedVolume() != ""
	})...)
	return t
}

// needOctavia are the steps that must not be done while the load balancers are unknown.
func (t *Teardown) needOctavia() []graph.Key {
	steps := append(t.observed.afterPorts(func(port ports.Port) bool { return portRole(port) == roleAPI }), stepRemoveRouters, stepRemoveNetworks)
	// Only the nodes and their ports show which load balancers an adopted CCM has made for this cluster.
	if t.observed.CCMName() != t.Owner.CloudName() && !t.Survives {
		steps = append(steps, stepRemoveServers)
	}
	// Only the running cluster can say which of the Services' addresses are to be kept.
	if slices.ContainsFunc(t.observed.OtherFloatingIPs, func(ip floatingips.FloatingIP) bool {
		return t.serviceOf(serviceFloatingIP, ip.Description) != ""
	}) {
		steps = slices.Concat(steps, t.observed.AfterControlPlanes(), []graph.Key{stepRemoveFloatingIPs, stepRemoveLoadBalancers})
	}
	return steps
}

// KeptOfControllers is the part of Kept that the CCM and the CSI driver may have made at the last moment.
func (t *Teardown) KeptOfControllers() []api.Kept {
	return xslices.Filter(t.Kept, func(kept api.Kept) bool {
		return kept.Kind == "floating IP" || kept.Kind == "load balancer" || slices.ContainsFunc(t.found.volumes, func(volume volumes.Volume) bool {
			return volume.ID == kept.ID && volume.Metadata[volumeCluster] == t.Owner.CloudName()
		})
	})
}

func (t *Teardown) keep(kind, name, id, reason string) {
	if !slices.ContainsFunc(t.Kept, func(kept api.Kept) bool { return kept.ID == id }) {
		t.Kept = append(t.Kept, api.Kept{Kind: kind, Name: name, ID: id, Reason: reason})
	}
}

// keepNetwork leaves the state group too, so that a later teardown finds the rest.
func (t *Teardown) keepNetwork(reason string) {
	for _, network := range t.observed.Networks {
		t.keep("network", network.Name, t.claim(network.ID), reason)
	}
	for _, router := range t.observed.Routers {
		t.keep("router", router.Name, t.claim(router.ID), "its network stays")
	}
	for _, group := range t.observed.SecurityGroups {
		if owner.Attribute(group.Description, "role") == roleNode {
			t.keep("security group", group.Name, t.claim(group.ID), "it lets `down --cluster-id "+t.Owner.ClusterID+"` remove the rest later")
		}
	}
}
