package infra

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const (
	loadBalancerTimeout = 20 * time.Minute
	// maxRemakes is how often one part in ERROR is made anew, before the fault counts as the cloud's.
	maxRemakes = 2
)

var stepRemoveLoadBalancers = graph.NewKey("remove load balancers")

// SerialOctavia reports whether load balancers must be built piece by piece here.
func (s *Observed) SerialOctavia() bool {
	endpoint, recorded := s.Endpoint()
	return recorded && (slices.Contains(s.tags(), tagSerial) || s.untriedOctavia(endpoint))
}

// untriedOctavia reports an Octavia that the endpoint does not use, so that nothing shows whether it finishes nested parts.
func (s *Observed) untriedOctavia(endpoint Endpoint) bool {
	return endpoint.Backend != BackendLoadBalancer && s.LoadBalancer != nil && s.OctaviaRefusal == nil
}

// SerialOctavia may be called once the steps of AfterEndpoint are done.
func (l *Layout) SerialOctavia() bool {
	return l.serial || l.observed.SerialOctavia() || l.observed.untriedOctavia(l.desired.Endpoint)
}

// listProjectLoadBalancers checks the project itself, as Octavia drops the filters after the first page.
func (p Project) listProjectLoadBalancers(ctx context.Context, description string) ([]loadbalancers.LoadBalancer, error) {
	opts := loadbalancers.ListOpts{ProjectID: p.ProjectID, Description: description}
	return listWhere(ctx, loadbalancers.List(p.LoadBalancer, opts), loadbalancers.ExtractLoadBalancers,
		func(lb loadbalancers.LoadBalancer) bool {
			return lb.ProjectID == p.ProjectID && lb.ProvisioningStatus != "DELETED"
		})
}

func (p Project) listLoadBalancers(ctx context.Context) ([]loadbalancers.LoadBalancer, error) {
	found, err := p.listProjectLoadBalancers(ctx, p.Owner.String())
	return xslices.Filter(found, func(lb loadbalancers.LoadBalancer) bool { return p.owns(lb.Description, lb.ProjectID) }), err
}

func (s *Observed) observeLoadBalancers(ctx context.Context) (err error) {
	if s.LoadBalancer == nil {
		return nil
	}
	s.LoadBalancers, err = s.listLoadBalancers(ctx)
	if openstack.IsForbidden(err) {
		s.OctaviaRefusal = err
		return nil
	} else if err != nil {
		return err
	}
	if lb := s.loadBalancer(); lb != nil && !s.forRemoval {
		s.balancing, err = s.readEndpointBalancing(ctx, lb)
	}
	return err
}

func usable(lb loadbalancers.LoadBalancer) bool {
	return lb.ProvisioningStatus != statusError && lb.ProvisioningStatus != "PENDING_DELETE"
}

// loadBalancer returns the oldest that works or may yet, or nil.
func (s *Observed) loadBalancer() *loadbalancers.LoadBalancer {
	candidates := xslices.Filter(s.LoadBalancers, usable)
	if len(candidates) == 0 {
		return nil
	}
	return new(slices.MinFunc(candidates, func(a, b loadbalancers.LoadBalancer) int { return a.CreatedAt.Compare(b.CreatedAt) }))
}

// HasLoadBalancer reports whether the endpoint has one that works or may yet.
func (s *Observed) HasLoadBalancer() bool { return s.loadBalancer() != nil }

func (s *Observed) balancesOn(portID string) bool {
	return slices.ContainsFunc(s.LoadBalancers, func(lb loadbalancers.LoadBalancer) bool { return lb.VipPortID == portID })
}

