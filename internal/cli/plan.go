package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/loss"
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

func printPlan(a *app, w io.Writer, plan *cluster.Plan, wide bool) {
	fmt.Fprintf(w, "Cluster %s in project %s, region %s: Talos %s, Kubernetes %s\n", plan.Cluster, plan.Project, plan.Region, plan.TalosVersion, plan.KubernetesVersion)
	fmt.Fprintf(w, "Endpoint %s: %s\n", describeEndpoint(plan.Endpoint), plan.Endpoint.Reason)
	if plan.MTU > 0 {
		fmt.Fprintf(w, "The network's MTU is %d\n", plan.MTU)
	}
	if len(plan.Faults) > 0 {
		fmt.Fprintf(w, "\nThe cluster is not healthy, and \"up\" does not mend this:\n  %s\n", describeFaults(plan.Faults, "\n  "))
	} else if len(plan.Changes) == 0 {
		fmt.Fprintln(w, "\nNo changes.")
	}
	if len(plan.Changes) == 0 {
		return
	}
	nodes, others := nodeTable(plan)
	if len(others) > 0 {
		fmt.Fprintln(w)
	}
	printChanges(w, others, wide)
	printNodeChanges(w, nodes)
	printReleaseChanges(w, plan.Releases, wide)
	printLosses(w, plan.Losses)
	if len(plan.Quotas) > 0 {
		fmt.Fprintln(w)
		printQuotas(w, plan.Quotas)
	}
	fmt.Fprintf(w, "\n%s. Apply with: %s\n", counted(len(plan.Changes), "change"), a.fileCommand(a.name, "up"))
}

// printLosses leaves the local volumes to the rows of their nodes.
func printLosses(w io.Writer, losses []cluster.Loss) {
	heading := "\nThese take --delete-local-data:\n"
	for _, l := range losses {
		if l.Kind != loss.LocalVolume {
			fmt.Fprintf(w, "%s  ! %s\n", heading, l)
			heading = ""
		}
	}
}

func printQuotas(w io.Writer, quotas []cluster.Quota) {
	fmt.Fprintln(w, "QUOTA\tNEED\tFREE\tSHORT")
	for _, quota := range quotas {
		free, short := "no limit", "-"
		if quota.Unchecked {
			free = "unchecked"
		} else if quota.Free != nil {
			free = strconv.Itoa(*quota.Free)
		}
		if quota.Short > 0 {
			short = strconv.Itoa(quota.Short)
		}
		fmt.Fprintf(w, "%s\t%d\t%s\t%s\n", quota.Resource, quota.Need, free, short)
	}
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
