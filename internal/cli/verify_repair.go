package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/repair"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

type repairOptions struct {
	enabled              bool
	talosconfig, context string
	endpoints, nodes     []string
}

func (o *repairOptions) addFlags(a *app, cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&o.enabled, "repair", false, "mend nodes that joined without the external cloud provider")
	flags.StringVar(&o.talosconfig, "talosconfig", "", "for --repair: the talosconfig (default: $TALOSCONFIG, else ~/.talos/config)")
	flags.StringVar(&o.context, "talos-context", "", "for --repair: the talosconfig's context (default: its current one)")
	flags.StringSliceVar(&o.endpoints, "endpoints", nil, "for --repair: the Talos API's addresses (default: the talosconfig's)")
	flags.StringSliceVar(&o.nodes, "nodes", nil, "for --repair: mend only these nodes, by name or address")
	a.addYesFlag(cmd)
}

func (o *repairOptions) check(cmd *cobra.Command) error {
	for _, name := range []string{"talosconfig", "talos-context", "endpoints", "nodes"} {
		if !o.enabled && cmd.Flags().Changed(name) {
			return problem.Usage("--%s has no effect without --repair", name).Next("Add --repair, or leave it out.")
		}
	}
	return nil
}

// connect returns the target with the talosconfig of the flags. The caller closes it.
func (o *repairOptions) connect(ctx context.Context, target *cluster.Target) (*cluster.Target, error) {
	// Without a home folder the read fails below, and names the flag.
	home, _ := os.UserHomeDir()
	path := cmp.Or(o.talosconfig, os.Getenv("TALOSCONFIG"), filepath.Join(home, ".talos", "config"))
	text, err := textfile.Read(path)
	if err != nil {
		return nil, problem.Usage("--repair needs the cluster's talosconfig: %w", err).Next("Name it with --talosconfig.")
	}
	route := target.Route
	route.Talos = &talos.Options{Talosconfig: text, Context: o.context, Endpoints: o.endpoints}
	target = target.Via(route)
	if _, err := target.Talos(ctx); err != nil {
		return nil, problem.Usage("%s: %w", path, err).
			Next("Check --talosconfig and --talos-context. One fresh from `talosctl gen config` has no endpoints: give a control plane's address with --endpoints.")
	}
	return target, nil
}

// runRepair reports whether the cluster is worth proving afterwards: it is not
// if the repair was refused or declined as a whole.
func runRepair(ctx context.Context, a *app, target *cluster.Target, opts repairOptions, nodes verify.NodesOptions) (prove bool, err error) {
	target, err = opts.connect(ctx, target)
	if err != nil {
		return false, err
	}
	defer target.Close()
	plan, err := repair.NewPlan(ctx, target, repair.Options{Nodes: opts.nodes, Expect: nodes.Expect, Wait: nodes.Wait})
	if err != nil {
		return false, err
	}
	if len(plan.Steps) == 0 {
		target.Report.Notice("There is no node that --repair can mend.")
		return plan.Refused == nil, plan.Refused
	}
	if a.output.structured() {
		for _, step := range plan.Steps {
			target.Report.Notice("To repair %s at %s: %s", step.Node, step.Address, step.Action())
		}
	} else if err := a.print(nil, func(w io.Writer, _ bool) {
		fmt.Fprintln(w, "NODE\tADDRESS\tSERVER-ID\tREPAIR")
		for _, step := range plan.Steps {
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", step.Node, step.Address, step.ServerID, step.Action())
		}
		fmt.Fprintln(w)
	}); err != nil {
		return false, err
	}
	if plan.Refused != nil {
		target.Report.Warn("%d more cannot be repaired. The reasons follow at the end.", len(problem.Split(plan.Refused)))
	}
	if err := a.confirm(ctx, "Repair these nodes, one at a time? No machine reboots and no pod is evicted."); err != nil {
		return false, errors.Join(plan.Refused, err)
	}
	return true, errors.Join(plan.Apply(ctx), plan.Refused)
}
