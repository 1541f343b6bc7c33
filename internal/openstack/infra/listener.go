package infra

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/monitors"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"github.com/siderolabs/gen/xslices"
	"golang.org/x/sync/errgroup"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// The kinds of a load balancer's parts.
const (
	partListener = "listener"
	partPool     = "pool"
	partMember   = "member"
	partMonitor  = "monitor"
)

// balancing is what is inside a load balancer.
type balancing struct {
	// disabled is that of the load balancer itself.
	disabled  bool
	listeners []listeners.Listener
	// pools hold their members in full.
	pools []pools.Pool
	// monitors are read only for the endpoint. They are the whole project's, as Octavia has no filter for a load balancer's.
	monitors []monitors.Monitor
}

// part is a listener on an API's port, or something behind one. A change that
// fails leaves the part in ERROR, and the load balancer ACTIVE.
type part struct {
	kind, id, status string
	port             int
	// poolID and address are a member's.
	poolID, address string
}

func (p part) String() string {
	return fmt.Sprintf("%s of port %d", strings.TrimSpace(p.kind+" "+p.address), p.port)
}

func (p Project) readBalancing(ctx context.Context, lb *loadbalancers.LoadBalancer) (balancing, error) {
	id := lb.ID
	b := balancing{disabled: !lb.AdminStateUp}
	err := all(ctx, func(ctx context.Context) (err error) {
		b.listeners, err = listWhere(ctx, listeners.List(p.LoadBalancer, listeners.ListOpts{LoadbalancerID: id}), listeners.ExtractListeners,
			func(l listeners.Listener) bool {
				return slices.Contains(l.Loadbalancers, listeners.LoadBalancerID{ID: id})
			})
		return err
	}, func(ctx context.Context) (err error) {
		b.pools, err = listWhere(ctx, pools.List(p.LoadBalancer, pools.ListOpts{LoadbalancerID: id}), pools.ExtractPools,
			func(pool pools.Pool) bool { return slices.Contains(pool.Loadbalancers, pools.LoadBalancerID{ID: id}) })
		if err != nil {
			return gone(err)
		}
		var reads errgroup.Group
		for i, pool := range b.pools {
			reads.Go(func() (err error) {
				b.pools[i].Members, err = openstack.List(ctx, pools.ListMembers(p.LoadBalancer, pool.ID, nil), pools.ExtractMembers)
				return gone(err)
			})
		}
		return reads.Wait()
	})
	return b, err
}

// readEndpointBalancing is readBalancing with the monitors.
func (p Project) readEndpointBalancing(ctx context.Context, lb *loadbalancers.LoadBalancer) (b balancing, err error) {
	var found []monitors.Monitor
	err = all(ctx, func(ctx context.Context) (err error) {
		b, err = p.readBalancing(ctx, lb)
		return err
	}, func(ctx context.Context) (err error) {
		found, err = openstack.List(ctx, monitors.List(p.LoadBalancer, monitors.ListOpts{ProjectID: p.ProjectID}), monitors.ExtractMonitors)
		return gone(err)
	})
	b.monitors = found
	return b, err
}

func (b balancing) members() []pools.Member {
	return xslices.FlatMap(b.pools, func(pool pools.Pool) []pools.Member { return pool.Members })
}

// listenerOn returns the listener of a port, or nil.
func (b balancing) listenerOn(port int) *listeners.Listener {
	return pick.First(b.listeners, func(found listeners.Listener) bool { return found.ProtocolPort == port })
}

// poolOf returns a listener's pool, or nil.
func (b balancing) poolOf(listener listeners.Listener) *pools.Pool {
	return pick.First(b.pools, func(found pools.Pool) bool { return found.ID == listener.DefaultPoolID })
}

// parts leaves out the listeners on other ports, which are someone else's.
func (b balancing) parts() []part {
	var parts []part
	for _, listener := range b.listeners {
		port := listener.ProtocolPort
		if port != firewall.PortKubernetes && port != firewall.PortTalos {
			continue
		}
		parts = append(parts, part{kind: partListener, id: listener.ID, status: listener.ProvisioningStatus, port: port})
		pool := b.poolOf(listener)
		if pool == nil {
			continue
		}
		parts = append(parts, part{kind: partPool, id: pool.ID, status: pool.ProvisioningStatus, port: port})
		for _, member := range pool.Members {
			parts = append(parts, part{kind: partMember, id: member.ID, status: member.ProvisioningStatus, port: port, poolID: pool.ID, address: member.Address})
		}
		if monitor := pick.First(b.monitors, func(m monitors.Monitor) bool { return m.ID == pool.MonitorID }); monitor != nil {
			parts = append(parts, part{kind: partMonitor, id: monitor.ID, status: monitor.ProvisioningStatus, port: port})
		}
	}
	return parts
}

