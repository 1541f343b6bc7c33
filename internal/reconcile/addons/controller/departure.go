package controller

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Departure is what is left of a pool's scaling, once the file has ended that.
type Departure struct {
	Pool string
	// Nodes names the scaled servers that are to go.
	Nodes []string

	// claims are the NodeClaims of the controller's NodePool.
	claims []kube.NodeClaim
	// nodePool says that this still exists, and that a controller is at work which will delete it.
	nodePool bool
}

// Departures finds the pools whose scaled nodes must go. It refuses to take Karpenter or a template from nodes that the user's own objects ask for.
func Departures(file *spec.Cluster, state *cluster.Controller, scaled []infra.Server) (all []Departure, refusals error) {
	byPool, ended := map[string]Departure{}, map[string]bool{}
	inFile := func(name string) *spec.Pool {
		return pick.First(file.Workers, func(pool spec.Pool) bool { return pool.Name == name })
	}
	for _, nodePool := range state.NodePools {
		name := nodePool.Name
		if pool := inFile(name); nodePool.Labels[keys.Pool] != name || pool != nil && pool.Autoscale != nil {
			continue
		}
		claims := xslices.Filter(state.Claims, func(claim kube.NodeClaim) bool { return claim.Labels[kube.NodePoolLabel] == name })
		byPool[name], ended[name] = Departure{claims: claims, nodePool: state.Leading}, true
	}
	usersOwn := map[string][]string{}
	for _, server := range scaled {
		claim := pick.First(state.Claims, func(claim kube.NodeClaim) bool { return claim.Name == server.Claim() })
		served := serves(file, server.Pool())
		switch {
		case claim != nil && ended[claim.Labels[kube.NodePoolLabel]], !served && (claim == nil || claim.DeletionTimestamp != nil):
			departure := byPool[server.Pool()]
			departure.Nodes = append(departure.Nodes, server.NodeName())
			byPool[server.Pool()] = departure
		case !served:
			usersOwn[server.Pool()] = append(usersOwn[server.Pool()], server.NodeName())
		}
	}
	for _, pool := range slices.Sorted(maps.Keys(usersOwn)) {
		refusals = errors.Join(refusals,
			problem.New("%s: the file ends the scaling of the pool %s, and NodePools or NodeClaims of your own still have nodes of it: %s",
				file.Locate("workers"), pool, problem.List(usersOwn[pool])).
				Next("Delete those, and wait for the nodes to go. Or keep the pool, and set controller.ownNodePools."))
	}
	for _, pool := range slices.Sorted(maps.Keys(byPool)) {
		departure := byPool[pool]
		departure.Pool = pool
		all = append(all, departure)
	}
	return all, refusals
}

// serves reports whether Karpenter can build nodes of a pool, if only for the user's own NodePools.
func serves(file *spec.Cluster, name string) bool {
	return file.Scales() && slices.ContainsFunc(file.Workers, func(pool spec.Pool) bool { return pool.Name == name })
}

// WithoutAutoscale returns settings under which Karpenter only empties the controller's NodePools.
func WithoutAutoscale(s *controllerconfig.Settings) *controllerconfig.Settings {
	return &controllerconfig.Settings{Owner: s.Owner, ProjectID: s.ProjectID, Karpenter: true}
}

// Drain waits for departures. The controller does the work, once its settings no longer scale the pool.
type Drain struct {
	File    *spec.Cluster
	Project infra.Project
	// Timeout is for each node.
	Timeout time.Duration
	// DeleteLocalData also removes the nodes that the controller would keep for their volumes.
	DeleteLocalData bool
}

// Await returns once nothing is left of a departure, or of nodes that the pool has gained since.
func (d Drain) Await(ctx context.Context, task *progress.Task, client *kube.Client, planned Departure) error {
	fleet, released := infra.NewFleet(d.Project), map[string]bool{}
	timeout := d.Timeout * time.Duration(max(len(planned.Nodes), 1))
	err := wait.For(ctx, "the scaled nodes of the pool "+planned.Pool+" to go", timeout, func(ctx context.Context) (string, error) {
		left, err := d.remains(ctx, client, fleet, planned)
		if err != nil {
			return kube.Pending(err, kube.TimedOut)
		}
		for _, claim := range left.claims {
			if !d.DeleteLocalData || released[claim.Name] {
				continue
			}
			err := client.AnnotateNodeClaim(ctx, claim.Name, keys.DeleteLocalData, "true")
			if err == nil {
				err = client.DeleteNodeClaim(ctx, claim.Name)
			}
			if err != nil {
				return kube.Pending(err, kube.TimedOut)
			}
			released[claim.Name] = true
		}
		task.Status("%s", left.pending())
		return left.pending(), nil
	})
	// The controller tidies with a delay, and may be uninstalled next.
	if err == nil && !serves(d.File, planned.Pool) {
		err = fleet.TidyPool(ctx, planned.Pool)
	}
	if err == nil {
		task.Result("gone")
	}
	return wait.Advise(err, "The controller goes on by itself, if it runs. `doctor` and `kubectl describe nodeclaims` say what keeps a node. Then run `up` again.")
}

// remains asks Kubernetes first, as a NodeClaim outlives its server.
func (d Drain) remains(ctx context.Context, client *kube.Client, fleet *infra.Fleet, planned Departure) (left Departure, err error) {
	state := &cluster.Controller{Leading: planned.nodePool}
	state.NodePools, err = client.NodePools(ctx)
	if err != nil {
		return left, err
	}
	state.Claims, err = client.NodeClaims(ctx)
	if err != nil {
		return left, err
	}
	servers, err := fleet.Servers(ctx, 2*time.Second)
	if err != nil {
		return left, err
	}
	all, err := Departures(d.File, state, xslices.Filter(servers, func(server infra.Server) bool { return server.Claim() != "" }))
	return *cmp.Or(pick.First(all, func(found Departure) bool { return found.Pool == planned.Pool }), &left), err
}

func (d Departure) pending() string {
	switch {
	case len(d.Nodes) > 0:
		return "draining " + problem.List(d.Nodes)
	case len(d.claims) > 0:
		return "the NodeClaim " + d.claims[0].Name + " is still there"
	case d.nodePool:
		return "its NodePool is still there"
	}
	return ""
}
