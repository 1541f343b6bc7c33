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
)

// idleTimeout replaces Octavia's 50 seconds, which cut watches and upgrades.
const idleTimeout = time.Hour

func (l *Layout) partName(api exposedAPI) string { return l.observed.Owner.Name + "-" + api.name }

// allowedCIDRs is empty for anyone. The nodes use the listeners too.
func (l *Layout) allowedCIDRs(api exposedAPI) []string {
	if api.allow == nil || !l.desired.Endpoint.Proxied() {
		return []string{}
	}
	// Octavia refuses ranges of another IP version than its address.
	ranges := where(api.allow, func(text string) bool { return netip.MustParsePrefix(text).Addr().Is4() })
	return slices.Compact(slices.Sorted(slices.Values(append(ranges, l.addresses.Subnet.String()))))
}

func (l *Layout) listenerOpts(api exposedAPI) listeners.CreateOpts {
	opts := listeners.CreateOpts{Name: l.partName(api), Protocol: listeners.ProtocolTCP, ProtocolPort: api.port, AllowedCIDRs: l.allowedCIDRs(api)}
	if l.desired.Endpoint.Proxied() {
		opts.TimeoutClientData, opts.TimeoutMemberData = new(int(idleTimeout.Milliseconds())), new(int(idleTimeout.Milliseconds()))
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
	var members []pools.CreateMemberOpts
	for _, node := range l.balanced() {
		members = append(members, pools.CreateMemberOpts{Address: node.Address, ProtocolPort: api.port, SubnetID: l.SubnetID})
	}
	return members
}

// mend is one change to a load balancer.
type mend struct {
	what  string
	apply func(context.Context) error
	// failed is the part in ERROR that it deletes, to be made anew by the next mend, or nil.
	failed *part
	// members is set if it only brings the members of a pool up to date.
	members bool
}

// interrupts reports whether a port is closed for a while. What is in ERROR may still carry traffic.
func (m mend) interrupts() bool {
	return m.failed != nil && (m.failed.kind == partListener || m.failed.kind == partPool)
}

func (l *Layout) deletePart(ctx context.Context, p part) error {
	switch octavia := l.observed.LoadBalancer; p.kind {
	case partListener:
		return gone(listeners.Delete(ctx, octavia, p.id).Err)
	case partPool:
		return gone(pools.Delete(ctx, octavia, p.id).Err)
	case partMember:
		return gone(pools.DeleteMember(ctx, octavia, p.poolID, p.id).Err)
	default:
		return gone(monitors.Delete(ctx, octavia, p.id).Err)
	}
}

func describeMends(mends []mend) string {
	if len(mends) == 0 {
		return "its parts are still pending"
	}
	texts := make([]string, len(mends))
	for i, mend := range mends {
		texts[i] = mend.what
	}
	return strings.Join(texts, ", ")
}

// mends returns the changes that can be made now. Listeners on other ports are someone else's, and stay.
func (l *Layout) mends(inside balancing) []mend {
	var mends []mend
	octavia := l.observed.LoadBalancer
	if inside.disabled {
		mends = append(mends, mend{what: enablesIt, apply: func(ctx context.Context) error {
			return loadbalancers.Update(ctx, octavia, l.loadBalancerID, loadbalancers.UpdateOpts{AdminStateUp: new(true)}).Err
		}})
	}
	var failedMembers []mend
	for _, failed := range inside.failed() {
		remake := mend{
			what: "remakes the " + failed.String() + " (ERROR)", failed: &failed, apply: func(ctx context.Context) error { return l.deletePart(ctx, failed) },
		}
		if failed.kind == partMember {
			failedMembers = append(failedMembers, remake)
		} else {
			mends = append(mends, remake)
		}
	}
	for _, api := range l.apis() {
		add := func(what string, apply func(context.Context) error) {
			mends = append(mends, mend{what: fmt.Sprintf("%s of port %d", what, api.port), apply: apply})
		}
		listener := first(inside.listeners, func(found listeners.Listener) bool { return found.ProtocolPort == api.port })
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
				if left := first(inside.pools, func(found pools.Pool) bool { return found.Name == l.partName(api) }); left != nil {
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
		for _, member := range inside.members[pool.ID] {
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
			mends[len(mends)-1].members = true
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
	return append(mends, failedMembers...)
}
