package ops

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/repair"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
)

// RepairOptions adjust the repair of nodes that joined without the external cloud provider.
type RepairOptions struct {
	// Talosconfig.Path defaults to the file that talosctl would read.
	Talosconfig Talosconfig
	// Nodes limits the repair to these, by name or address.
	Nodes []string
	// Approve sees a plan that has steps, and stops the repair with an error.
	Approve func(*repair.Plan) error
}

// repairNodes reports whether the cluster is worth checking afterwards.
// It is not if the repair was refused or declined as a whole.
func repairNodes(ctx context.Context, target *cluster.Target, opts RepairOptions, nodes verify.NodesOptions) (worthChecking bool, err error) {
	target, err = connectForRepair(ctx, target, opts.Talosconfig)
	if err != nil {
		return false, err
	}
	defer target.Close()
	plan, err := repair.NewPlan(ctx, target, repair.Options{Nodes: opts.Nodes, Expect: nodes.Expect, Wait: nodes.Wait})
	if err != nil {
		return false, err
	}
	if len(plan.Steps) == 0 {
		target.Report.Notice("There is no node that --repair can fix.")
		return plan.Refused == nil, plan.Refused
	}
	if err := opts.Approve(plan); err != nil {
		return false, errors.Join(plan.Refused, err)
	}
	return true, errors.Join(plan.Apply(ctx), plan.Refused)
}

// connectForRepair returns the target with a connection to Talos. The caller closes it.
func connectForRepair(ctx context.Context, target *cluster.Target, config Talosconfig) (*cluster.Target, error) {
	// Without a home folder the read fails below, and names the flag.
	home, _ := os.UserHomeDir()
	config.Path = cmp.Or(config.Path, target.Options.Getenv("TALOSCONFIG"), filepath.Join(home, ".talos", "config"))
	target, err := config.route(target)
	if err != nil {
		return nil, problem.Usage("--repair needs the cluster's talosconfig: %w", err).Next("Name it with --talosconfig.")
	}
	if _, err := target.Talos(ctx); err != nil {
		return nil, problem.Usage("%s: %w", config.Path, err).Next("Check --talosconfig and --talos-context. " +
			"One fresh from `talosctl gen config` has no endpoints: give a control plane's address with --endpoints.")
	}
	return target, nil
}