func (l *Layout) planLoadBalancer() {
	if l.desired.Endpoint.Backend != BackendLoadBalancer {
		return
	}
	if l.observed.LoadBalancerUnseen() {
		l.assumeLoadBalancer()
		return
	}
	step := graph.Step{
		ID: stepLoadBalancer, Resource: api.ResourceLoadBalancer, Name: l.Owner.Name + "-api", After: []graph.Key{stepVIP, stepControlPlanePorts},
	}
	found := l.observed.loadBalancer()
	if found != nil {
		step.Action = graph.Wait
		if err := l.useLoadBalancer(found); err != nil {
			l.refuse(err)
		}
		l.checkPlacement(found, "flavor", found.FlavorID, l.desired.BalancerFlavorID)
		l.checkPlacement(found, "zone", found.AvailabilityZone, l.desired.BalancerZone)
		if fixes := l.fixes(l.observed.balancing); len(fixes) > 0 || l.observed.balancing.pending() {
			details := xslices.Map(fixes, func(f fix) string { return f.what })
			step.Action, step.Detail = graph.Update, cmp.Or(strings.Join(details, ", "), "its parts are still pending")
			step.Disruptive = l.running && slices.ContainsFunc(fixes, fix.interrupts)
			if len(fixes) > 0 && !slices.ContainsFunc(fixes, func(f fix) bool { return !f.members }) {
				step.Effect = StaleMembers{}
			}
		} else if found.ProvisioningStatus == statusActive {
			return
		}
		step.Run = l.finishLoadBalancer
		l.graph.Add(step)
		return
	}

	step.Action, step.Detail = graph.Create, l.desired.Endpoint.Provider+", TCP 6443 and 50000"
	step.After = append(step.After, stepRemoveLoadBalancers)
	apis := len(l.apis())
	step.Needs = map[string]int{
		QuotaLoadBalancers: 1, QuotaListeners: apis, QuotaPools: apis, QuotaMonitors: apis,
		QuotaMembers: apis * len(l.ControlPlanes()),
	}
	if len(l.observed.LoadBalancers) > 0 {
		step.Needs = nil // It takes the place of a failed one.
	}
	request := func(ctx context.Context) error { return l.createLoadBalancer(ctx, !l.SerialOctavia()) }
	step.Run = func(ctx context.Context, task *progress.Task) error {
		if err := request(ctx); err != nil {
			return err
		}
		return l.finishLoadBalancer(ctx, task)
	}
	if l.desired.Endpoint.Provider == ProviderOVN {
		// OVN serves a floating IP only on a port that it made itself, so the
		// address comes from its reply, and the servers wait for no more than that.
		l.add(graph.Step{
			ID: stepVIP, Action: graph.Create, Resource: api.ResourceLoadBalancerAddress, Lead: "address of", Name: step.Name, Detail: "from OVN",
			After: []graph.Key{stepStateGroup, stepSubnet, stepInterface, stepControlPlanePorts, stepRemoveLoadBalancers},
			Needs: map[string]int{QuotaPorts: 2},
		}, request)
		step.Run = l.finishLoadBalancer
	}
	l.graph.Add(step)
}

// checkPlacement refuses what Octavia cannot change. To replace a load balancer that
// works is left to the user, as the cloud may then fail to build the new one.
func (l *Layout) checkPlacement(lb *loadbalancers.LoadBalancer, kind, has, wanted string) {
	if wanted != "" && wanted != has {
		l.refuse(problem.New("%s: the load balancer was built with another %s, which Octavia cannot change",
			l.desired.Spec.Locate("endpoint."+kind), kind).
			Next("Undo the edit. Or run `openstack loadbalancer delete --cascade %s`: "+
				"the APIs are then out of reach until `up` has built another at the same address.", lb.ID))
	}
}

// useLoadBalancer takes the endpoint's address from OVN, and only checks it otherwise.
func (l *Layout) useLoadBalancer(lb *loadbalancers.LoadBalancer) error {
	l.loadBalancerID = l.claim(lb.ID)
	address, err := netip.ParseAddr(lb.VipAddress)
	if err != nil {
		return problem.New("Octavia reports no address for the load balancer %s", lb.ID).Next("Delete it; the next `up` builds another.")
	}
	if l.desired.Endpoint.Provider == ProviderOVN {
		l.vipPortID = lb.VipPortID
		if !l.addresses.Private.IsValid() {
			l.addresses.Private = address
		}
	}
	if l.addresses.Private != address || l.vipPortID != lb.VipPortID {
		return problem.New("the load balancer %s is not on the endpoint's port any more", lb.ID).
			Next("Delete it with `openstack loadbalancer delete --cascade %s`; the next `up` builds another.", lb.ID)
	}
	return nil
}

