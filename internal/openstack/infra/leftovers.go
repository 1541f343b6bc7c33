package infra

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// OVN sends the health checks for a whole subnet from one port, named after that subnet. It leaves the
// port behind if its address is part of one that any monitor in the cloud uses, as 10.0.0.2 is of 10.0.0.25.
const monitorPortPrefix = "ovn-lb-hm-"

// vipPortName holds the ID of the load balancer for which Octavia made the port.
var vipPortName = regexp.MustCompile(`^(?:octavia-lb|ovn-lb-vip)-([0-9a-f-]{36})$`)

func (s *Observed) isMonitorPort(port ports.Port) bool {
	subnetID, ok := strings.CutPrefix(port.Name, monitorPortPrefix)
	return ok && port.ProjectID == s.ProjectID && s.ownsSubnet(subnetID)
}

// deleteNetwork answers a conflict by clearing what Octavia has left behind, or else by naming the ports that cause it.
func (c *changes) deleteNetwork(ctx context.Context, id string) error {
	conflict := networks.Delete(ctx, c.observed.Network, id).Err
	if !openstack.IsConflict(conflict) {
		return conflict
	}
	found, err := openstack.List(ctx, ports.List(c.observed.Network, portQuery{"network_id": {id}}), ports.ExtractPorts)
	// DHCP and metadata ports go with the network.
	users := where(found, func(port ports.Port) bool {
		return !strings.HasPrefix(port.DeviceOwner, "network:d") || c.observed.isMonitorPort(port)
	})
	if err != nil || len(users) == 0 {
		return conflict
	}
	// Any other port may be that of a load balancer which needs its monitors.
	onlyMonitors := !slices.ContainsFunc(users, func(port ports.Port) bool { return !c.observed.isMonitorPort(port) })
	var names []string
	for _, port := range users {
		if onlyMonitors || c.outlivedLoadBalancer(ctx, port) {
			if err := gone(ports.Delete(ctx, c.observed.Network, port.ID).Err); err != nil {
				return fmt.Errorf("the port %s (%s), which Octavia left on it: %w", port.Name, port.ID, err)
			}
			continue
		}
		// Someone attached it to a node. Waiting will not take it away, as it did those that Nova made.
		if port.DeviceID == "" && !c.observed.servicePort(port) && !c.observed.Owner.On(port.Description) {
			return problem.New("the port %s (%s) is on it, and is not the cluster's: %s", cmp.Or(port.Name, "without a name"), port.ID, conflict.Error()).
				Next("Delete that port.")
		}
		names = append(names, strings.TrimSpace(port.Name+" ("+describePort(port)+")"))
	}
	if len(names) == 0 {
		return networks.Delete(ctx, c.observed.Network, id).Err
	}
	err = fmt.Errorf("%w: %s", conflict, problem.List(names))
	if slices.ContainsFunc(users, func(port ports.Port) bool { return !c.observed.servicePort(port) }) {
		return err
	}
	return releasing{err}
}

// outlivedLoadBalancer is true of the port for an address that Octavia made before it refused or lost the load balancer.
func (c *changes) outlivedLoadBalancer(ctx context.Context, port ports.Port) bool {
	match := vipPortName.FindStringSubmatch(port.Name)
	return match != nil && port.ProjectID == c.observed.ProjectID && c.observed.LoadBalancer != nil &&
		openstack.IsNotFound(loadbalancers.Get(ctx, c.observed.LoadBalancer, match[1]).Err)
}

// keepMonitorPorts names the port that OVN has left on a subnet which is not the cluster's. Others may need it there.
func (t *Teardown) keepMonitorPorts() {
	subnetID := t.observed.SubnetID()
	byOVN := slices.ContainsFunc(t.found.loadBalancers, func(lb loadbalancers.LoadBalancer) bool {
		return lb.Provider == ProviderOVN && slices.Contains(t.leavingPorts, lb.VipPortID)
	})
	if !byOVN || subnetID == "" || t.observed.ownsSubnet(subnetID) {
		return
	}
	t.graph.Add(graph.Step{
		ID: graph.NewKey("look for monitor ports"), Action: graph.Wait, Kind: "last look for OVN's ports",
		After: []graph.Key{stepRemoveLate, stepRemoveLoadBalancers},
		Run: func(ctx context.Context, _ *progress.Task) error {
			found, err := openstack.List(ctx, ports.List(t.observed.Network, portQuery{"name": {monitorPortPrefix + subnetID}}), ports.ExtractPorts)
			for _, port := range found {
				t.keep("port", port.Name, port.ID, "OVN keeps it for the health monitors of all load balancers on that subnet; delete it if there is none")
			}
			return err
		},
	})
}
