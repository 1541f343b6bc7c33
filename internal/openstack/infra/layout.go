package infra

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Steps that work outside this package may wait for.
var (
	StepControlPlanes      = graph.NewKey("control planes")
	StepWorkers            = graph.NewKey("workers")
	StepRemoveServerGroups = graph.NewKey("remove server groups")
)

var (
	stepEndpoint          = graph.NewKey("endpoint")
	stepStateGroup        = graph.NewKey("node security group")
	stepControlPlaneGroup = graph.NewKey("control plane security group")
	stepNetwork           = graph.NewKey("network")
	stepSubnet            = graph.NewKey("subnet")
	stepRouter            = graph.NewKey("router")
	stepInterface         = graph.NewKey("router interface")
	stepVIP               = graph.NewKey("endpoint address")
	stepFloatingIPs       = graph.NewKey("floating IPs")
	stepLoadBalancer      = graph.NewKey("load balancer")
	stepControlPlanePorts = graph.NewKey("control plane ports")
)

// Layout is a planned cluster. A step fills in the fields of its own resource,
// and they are read only by steps that wait for it.
type Layout struct {
	Nodes []*Node
	// Leaving are the nodes that the Membership sends away. No step of this package removes them.
	Leaving  []*Node
	SubnetID string
	// Warnings are what the plan found and leaves as it is.
	Warnings []string

	*changes
	desired  *Desired
	refusals []error

	addresses                                      Addresses
	networkID, routerID, vipPortID, loadBalancerID string
	nodeGroupID, controlPlaneGroupID               string
	ingressAddress                                 string
	// serial is set once this run has seen Octavia leave nested parts pending.
	serial bool
	// tagging keeps a replacement of the state group's tags from undoing another step's change.
	tagging sync.Mutex
}

// changes is what building and tearing down share.
type changes struct {
	*builder
	observed *Observed
	graph    *graph.Graph
	// running says that the observation shows a finished bootstrap, or an adoption.
	running bool
	// teardown allows the removal of servers that have run.
	teardown bool
	// leaveToCloud, if set, takes a soft-deleted server that this login may not delete for good. It then counts as gone.
	leaveToCloud func(id string)
}

func newChanges(observed *Observed, g *graph.Graph) *changes {
	c := &changes{builder: newBuilder(observed.Project), observed: observed, graph: g, running: observed.Bootstrap().Done || observed.Adopted()}
	c.claims = &sync.Map{}
	// What was adopted is never removed just for being unused.
	for id := range observed.adopted {
		c.claim(id)
	}
	return c
}

// inTeardown chooses what a removal waits for. A teardown goes on past failures, so
// its steps name single resources. Other runs also remove servers by steps of their own.
func (c *changes) inTeardown(exact []graph.Key, otherwise ...graph.Key) []graph.Key {
	if c.teardown {
		return exact
	}
	return otherwise
}

// Plan adds to g the steps that lead from the observation to what is desired. It
// makes no call. Edits that cannot be applied are all returned as errors.
func Plan(g *graph.Graph, observed *Observed, desired *Desired) (*Layout, error) {
	l := &Layout{changes: newChanges(observed, g), desired: desired}
	l.claimScaled(desired)
	l.checkAdopted()
	l.matchNodes()
	l.planSecurityGroups()
	l.planProtection()
	l.planNetwork()
	l.planRouter()
	l.planRules()
	if desired.Endpoint.Adopted {
		l.addresses.Private, _ = netip.ParseAddr(observed.PrivateAddress())
		l.addresses.Public, _ = netip.ParseAddr(observed.PublicAddress())
		l.planPorts()
		l.planAdoptedBalancer()
	} else {
		l.planVIP()
		l.planPorts()
		l.planLoadBalancer()
		l.planEndpointFloatingIP()
	}
	l.planNodeFloatingIPs()
	l.planIngress()
	l.giveBackFloatingIPs(func(string) bool { return true })
	l.planServerGroups()
	l.planServers()
	l.removeUnclaimed()
	return l, errors.Join(l.refusals...)
}

// removeUnclaimed adds the steps that delete what is marked as the cluster's and is not in use.
func (c *changes) removeUnclaimed() {
	c.removeServers()
	c.removeServerGroups()
	c.removeLoadBalancers()
	c.removeFloatingIPs()
	c.removePorts()
	c.removeRouters()
	c.removeNetworks()
	c.removeRules()
	c.removeSecurityGroups()
}

// RemoveDuplicates follows a run, and deletes the copies that the cluster does not
// use. They come of a create that went unanswered and was repeated, or that a
// killed run sent and the cloud carried out only after this run's first look.
func (l *Layout) RemoveDuplicates(ctx context.Context, report progress.Reporter) error {
	if !l.created.Load() {
		return nil
	}
	observed, err := observe(ctx, &Observed{Project: l.Project, forRemoval: true})
	if err != nil {
		return err
	}
	tidy := newChanges(observed, &graph.Graph{})
	for id := range l.claims.Range {
		tidy.claims.Store(id, true)
	}
	tidy.claimScaled(l.desired)
	tidy.removeUnclaimed()
	return tidy.graph.Run(ctx, report)
}

// ControlPlanes returns the nodes that run etcd.
func (l *Layout) ControlPlanes() []*Node {
	return xslices.Filter(l.Nodes, func(n *Node) bool { return n.Pool.ControlPlane })
}

// refuse records why the plan cannot be applied, once: pools share most fields, and would each report the same edit.
func (l *Layout) refuse(err error) {
	if !slices.ContainsFunc(l.refusals, func(known error) bool { return known.Error() == err.Error() }) {
		l.refusals = append(l.refusals, err)
	}
}

func (l *Layout) warn(format string, args ...any) {
	l.Warnings = append(l.Warnings, fmt.Sprintf(format, args...))
}

// Refusal is the error for an edit of field that cannot be applied to the cluster as it exists.
func Refusal(file *spec.Cluster, field, format string, args ...any) error {
	return problem.New("%s: "+format, append([]any{file.Locate(field)}, args...)...).
		Next("This cannot be changed on a cluster that exists. Undo the edit, or remove the cluster with `down` and build it anew.")
}