func (l *Layout) createLoadBalancer(ctx context.Context, whole bool) error {
	opts := loadbalancers.CreateOpts{
		Name: l.Owner.Name + "-api", Description: l.Owner.String(), Provider: l.desired.Endpoint.Provider, VipSubnetID: l.SubnetID,
		FlavorID: l.desired.BalancerFlavorID, AvailabilityZone: l.desired.BalancerZone,
	}
	if l.desired.Endpoint.Provider != ProviderOVN {
		opts.VipPortID = l.vipPortID
	} else if l.addresses.Private.IsValid() {
		opts.VipAddress = l.addresses.Private.String()
	}
	if whole {
		for _, api := range l.apis() {
			listener, pool := l.listenerOpts(api), l.poolOpts(api)
			pool.Members, pool.Monitor = l.memberOpts(api), l.monitorOpts(api)
			listener.DefaultPool = &pool
			opts.Listeners = append(opts.Listeners, listener)
		}
	}
	previous := l.loadBalancerID
	made, err := create(ctx, l, func(ctx context.Context) (*loadbalancers.LoadBalancer, error) {
		return loadbalancers.Create(ctx, l.LoadBalancer, opts).Extract()
	}, finder(l.listLoadBalancers, func(lb loadbalancers.LoadBalancer) bool {
		return lb.ID != previous && !slices.ContainsFunc(l.observed.LoadBalancers, func(old loadbalancers.LoadBalancer) bool { return old.ID == lb.ID })
	}))
	if err != nil {
		return err
	}
	return l.useLoadBalancer(made)
}

// finishLoadBalancer makes one change at a time, as Octavia demands, until nothing is lacking.
func (l *Layout) finishLoadBalancer(ctx context.Context, task *progress.Task) error {
	return l.fixLoadBalancer(ctx, task, l.fixes)
}

func (l *Layout) fixLoadBalancer(ctx context.Context, task *progress.Task, lacking func(balancing) []fix) error {
	rebuilt, remade := false, map[string]int{}
	for range 8 * createAttempts {
		lb, err := l.awaitLoadBalancer(ctx, task)
		if err != nil {
			return err
		}
		inside, err := awaitParts(ctx, partsTimeout(l.desired.Endpoint.Provider), func(ctx context.Context) (balancing, error) {
			return l.readEndpointBalancing(ctx, lb)
		})
		switch {
		case wait.IsTimeout(err) && ctx.Err() == nil && !inside.pending():
			continue // Only the reading was slow.
		case wait.IsTimeout(err) && ctx.Err() == nil && !rebuilt && !l.running:
			// Some releases of Octavia never finish what was nested in the create call.
			task.Status("Octavia left its parts pending, so it is built again piece by piece")
			rebuilt, l.serial = true, true
			if err := l.tagStateGroup(ctx, tagSerial); err != nil {
				return err
			}
			if err := l.deleteLoadBalancer(ctx, task, l.loadBalancerID); err != nil {
				return err
			}
			err = l.createLoadBalancer(ctx, false)
		case err == nil:
			fixes := lacking(inside)
			if len(fixes) == 0 {
				task.Result("%s, ACTIVE", l.addresses.Private)
				return nil
			}
			err = l.applyFix(ctx, task, fixes[0], remade)
		}
		if err != nil {
			return err
		}
	}
	return errors.New("it does not keep the changes that are made to it")
}

// applyFix counts in remade how often it has deleted each failed part.
func (l *Layout) applyFix(ctx context.Context, task *progress.Task, f fix, remade map[string]int) error {
	if f.failed != nil && remade[f.what] == maxRemakes {
		return problem.New("Octavia keeps putting the %s in ERROR, and tells only the operator why", f.failed).
			Next("Give the operator the load balancer's ID, %s. The next `up` tries again.", l.loadBalancerID)
	}
	task.Status("%s", f.what)
	err := f.apply(ctx)
	// Each part is unique in its parent, so a repeat is refused and not doubled.
	if openstack.IsAmbiguous(err) || openstack.IsConflict(err) {
		return wait.Sleep(ctx, 200*time.Millisecond)
	}
	remade[f.what]++
	return err
}

// otherEndpoints says what to try where this provider builds nothing. Octavia lists
// the providers that are enabled, whether they work or not.
func (l *Layout) otherEndpoints() string {
	if l.running {
		return ""
	}
	return " Or run `down`, and start anew with endpoint.provider: " +
		strings.Join(append(slices.Clone(l.desired.OtherProviders), spec.ProviderNone), " or ") + "."
}