// pending does not wait for monitors, as traffic flows without them.
func (b balancing) pending() bool {
	return slices.ContainsFunc(b.parts(), func(p part) bool { return p.kind != partMonitor && strings.HasPrefix(p.status, "PENDING_") })
}

func (b balancing) failed() []part {
	return xslices.Filter(b.parts(), func(p part) bool { return p.status == statusError })
}

// FailedParts names the parts of the endpoint's load balancer that are in ERROR, and that a run makes anew.
func (s *Observed) FailedParts() []string {
	return xslices.Map(xslices.Filter(s.balancing.failed(), func(p part) bool {
		return !s.Adopted() || p.kind == partMember && slices.ContainsFunc(s.Launched(), func(server Server) bool { return s.Address(server) == p.address })
	}), part.String)
}

// partsTimeout is how long the parts of an ACTIVE load balancer may stay pending with no change among them.
func partsTimeout(provider string) time.Duration {
	if openstack.IsAmphora(provider) {
		return 10 * time.Second // It is reported ACTIVE only after its parts.
	}
	// OVN reports it first, and then builds each part in a queue that all tenants share.
	return 2 * time.Minute
}

// awaitParts reads until no part is pending. The timeout starts anew with each change that it sees.
func awaitParts(ctx context.Context, timeout time.Duration, read func(context.Context) (balancing, error)) (inside balancing, err error) {
	for changed := true; changed && err == nil; {
		before := inside.parts()
		changed = false
		err = wait.For(ctx, "its listeners, pools and members", timeout, func(ctx context.Context) (string, error) {
			now, err := read(ctx)
			if err != nil {
				return "", err
			}
			inside = now
			if !inside.pending() {
				return "", nil
			}
			changed = !subset(inside.parts(), before)
			if changed {
				return "", nil
			}
			return "they stay pending", nil
		})
	}
	return inside, err
}

// idleMilliseconds replaces Octavia's timeout of 50 seconds, which cuts watches and upgrades.
const idleMilliseconds = int(time.Hour / time.Millisecond)

func (l *Layout) partName(api exposedAPI) string { return l.Owner.Name + "-" + api.name }

// allowedCIDRs is empty for anyone. The nodes use the listeners too.
func (l *Layout) allowedCIDRs(api exposedAPI) []string {
	if api.allow == nil || !l.desired.Endpoint.Proxied() {
		return []string{}
	}
	// Octavia refuses ranges of another IP version than its address.
	ranges := xslices.Filter(api.allow, func(text string) bool { return netip.MustParsePrefix(text).Addr().Is4() })
	return pick.Distinct(append(ranges, l.addresses.Subnet.String()))
}

func (l *Layout) listenerOpts(api exposedAPI) listeners.CreateOpts {
	opts := listeners.CreateOpts{Name: l.partName(api), Protocol: listeners.ProtocolTCP, ProtocolPort: api.port, AllowedCIDRs: l.allowedCIDRs(api)}
	if l.desired.Endpoint.Proxied() {
		opts.TimeoutClientData, opts.TimeoutMemberData = new(idleMilliseconds), new(idleMilliseconds)
	}
	return opts
}

func (l *Layout) poolOpts(api exposedAPI) pools.CreateOpts {
	opts := pools.CreateOpts{Name: l.partName(api), Protocol: pools.ProtocolTCP, LBMethod: pools.LBMethodRoundRobin}
	if l.desired.Endpoint.Provider == ProviderOVN {
		opts.LBMethod = pools.LBMethodSourceIpPort
	}
	return opts
}

// monitorOpts probes by TCP, as both APIs turn away a request without a certificate.
func (l *Layout) monitorOpts(api exposedAPI) monitors.CreateOpts {
	return monitors.CreateOpts{Name: l.partName(api), Type: monitors.TypeTCP, Delay: 5, Timeout: 3, MaxRetries: 1, MaxRetriesDown: 3}
}

func (l *Layout) memberOpts(api exposedAPI) []pools.CreateMemberOpts {
	return xslices.Map(l.balanced(), func(node *Node) pools.CreateMemberOpts {
		return pools.CreateMemberOpts{Address: node.Address, ProtocolPort: api.port, SubnetID: l.SubnetID}
	})
}

// fix is one change to a load balancer.
type fix struct {
	what  string
	apply func(context.Context) error
	// failed is the part in ERROR that it deletes, to be made anew by the next fix, or nil.
	failed *part
	// members is set if it only brings the members of a pool up to date.
	members bool
	// drops is set if it takes a control plane out of an adopted pool.
	drops bool
}

// interrupts reports whether a port is closed for a while. What is in ERROR may still carry traffic.
func (f fix) interrupts() bool {
	return f.failed != nil && (f.failed.kind == partListener || f.failed.kind == partPool)
}

