package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"strings"
	"sync"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
)

// floor builds and removes the baselines' resources with bare calls, each as early as the cloud
// takes it. It has no login, checks, marks, server group or Talos configs, so its time is the cloud's own.
type floor struct {
	user *cloudview.Client
	// fail ends the context, so that every later call fails at once.
	fail context.CancelCauseFunc

	network, subnet, router, floatingIP, group, balancer string
	ports                                                []string
}

func (r *race) withBareCalls(ctx context.Context, _ *desk) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	f := &floor{user: r.project.user, fail: fail}
	timed := func(into *samples, what string, work func()) error {
		began := time.Now()
		work()
		*into = append(*into, usage{wall: time.Since(began)})
		log.Printf("bare calls to %s: %s", what, brief(time.Since(began)))
		return context.Cause(ctx)
	}
	external := f.named(ctx, f.user.Network, "networks", "public")
	flavor := f.named(ctx, f.user.Compute, "flavors", "m1.medium")
	return inTurn(
		func() error { return timed(&r.bare[0], "build", func() { f.build(ctx, external, flavor, r.image.ID) }) },
		func() error { return r.project.finished(ctx, raceNodes) },
		func() error { return timed(&r.bare[2], "remove", func() { f.remove(ctx) }) },
		func() error { return r.project.emptied(ctx) },
	)
}

func (f *floor) build(ctx context.Context, external, flavor, image string) {
	neutron := f.user.Network
	subnet := start(func() {
		f.network = f.call(ctx, neutron, `POST networks {"network": {}}`)
		f.subnet = f.call(ctx, neutron, `POST subnets {"subnet": {"network_id": %q, "ip_version": 4, "cidr": "10.10.0.0/24",
			"allocation_pools": [{"start": "10.10.0.100", "end": "10.10.0.200"}]}}`, f.network)
	})
	group := start(func() {
		f.group = f.call(ctx, neutron, `POST security-groups {"security_group": {"name": "bench"}}`)
	})
	balancer := start(func() {
		subnet()
		members := func(port int) string {
			return repeat(raceNodes-raceWorkers, func(i int) string { return fmt.Sprintf(`{"address": "10.10.0.1%d", "protocol_port": %d}`, i, port) })
		}
		f.balancer = f.call(ctx, f.user.LoadBalancer,
			`POST lbaas/loadbalancers {"loadbalancer": {"vip_subnet_id": %q, "listeners": [%s]}}`, f.subnet, repeat(2, func(i int) string {
				port := []int{6443, 50000}[i]
				return fmt.Sprintf(`{"name": "%d", "protocol": "TCP", "protocol_port": %[1]d, "default_pool": {"name": "%[1]d", "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN",
				"members": [%s], "healthmonitor": {"type": "TCP", "delay": 5, "timeout": 3, "max_retries": 3}}}`, port, members(port))
			}))
	})
	together(func() {
		group()
		f.call(ctx, neutron, `POST security-group-rules {"security_group_rules": [%s]}`, repeat(4, func(i int) string {
			return fmt.Sprintf(`{"security_group_id": %q, "direction": "ingress", "protocol": "tcp", "port_range_min": %d, "port_range_max": %[2]d}`, f.group, i+1)
		}))
	}, func() {
		f.router = f.call(ctx, neutron, `POST routers {"router": {"external_gateway_info": {"network_id": %q}}}`, external)
		subnet()
		f.call(ctx, neutron, `PUT routers/%s/add_router_interface {"subnet_id": %q}`, f.router, f.subnet)
		balancer()
		var shown struct {
			LoadBalancer struct {
				Port string `json:"vip_port_id"`
			}
		}
		f.check(cloudview.Get(ctx, f.user.LoadBalancer, "lbaas/loadbalancers/"+f.balancer, &shown))
		f.floatingIP = f.call(ctx, neutron, `POST floatingips {"floatingip": {"floating_network_id": %q, "port_id": %q}}`, external, shown.LoadBalancer.Port)
		f.await(ctx, f.user.LoadBalancer, "lbaas/loadbalancers?provisioning_status=ACTIVE", "loadbalancers", 1)
	}, func() {
		together(subnet, group)
		f.ports = strings.Fields(f.call(ctx, neutron, `POST ports {"ports": [%s]}`, repeat(raceNodes, func(i int) string {
			return fmt.Sprintf(`{"network_id": %q, "security_groups": [%q], "fixed_ips": [{"ip_address": "10.10.0.1%d"}]}`, f.network, f.group, i)
		})))
		f.each(ctx, f.user.Compute, fmt.Sprintf(`POST servers {"server": {"name": "bench", "flavorRef": %q, "networks": [{"port": %%q}], "block_device_mapping_v2":
			[{"boot_index": 0, "uuid": %q, "source_type": "image", "destination_type": "volume", "volume_size": 10, "delete_on_termination": true}]}}`, flavor, image), f.ports)
		f.await(ctx, f.user.Compute, "servers?status=ACTIVE", "servers", raceNodes)
	})
}

