package ops

import (
	"context"
	"errors"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

// nodesProofWait allows for the CCM to take its lead and for the CNI to start.
const nodesProofWait = 10 * time.Minute

// Verify proves the nodes, a load balancer and a volume. The error holds the findings of those that did not pass.
func (c *Cluster) Verify(ctx context.Context) ([]verify.Result, error) {
	target, observed, err := c.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return prove(ctx, target, expectedNodes(observed.Launched()))
}

func prove(ctx context.Context, target *cluster.Target, expected map[string]string) ([]verify.Result, error) {
	nodes := verify.Nodes(ctx, target, verify.NodesOptions{Expect: expected, Wait: nodesProofWait})
	if err := nodes.Err(); err != nil {
		unproved := errors.New("the nodes were not proved")
		return []verify.Result{nodes, verify.Stopped(verify.LoadBalancerCheck, unproved), verify.Stopped(verify.VolumeCheck, unproved)}, err
	}
	balancer, volume := verify.Both(ctx, target, verify.LoadBalancerOptions{}, verify.VolumeOptions{})
	return []verify.Result{nodes, balancer, volume}, verify.Errs(balancer, volume)
}

// ExpectedNodes maps the name of each Node that the cluster should have to its server's ID.
func (c *Cluster) ExpectedNodes(ctx context.Context) (map[string]string, error) {
	_, observed, err := c.Existing(ctx)
	if err != nil {
		return nil, err
	}
	return expectedNodes(observed.Launched()), nil
}

// expectedNodes maps each Node's name to its server.
func expectedNodes(servers []infra.Server) map[string]string {
	expected := map[string]string{}
	for _, server := range servers {
		expected[server.NodeName()] = server.ID
	}
	return expected
}
