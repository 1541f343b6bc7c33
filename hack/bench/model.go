package main

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
)

// The model of a real cloud. A boot includes its volume, and a load balancer takes as long to go as to come.
const (
	modelCall         = 100 * time.Millisecond
	modelBoot         = 60 * time.Second
	modelLoadBalancer = 90 * time.Second
)

// dictated is the least time in which anything could build and check a cluster on such a cloud.
func dictated(d simulator.Delays) time.Duration {
	const (
		// The login, the network, the subnet, the ports, the creates, and the read that finds them ACTIVE.
		building = 6
		// The CCM's login, its create, the read that finds it ACTIVE, and the floating IP.
		proving = 4
		// The deletes of the floating IP and the load balancer, and the read that finds it gone.
		removing = 3
	)
	// The CCM is installed through the API's load balancer, so the two are not built side by side.
	return max(d.LoadBalancer, d.Server) + 2*d.LoadBalancer + (building+proving+removing)*d.Call
}

// stagger keeps one round's Kubernetes from starting while another's does.
const stagger = 12 * time.Second

// model runs its rounds side by side, each in a lab of its own, as they mostly wait.
func (b *bench) model(ctx context.Context) error {
	speedUp := time.Duration(b.speedUp)
	delays := simulator.Delays{Call: modelCall / speedUp, Server: modelBoot / speedUp, LoadBalancer: modelLoadBalancer / speedUp}
	ups, plans := make([]samples, b.rounds), make([]samples, b.rounds)
	rounds, ctx := errgroup.WithContext(ctx)
	for round := range b.rounds {
		rounds.Go(func() error {
			if err := wait.Sleep(ctx, time.Duration(round)*stagger); err != nil {
				return err
			}
			s, err := b.simulate(ctx, lab.Options{Delays: delays}, 3)
			if err != nil {
				return err
			}
			defer s.Close()
			if err := s.measure(ctx, &ups[round], kubectlPlugin, "up", "--timings", "-o", "json"); err != nil {
				return err
			}
			return s.measure(ctx, &plans[round], kubectlPlugin, "plan", "--exit-code")
		})
	}
	if err := rounds.Wait(); err != nil {
		return err
	}
	up := slices.Concat(ups...)
	b.about("A model, on the simulator: load balancer %s, volume and boot %s, %s a call", brief(delays.LoadBalancer), brief(delays.Server), brief(delays.Call))
	b.ratio("`up` to verified / the path that the delays dictate", median(up, wall), dictated(delays), 1.10)
	b.atMost("calls of `plan` on the running cluster", most(slices.Concat(plans...), calls), 30, "")
	if b.speedUp > 1 {
		b.note("The model ran %d times as fast, and Kubernetes and the CCM did not. Their share of the ratio is that much too high.", b.speedUp)
	}
	return b.profile("`up` in the model", up)
}
