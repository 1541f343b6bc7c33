package infra

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// What the CCM makes for a Service bears no mark of ours, but a description
// that ends in the cluster's unique name.
var (
	serviceLoadBalancer = regexp.MustCompile(`^Kubernetes external service (\S+/\S+) from cluster (\S+)$`)
	serviceFloatingIP   = regexp.MustCompile(`^Floating IP for Kubernetes external service (\S+/\S+) from cluster (\S+)$`)
	serviceGroup        = regexp.MustCompile(`^Security Group for (\S+/\S+) Service LoadBalancer in cluster (\S+)$`)
)

const (
	servicePrefix = "kube_service_"
	roleService   = "service"
)

var (
	stepRemoveLate = graph.NewKey("remove late load balancers")
	// stepTakeOver marks what only the running cluster shows to be its own. Nothing is deleted before.
	stepTakeOver = graph.NewKey("take over")
)

// serviceOf returns the NAMESPACE/NAME of this cluster's Service that the description names, or "".
func (p Project) serviceOf(form *regexp.Regexp, description string) string {
	if match := form.FindStringSubmatch(description); match != nil && match[2] == p.Owner.CloudName() {
		return match[1]
	}
	return ""
}

// usersOf tells whose Services use a load balancer. The CCM adds a tag for each.
func (p Project) usersOf(lb loadbalancers.LoadBalancer) (ours, others bool) {
	ours = p.serviceOf(serviceLoadBalancer, lb.Description) != ""
	others = !ours
	for _, tag := range lb.Tags {
		if strings.HasPrefix(tag, servicePrefix+p.Owner.CloudName()+"_") {
			ours = true
		} else if strings.HasPrefix(tag, servicePrefix) {
			others = true
		}
	}
	return ours, others
}

// ServicesSendingTo names the load balancers of the cluster's Services that have a member at the address.
func (s *Observed) ServicesSendingTo(ctx context.Context, address string) (names []string, _ error) {
	if s.LoadBalancer == nil || s.OctaviaRefusal != nil {
		return nil, nil
	}
	found, err := s.listProjectLoadBalancers(ctx, "")
	if err != nil {
		return nil, err
	}
	for _, lb := range found {
		adopted := s.adoptedService(serviceLoadBalancer, lb.Description)
		if ours, _ := s.usersOf(lb); !ours && adopted == "" || !usable(lb) {
			continue
		}
		inside, err := s.readBalancing(ctx, &lb)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(inside.members(), func(member pools.Member) bool {
			return member.Address == address && (adopted == "" || cmp.Or(member.SubnetID, lb.VipSubnetID) == s.SubnetID())
		}) {
			names = append(names, cmp.Or(s.serviceOf(serviceLoadBalancer, lb.Description), adopted, lb.Name))
		}
	}
	return names, nil
}

func (t *Teardown) removeServiceLoadBalancers() {
	for _, lb := range t.found.loadBalancers {
		switch ours, others := t.usersOf(lb); {
		case ours && others:
			t.keep("load balancer", lb.Name, lb.ID, "it is shared with others")
			t.sharedPorts = append(t.sharedPorts, lb.VipPortID)
			if t.found.holdsNetwork(lb) {
				t.keepNetwork("the shared load balancer " + lb.Name + " is on it")
			}
		case ours:
			t.leavingPorts = append(t.leavingPorts, lb.VipPortID)
			// Only once no CCM is left to build it again.
			t.removeLoadBalancer(graph.Step{
				Resource: api.ResourceLoadBalancer, Detail: "of the Service " + t.serviceOf(serviceLoadBalancer, lb.Description),
				After: append(t.observed.AfterControlPlanes(), stepTakeOver),
			}, lb)
		case t.Owner.On(lb.Description):
			t.leavingPorts = append(t.leavingPorts, lb.VipPortID)
		case t.found.holdsNetwork(lb):
			t.block("load balancer", lb.Name, lb.ID, "is on the cluster's network", stepRemoveNetworks, stepRemoveRouters)
			t.leavingPorts = append(t.leavingPorts, lb.VipPortID) // Named once is enough.
		}
	}
}