func (l *Layout) deletePart(ctx context.Context, p part) error {
	switch p.kind {
	case partListener:
		return listeners.Delete(ctx, l.LoadBalancer, p.id).Err
	case partPool:
		return pools.Delete(ctx, l.LoadBalancer, p.id).Err
	case partMember:
		return pools.DeleteMember(ctx, l.LoadBalancer, p.poolID, p.id).Err
	default:
		return monitors.Delete(ctx, l.LoadBalancer, p.id).Err
	}
}

// fixes returns the changes that can be made now. Listeners on other ports are someone else's, and stay.
func (l *Layout) fixes(inside balancing) []fix {
	if l.desired.Endpoint.Adopted {
		return l.observed.memberFixes(inside, l.SubnetID, xslices.Map(l.balanced(), func(node *Node) string { return node.Address }))
	}
	var fixes []fix
	octavia := l.LoadBalancer
	if inside.disabled {
		fixes = append(fixes, fix{what: enablesIt, apply: func(ctx context.Context) error {
			return loadbalancers.Update(ctx, octavia, l.loadBalancerID, loadbalancers.UpdateOpts{AdminStateUp: new(true)}).Err
		}})
	}
	var failedMembers []fix
	for _, failed := range inside.failed() {
		remake := fix{what: "remakes the " + failed.String() + " (ERROR)", failed: &failed, apply: func(ctx context.Context) error {
			return gone(l.deletePart(ctx, failed))
		}}
		if failed.kind == partMember {
			failedMembers = append(failedMembers, remake)
		} else {
			fixes = append(fixes, remake)
		}
	}
	for _, api := range l.apis() {
		add := func(what string, apply func(context.Context) error) {
			fixes = append(fixes, fix{what: fmt.Sprintf("%s of port %d", what, api.port), apply: apply})
		}
		listener := inside.listenerOn(api.port)
		if listener == nil {
			add("listener", func(ctx context.Context) error {
				opts := l.listenerOpts(api)
				opts.LoadbalancerID = l.loadBalancerID
				return listeners.Create(ctx, octavia, opts).Err
			})
			continue
		}
		if allowed := l.allowedCIDRs(api); l.desired.Endpoint.Proxied() && !sameSet(listener.AllowedCIDRs, allowed) {
			add("allow-list", func(ctx context.Context) error {
				return listeners.Update(ctx, octavia, listener.ID, listeners.UpdateOpts{AllowedCIDRs: &allowed}).Err
			})
		}
		// A longer timeout than ours does no harm.
		idle := l.listenerOpts(api).TimeoutClientData
		if !listener.AdminStateUp || idle != nil && min(listener.TimeoutClientData, listener.TimeoutMemberData) < *idle {
			add("listener settings", func(ctx context.Context) error {
				return listeners.Update(ctx, octavia, listener.ID, listeners.UpdateOpts{AdminStateUp: new(true), TimeoutClientData: idle, TimeoutMemberData: idle}).Err
			})
		}

		pool := inside.poolOf(*listener)
		if pool == nil {
			add("pool", func(ctx context.Context) error {
				// A pool outlives its listener.
				if left := pick.First(inside.pools, func(found pools.Pool) bool { return found.Name == l.partName(api) }); left != nil {
					return listeners.Update(ctx, octavia, listener.ID, listeners.UpdateOpts{DefaultPoolID: &left.ID}).Err
				}
				opts := l.poolOpts(api)
				opts.ListenerID = listener.ID
				return pools.Create(ctx, octavia, opts).Err
			})
			continue
		}
		if !pool.AdminStateUp {
			add("pool settings", func(ctx context.Context) error {
				return pools.Update(ctx, octavia, pool.ID, pools.UpdateOpts{AdminStateUp: new(true)}).Err
			})
		}
		var have, want []string
		var members []pools.BatchUpdateMemberOpts
		for _, member := range pool.Members {
			have = append(have, fmt.Sprintln(member.Address, member.ProtocolPort, member.AdminStateUp))
		}
		for _, member := range l.memberOpts(api) {
			want = append(want, fmt.Sprintln(member.Address, member.ProtocolPort, true))
			members = append(members, pools.BatchUpdateMemberOpts{
				Address: member.Address, ProtocolPort: member.ProtocolPort, SubnetID: &member.SubnetID, AdminStateUp: new(true),
			})
		}
		if !sameSet(have, want) {
			add("members", func(ctx context.Context) error { return pools.BatchUpdateMembers(ctx, octavia, pool.ID, members).Err })
			fixes[len(fixes)-1].members = true
		}
		if pool.MonitorID == "" {
			add("monitor", func(ctx context.Context) error {
				opts := l.monitorOpts(api)
				opts.PoolID = pool.ID
				return monitors.Create(ctx, octavia, opts).Err
			})
		}
	}
	// Coming last, each of these is back before the next one goes, so the pool never runs empty for them.
	return append(fixes, failedMembers...)
}

// StaleMembers is the Effect of a step on a load balancer if only the members of its pools
// differ, as they do when a control plane comes or goes.
type StaleMembers struct{}
