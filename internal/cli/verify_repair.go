package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/repair"
	"github.com/openstack-talos/openstack-talos/internal/ops"
)

type repairOptions struct {
	ops.RepairOptions
	enabled bool
}

func (o *repairOptions) addFlags(a *app, cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&o.enabled, "repair", false, "fix nodes that joined without the external cloud provider")
	flags.StringVar(&o.Talosconfig.Path, "talosconfig", "", "for --repair: the talosconfig (default: $TALOSCONFIG, else ~/.talos/config)")
	flags.StringVar(&o.Talosconfig.Context, "talos-context", "", "for --repair: the talosconfig's context (default: its current one)")
	flags.StringSliceVar(&o.Talosconfig.Endpoints, "endpoints", nil, "for --repair: the Talos API's addresses (default: the talosconfig's)")
	flags.StringSliceVar(&o.Nodes, "nodes", nil, "for --repair: fix only these nodes, by name or address")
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

// approveRepair shows the steps of a repair, and asks.
func (a *app) approveRepair(ctx context.Context, plan *repair.Plan) error {
	if err := a.printRepair(plan.Steps); err != nil {
		return err
	}
	if plan.Refused != nil {
		a.progress().Warn("%d more cannot be repaired. The reasons follow at the end.", len(problem.Split(plan.Refused)))
	}
	return a.confirm(ctx, "Repair these nodes, one at a time? No machine reboots and no pod is evicted.")
}

func (a *app) printRepair(steps []repair.Step) error {
	if a.output.structured() {
		for _, step := range steps {
			a.progress().Notice("To repair %s at %s: %s", step.Node, step.Address, step.Action())
		}
		return nil
	}
	return a.print(nil, func(w io.Writer, _ bool) {
		fmt.Fprintln(w, "NODE\tADDRESS\tSERVER-ID\tREPAIR")
		for _, step := range steps {
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", step.Node, step.Address, step.ServerID, step.Action())
		}
		fmt.Fprintln(w)
	})
}