func (l *Layout) awaitLoadBalancer(ctx context.Context, task *progress.Task) (lb *loadbalancers.LoadBalancer, err error) {
	err = wait.Paced(ctx, "the load balancer to be ACTIVE", loadBalancerTimeout, wait.Gently, func(ctx context.Context) (_ string, err error) {
		lb, err = loadbalancers.Get(ctx, l.LoadBalancer, l.loadBalancerID).Extract()
		switch {
		case err != nil:
			return "", err
		case lb.ProvisioningStatus == statusActive:
			return "", nil
		case lb.ProvisioningStatus == statusError:
			return "", problem.New("Octavia put it in ERROR, and tells only the operator why").
				Next("The next `up` replaces it. If it fails again, give the operator its ID, %s.%s", lb.ID, l.otherEndpoints())
		}
		task.Status("%s", lb.ProvisioningStatus)
		return lb.ProvisioningStatus, nil
	})
	return lb, wait.Advise(err, "The next `up` waits on. If it stays so, only the operator can free it: give them its ID, %s.%s",
		l.loadBalancerID, l.otherEndpoints())
}

func (c *changes) removeLoadBalancers() {
	for _, lb := range c.observed.LoadBalancers {
		if c.claimed(lb.ID) {
			continue
		}
		step := graph.Step{Resource: api.ResourceLoadBalancer, After: []graph.Key{stepTakeOver}}
		if !c.teardown {
			// One in ERROR may still carry the cluster's traffic.
			step.Kind, step.Detail = "old load balancer", lb.ProvisioningStatus
			step.Disruptive = c.running && lb.ProvisioningStatus == statusError
		}
		c.removeLoadBalancer(step, lb)
	}
}

func (c *changes) removeLoadBalancer(step graph.Step, lb loadbalancers.LoadBalancer) {
	step.ID, step.Also, step.Action, step.Name = stepRemoveLoadBalancers, removal(lb.ID), graph.Delete, lb.Name
	step.Run = func(ctx context.Context, task *progress.Task) error { return c.deleteLoadBalancer(ctx, task, lb.ID) }
	c.graph.Add(step)
}

func (c *changes) deleteLoadBalancer(ctx context.Context, task *progress.Task, id string) error {
	accepted := 0
	err := wait.Paced(ctx, "the load balancer to be gone", loadBalancerTimeout, wait.Gently, func(ctx context.Context) (string, error) {
		lb, err := loadbalancers.Get(ctx, c.LoadBalancer, id).Extract()
		if err != nil || lb.ProvisioningStatus == "DELETED" {
			return "", gone(err)
		}
		status := lb.ProvisioningStatus
		switch {
		case status == "PENDING_DELETE":
			return status, nil
		case strings.HasPrefix(status, "PENDING_"):
			task.Status("Octavia deletes nothing that is %s", status)
			return status, nil
		case status == statusError && accepted >= 3:
			return "", problem.New("Octavia could not delete it, and left it in ERROR").Next("Give the cloud's operator its ID, %s.", id)
		}
		err = gone(loadbalancers.Delete(ctx, c.LoadBalancer, id, loadbalancers.DeleteOpts{Cascade: true}).Err)
		if openstack.IsConflict(err) {
			return status, nil
		}
		accepted++
		return status, err
	})
	return deleted(task, err)
}

// balanced returns the control planes that the load balancer sends traffic to.
func (l *Layout) balanced() []*Node {
	return xslices.Filter(slices.Concat(l.Nodes, l.Leaving), func(n *Node) bool { return n.Pool.ControlPlane && !n.outOfPool })
}

// SetPoolMember puts a control plane into the load balancer, or takes it out. Calls
// must follow the steps of AfterPorts, and each other.
func (l *Layout) SetPoolMember(ctx context.Context, task *progress.Task, node *Node, in bool) error {
	node.outOfPool = !in
	if l.desired.Endpoint.Backend != BackendLoadBalancer {
		return nil
	}
	return l.finishLoadBalancer(ctx, task)
}

// BalancerGone reports whether it is certain that the project has no load balancer with that ID. For "" it is false.
func (s *Observed) BalancerGone(ctx context.Context, id string) (bool, error) {
	if id == "" || s.LoadBalancer == nil || s.OctaviaRefusal != nil {
		return false, nil
	}
	found, err := loadbalancers.Get(ctx, s.LoadBalancer, url.PathEscape(id)).Extract()
	switch {
	case openstack.IsNotFound(err), openstack.IsForbidden(err):
		return true, nil
	case err != nil:
		return false, err
	}
	return found.ProjectID != s.ProjectID || found.ProvisioningStatus == "DELETED", nil
}