func (f *floor) remove(ctx context.Context) {
	neutron := f.user.Network
	balancer := start(func() {
		f.call(ctx, f.user.LoadBalancer, "DELETE lbaas/loadbalancers/%s?cascade=true", f.balancer)
		f.await(ctx, f.user.LoadBalancer, "lbaas/loadbalancers", "loadbalancers", 0)
	})
	together(balancer, func() {
		f.call(ctx, neutron, "DELETE floatingips/%s", f.floatingIP)
		f.call(ctx, neutron, `PUT routers/%s/remove_router_interface {"subnet_id": %q}`, f.router, f.subnet)
		f.call(ctx, neutron, "DELETE routers/%s", f.router)
	}, func() {
		servers, err := cloudview.List[cloudview.Ref](ctx, f.user.Compute, "servers", "servers")
		f.check(err)
		var ids []string
		for _, server := range servers {
			ids = append(ids, server.ID)
		}
		f.each(ctx, f.user.Compute, "DELETE servers/%s", ids)
		f.await(ctx, f.user.Compute, "servers", "servers", 0)
		f.each(ctx, neutron, "DELETE ports/%s", f.ports)
		f.call(ctx, neutron, "DELETE security-groups/%s", f.group)
		f.await(ctx, f.user.Volume, "volumes", "volumes", 0)
	})
	f.call(ctx, neutron, "DELETE networks/%s", f.network)
}

func (f *floor) check(err error) {
	if err != nil {
		f.fail(err)
	}
}

// call returns the IDs of what it made, separated by spaces.
func (f *floor) call(ctx context.Context, service *gophercloud.ServiceClient, format string, args ...any) string {
	ids, err := send(ctx, service, format, args...)
	f.check(err)
	return strings.Join(ids, " ")
}

func (f *floor) each(ctx context.Context, service *gophercloud.ServiceClient, format string, ids []string) {
	var calls sync.WaitGroup
	for _, id := range ids {
		calls.Go(func() { f.call(ctx, service, format, id) })
	}
	calls.Wait()
}

func (f *floor) named(ctx context.Context, service *gophercloud.ServiceClient, kind, name string) string {
	found, err := cloudview.List[struct{ ID, Name string }](ctx, service, kind, kind)
	for _, one := range found {
		if one.Name == name {
			return one.ID
		}
	}
	f.fail(cmp.Or(err, fmt.Errorf("the cloud's %s lack %q", kind, name)))
	return ""
}

// await polls a list until it has that length.
func (f *floor) await(ctx context.Context, service *gophercloud.ServiceClient, path, key string, length int) {
	pace := func(_, _ time.Duration) time.Duration { return 500 * time.Millisecond }
	f.check(wait.Paced(ctx, fmt.Sprintf("%s to list %d", path, length), sweepLimit, pace, func(ctx context.Context) (string, error) {
		listed, err := cloudview.List[cloudview.Ref](ctx, service, path, key)
		if err != nil || len(listed) == length {
			return "", err
		}
		return fmt.Sprint("it lists ", len(listed)), nil
	}))
}

// start begins work, and returns a function that waits for its end.
func start(work func()) func() {
	var running sync.WaitGroup
	running.Go(work)
	return running.Wait
}

func together(works ...func()) {
	var running sync.WaitGroup
	for _, work := range works {
		running.Go(work)
	}
	running.Wait()
}

// repeat writes the items of a JSON array.
func repeat(count int, item func(int) string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = item(i)
	}
	return strings.Join(items, ",")
}
