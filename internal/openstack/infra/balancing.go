package infra

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/monitors"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"golang.org/x/sync/errgroup"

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
	pools     []pools.Pool
	members   map[string][]pools.Member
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
	b := balancing{disabled: !lb.AdminStateUp, members: map[string][]pools.Member{}}
	err := all(ctx, func(ctx context.Context) error {
		found, err := openstack.List(ctx, listeners.List(p.LoadBalancer, listeners.ListOpts{LoadbalancerID: id}), listeners.ExtractListeners)
		b.listeners = where(found, func(l listeners.Listener) bool {
			return slices.Contains(l.Loadbalancers, listeners.LoadBalancerID{ID: id})
		})
		return err
	}, func(ctx context.Context) error {
		found, err := openstack.List(ctx, pools.List(p.LoadBalancer, pools.ListOpts{LoadbalancerID: id}), pools.ExtractPools)
		b.pools = where(found, func(pool pools.Pool) bool { return slices.Contains(pool.Loadbalancers, pools.LoadBalancerID{ID: id}) })
		if err != nil {
			return gone(err)
		}
		members := make([][]pools.Member, len(b.pools))
		var reads errgroup.Group
		for i, pool := range b.pools {
			reads.Go(func() (err error) {
				members[i], err = openstack.List(ctx, pools.ListMembers(p.LoadBalancer, pool.ID, nil), pools.ExtractMembers)
				return gone(err)
			})
		}
		err = reads.Wait()
		for i, pool := range b.pools {
			b.members[pool.ID] = members[i]
		}
		return err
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

// poolOf returns a listener's pool, or nil.
func (b balancing) poolOf(listener listeners.Listener) *pools.Pool {
	return first(b.pools, func(found pools.Pool) bool { return found.ID == listener.DefaultPoolID })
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
		for _, member := range b.members[pool.ID] {
			parts = append(parts, part{kind: partMember, id: member.ID, status: member.ProvisioningStatus, port: port, poolID: pool.ID, address: member.Address})
		}
		if monitor := first(b.monitors, func(m monitors.Monitor) bool { return m.ID == pool.MonitorID }); monitor != nil {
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
	return where(b.parts(), func(p part) bool { return p.status == statusError })
}

// FailedParts names the parts of the endpoint's load balancer that are in ERROR.
func (s *Observed) FailedParts() []string {
	var names []string
	for _, failed := range s.balancing.failed() {
		names = append(names, failed.String())
	}
	return names
}

// partsTimeout is how long the parts of an ACTIVE load balancer may stay pending with no change among them.
func partsTimeout(provider string) time.Duration {
	if openstack.IsAmphora(provider) {
		return 10 * time.Second // It is reported ACTIVE only after its parts.
	}
	// OVN reports it first, and then builds each part in a queue that all tenants share.
	return 2 * time.Minute
}

// awaitParts reads until no part is pending. The limit starts anew with each change that it sees.
func awaitParts(ctx context.Context, limit time.Duration, read func(context.Context) (balancing, error)) (inside balancing, err error) {
	for changed := true; changed && err == nil; {
		before := inside.parts()
		changed = false
		err = wait.For(ctx, "its listeners, pools and members", limit, func(ctx context.Context) (string, error) {
			now, err := read(ctx)
			if err != nil {
				return "", err
			}
			inside = now
			if !inside.pending() {
				return "", nil
			}
			changed = slices.ContainsFunc(inside.parts(), func(p part) bool { return !slices.Contains(before, p) })
			if changed {
				return "", nil
			}
			return "they stay pending", nil
		})
	}
	return inside, err
}
