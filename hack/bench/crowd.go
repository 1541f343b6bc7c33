package main

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
)

// The crowd is spread evenly over networks of its own.
const crowdPorts, crowdServers, crowdNetworks = 10_000, 2_000, 50

func (b *bench) crowd(ctx context.Context) error {
	var plans [2]samples
	var contenders []func() error
	for i, crowded := range []bool{false, true} {
		s, err := b.simulate(ctx, lab.Options{CloudOnly: true}, 3)
		if err != nil {
			return err
		}
		defer s.Close()
		image, err := s.upload(ctx, s.user, nil)
		if err == nil {
			err = s.provision(ctx, nil)
		}
		if err == nil && crowded {
			err = fill(ctx, s.user, image.ID)
		}
		if err != nil {
			return err
		}
		s.Simulator.SetDelays(simulator.Delays{Call: modelCall})
		contenders = append(contenders, func() error { return s.plan(ctx, &plans[i]) })
	}
	if err := alternate(b.rounds, contenders...); err != nil {
		return err
	}
	b.about("Simulator, %s a call, with %d ports and %d servers of other people's", brief(modelCall), crowdPorts, crowdServers)
	b.ratio("`plan` / `plan` without them", median(plans[1], wall), median(plans[0], wall), 2)
	b.atMost("calls", most(plans[1], calls), most(plans[0], calls), "")
	return nil
}

func fill(ctx context.Context, user *cloudview.Client, imageID string) error {
	log.Print("filling the project")
	flavors, err := cloudview.List[struct{ ID, Name string }](ctx, user.Compute, "flavors/detail", "flavors")
	if err != nil {
		return err
	}
	var flavorID string
	for _, flavor := range flavors {
		if flavor.Name == "m1.medium" {
			flavorID = flavor.ID
		}
	}
	for range crowdNetworks {
		network, err := send(ctx, user.Network, `POST networks {"network": {"name": "theirs"}}`)
		if err != nil {
			return err
		}
		if _, err := send(ctx, user.Network, `POST subnets {"subnet": {"network_id": %q, "ip_version": 4, "cidr": "192.168.0.0/24"}}`, network[0]); err != nil {
			return err
		}
		port := fmt.Sprintf(`{"name": "theirs", "network_id": %q}`, network[0])
		ports, err := send(ctx, user.Network, `POST ports {"ports": [%s]}`, port+strings.Repeat(","+port, crowdPorts/crowdNetworks-1))
		if err != nil {
			return err
		}
		for _, id := range ports[:crowdServers/crowdNetworks] {
			if _, err := send(ctx, user.Compute, `POST servers {"server": {"name": "theirs", "flavorRef": %q, "imageRef": %q, "networks": [{"port": %q}]}}`,
				flavorID, imageID, id); err != nil {
				return err
			}
		}
	}
	return nil
}