func (t *Teardown) removeServiceFloatingIPs() {
	for _, ip := range t.giveBackFloatingIPs(func(service string) bool { return t.opts.Services[service] }) {
		t.keep("floating IP", ip.FloatingIP, ip.ID, "its Service is annotated to keep it")
	}
	if t.observed.octaviaFailure != nil {
		return // Only the load balancers tell which addresses are in use.
	}
	for _, ip := range t.observed.OtherFloatingIPs {
		service := t.serviceOf(serviceFloatingIP, ip.Description)
		marked, exists := t.opts.Services[service]
		attached := ip.PortID != ""
		keep := func(reason string) { t.keep("floating IP", ip.FloatingIP, ip.ID, reason) }
		switch {
		case service == "":
			if attached && (slices.Contains(t.leavingPorts, ip.PortID) || t.observed.ownsPort(ip.PortID)) {
				keep("you brought it")
			}
		case attached && slices.Contains(t.sharedPorts, ip.PortID):
			keep("it is on a shared load balancer")
		case attached && !slices.Contains(t.leavingPorts, ip.PortID):
			keep("it was moved to a port that is not the cluster's")
		case marked:
			keep("the Service " + service + " is annotated to keep it")
		case t.opts.ReleaseFloatingIPs:
			t.takeOver(ip, service)
		case t.opts.Services == nil:
			keep("the cluster could not be asked if " + service + " is annotated to keep it; --release-floating-ips releases it")
		case !exists && !attached:
			keep("it outlived the Service " + service + "; --release-floating-ips releases it")
		default:
			t.takeOver(ip, service)
		}
	}
}

// takeOver marks an address as ours before the cluster goes, so that a run that
// is interrupted later need not ask the cluster again.
func (t *Teardown) takeOver(ip floatingips.FloatingIP, service string) {
	t.describeFloatingIP(graph.Step{Action: graph.Wait, Kind: "marking", Name: ip.FloatingIP + " for release"}, ip.ID,
		t.Owner.With("role", roleService, roleService, service))
	t.removeFloatingIP(ip, service)
}

// giveBackFloatingIPs undoes an interrupted run's takeOver for the Services that
// are to keep their addresses, and returns those.
func (c *changes) giveBackFloatingIPs(stays func(service string) bool) (given []floatingips.FloatingIP) {
	for _, ip := range c.observed.FloatingIPs {
		if service := owner.Attribute(ip.Description, roleService); service != "" && stays(service) {
			c.describeFloatingIP(graph.Step{
				Action: graph.Update, Resource: api.ResourceFloatingIP, Kind: "floating IP", Name: ip.FloatingIP, Detail: "back to the Service " + service + " after an unfinished `down`",
			},
				c.claim(ip.ID), "Floating IP for Kubernetes external service "+service+" from cluster "+c.observed.CCMName())
			given = append(given, ip)
		}
	}
	return given
}

func (c *changes) describeFloatingIP(step graph.Step, id, description string) {
	step.ID = stepTakeOver
	c.add(step, func(ctx context.Context) error {
		err := floatingips.Update(ctx, c.Network, id, floatingips.UpdateOpts{Description: &description}).Err
		if step.Action == graph.Wait && openstack.IsForbidden(err) {
			return nil // This run deletes it all the same, and a later one would list it.
		}
		return gone(err)
	})
}

func (t *Teardown) removeServiceGroups() {
	for _, group := range t.observed.otherGroups {
		if service := t.serviceOf(serviceGroup, group.Description); service != "" {
			// The CCM puts it on the ports of all nodes, also since the observation.
			after := append(t.observed.AfterControlPlanes(), t.observed.afterPorts(func(port ports.Port) bool { return portRole(port) != roleAPI })...)
			t.removeSecurityGroup(graph.Step{ID: stepRemoveGroups, Detail: "of the Service " + service, After: after}, group)
		}
	}
}

// removeLateLoadBalancers covers the time between the observation and the CCM's
// end, in which it may build a load balancer that would hold the network.
func (t *Teardown) removeLateLoadBalancers() {
	if t.LoadBalancer == nil || t.observed.OctaviaRefusal != nil || t.observed.octaviaFailure != nil ||
		len(t.observed.Servers) == 0 || !t.running {
		return
	}
	t.graph.Add(graph.Step{
		ID: stepRemoveLate, Action: graph.Wait, Kind: "last look for the CCM's load balancers", After: t.observed.AfterControlPlanes(),
		Run: func(ctx context.Context, task *progress.Task) error {
			now := &Surroundings{Observed: &Observed{Project: t.Project}}
			listed, err := now.listProjectLoadBalancers(ctx, "")
			now.loadBalancers = xslices.Filter(listed, func(lb loadbalancers.LoadBalancer) bool {
				return !slices.ContainsFunc(t.found.loadBalancers, func(known loadbalancers.LoadBalancer) bool { return known.ID == lb.ID })
			})
			if err == nil {
				err = now.observeFloatingIPs(ctx)
			}
			if err != nil {
				return err
			}
			now.OtherFloatingIPs = xslices.Filter(now.OtherFloatingIPs, func(ip floatingips.FloatingIP) bool {
				return !slices.ContainsFunc(t.observed.OtherFloatingIPs, func(known floatingips.FloatingIP) bool { return known.ID == ip.ID })
			})
			late := &Teardown{changes: newChanges(now.Observed, &graph.Graph{}), found: now, opts: t.opts, leavingPorts: slices.Clone(t.leavingPorts)}
			late.removeServiceLoadBalancers()
			late.removeServiceFloatingIPs()
			return late.graph.RunAll(ctx, task.Reporter)
		},
	})
}
