// Package repair owns repairing nodes that joined their cluster without the
// external cloud provider, so that they need not be rebuilt.
package repair

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/parallel"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Options tunes a repair.
type Options struct {
	// Nodes limits the repair to these, by name or address.
	Nodes []string
	// Expect is as in verify.NodesOptions.
	Expect map[string]string
	// Wait limits the wait for each node. Zero stands for DefaultWait, which also caps it.
	Wait time.Duration
}

// Step is the repair of one node.
type Step struct {
	Node, Address, ServerID string
	// Patch is false if the node's config is right already, as after an interrupted repair.
	Patch bool
	// ready is whether the node was Ready before, and so must be afterwards.
	ready bool
}

// Action says what the step does.
func (s Step) Action() string {
	if s.Patch {
		return "patch its config (the kubelet restarts), then have the CCM initialise it"
	}
	return "have the CCM initialise it (its config is right already)"
}

// Plan is what a repair would do. Making one changes nothing.
type Plan struct {
	Steps []Step
	// Refused explains each node that needs this repair and cannot safely have it.
	// Faults of other kinds are left to verify.Nodes to explain.
	Refused error

	report progress.Reporter
	kube   *kube.Client
	talos  *talos.Client
	wait   time.Duration
}

// NewPlan finds the nodes that lack both ProviderID and taint, and for which
// the cloud controller manager would find the right server.
func NewPlan(ctx context.Context, target *cluster.Target, options Options) (*Plan, error) {
	result, err := verify.NodesOnce(ctx, target, options.Expect)
	if err != nil {
		return nil, err
	}
	steps, err := stepsFor(result.Nodes, options.Nodes)
	if err != nil {
		return nil, err
	}
	plan := &Plan{report: target.Report, wait: min(cmp.Or(options.Wait, DefaultWait), DefaultWait)}
	if len(steps) == 0 {
		return plan, nil
	}
	if plan.kube, err = target.Kube(ctx); err != nil {
		return nil, err
	}
	if plan.talos, err = target.Talos(ctx); err != nil {
		return nil, err
	}
	if err := plan.requireCCM(ctx); err != nil {
		return nil, err
	}

	refusals := make([]error, len(steps))
	parallel.Each(steps, 8, func(i int, step Step) {
		patched, err := plan.inspect(ctx, step)
		steps[i].Patch, refusals[i] = patched != nil, err
	})
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	for i, step := range steps {
		if refusals[i] == nil {
			plan.Steps = append(plan.Steps, step)
		}
	}
	plan.Refused = errors.Join(refusals...)
	return plan, nil
}

// stepsFor returns a step for each node that needs the repair. If any are wanted, by name or address, it keeps to those.
func stepsFor(nodes []api.NodeEvidence, wanted []string) ([]Step, error) {
	var steps []Step
	var names, addresses []string
	for _, node := range nodes {
		names = append(names, node.Name)
		addresses = append(addresses, node.Address)
		chosen := len(wanted) == 0 || slices.Contains(wanted, node.Name) || slices.Contains(wanted, node.Address)
		if chosen && node.Code == api.NotPatched {
			steps = append(steps, Step{Node: node.Name, Address: node.Address, ServerID: node.ServerID, ready: node.Ready})
		}
	}
	for _, name := range wanted {
		if name == "" || !slices.Contains(names, name) && !slices.Contains(addresses, name) {
			return nil, problem.Usage("--nodes: no node has the name or address %q", name).Next("%s", problem.Suggest(name, names))
		}
	}
	return steps, nil
}

// requireCCM guards the taint, which keeps new pods off a node until a CCM removes it.
func (p *Plan) requireCCM(ctx context.Context) error {
	state, err := ccm.Status(ctx, p.kube)
	if err != nil {
		return err
	}
	facts := ccm.Facts(state)
	facts.Leading = cluster.Probe(cluster.CCMLeads(ctx, p.kube, 0))
	fault := health.CCM(facts)
	if facts.Leading.Err != nil || fault == nil {
		return facts.Leading.Err
	}
	return problem.New("a repair needs a working %s: %s [%s]", fault.Subject, fault.Cause, fault.Code).
		Next("%s Then repair again.", fault.Next)
}
