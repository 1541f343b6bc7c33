package cli

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

type planOptions struct {
	up       upOptions
	exitCode bool
}

func newPlanCommand(a *app) *cobra.Command {
	var opts planOptions
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show what up would change, and check that the cloud can hold it",
		Long: `Read the cloud and the cluster, and list the changes that "up" would make, and
what happens to each running node. All that would stop the run is reported at
once: unknown names, edits that cannot be applied, and quotas that are short.
Nothing is written.`,
		Example: a.examples("plan", "# In a script: exit with 3 if the cluster differs from its file", "plan --exit-code"),
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return runPlan(cmd.Context(), a, opts) },
	}
	a.addClusterFlags(cmd)
	a.addOutputFlag(cmd)
	a.addTimeoutFlag(cmd, 10*time.Minute)
	opts.up.addIdentityFlags(cmd)
	cmd.Flags().BoolVar(&opts.up.noVerify, "no-verify", false, "leave out the quota that the test load balancer needs")
	cmd.Flags().BoolVar(&opts.exitCode, "exit-code", false, "exit with 3 if there are changes, or if the cluster is not healthy")
	return cmd
}

func runPlan(ctx context.Context, a *app, opts planOptions) error {
	c, err := a.selector(ctx).File()
	if err != nil {
		return err
	}
	if opts.up.noVerify {
		opts.up.Until = cluster.Installed
	}
	plan, findings := c.Plan(ctx, opts.up.UpOptions)
	if plan == nil {
		return findings
	}
	for _, warning := range plan.Warnings {
		a.progress().Warn("%s", warning)
	}
	// A plan that cannot be applied would mislead, but its quotas tell what to ask for.
	if findings != nil {
		if slices.ContainsFunc(plan.Quotas, func(quota cluster.Quota) bool { return quota.Short > 0 }) {
			plan.Changes = []cluster.Change{}
			_ = a.print(plan, func(w io.Writer, _ bool) { printQuotas(w, plan.Quotas) }) // The findings matter more.
		}
		return findings
	}
	if err := a.print(plan, func(w io.Writer, wide bool) { printPlan(a, w, plan, wide) }); err != nil {
		return err
	}
	if opts.exitCode && len(plan.Changes)+len(plan.Faults) > 0 {
		return errChangesPending
	}
	return nil
}
