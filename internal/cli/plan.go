package cli

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/shell"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

func newPlanCommand(a *app) *cobra.Command {
	var opts upOptions
	var exitCode, allowUnchecked bool
	cmd := a.newCommand(commandSpec{
		Use:   "plan",
		Short: "Show what up would change, and check that the cloud can hold it",
		Long: `Read the cloud and the cluster, and list the changes that "up" would make, and
what happens to each running node. All that would stop the run is reported at
once: unknown names, edits that cannot be applied, and quotas that are short.
Nothing is changed. --out saves the plan, without secrets, for "up --plan".

Without the cluster's secrets, or with a login that only reads, compare what a
reader can, and list the rest. KUBECONFIG and TALOSCONFIG then let it see more.`,
		Example: a.examples("plan", "# In a script: exit with 3 if the cluster differs from its file", "plan --exit-code",
			"# On a pull request: save the plan, and write a comment", "plan --out plan.json -o markdown"),
		Flags:   clusterFlags,
		Timeout: 10 * time.Minute,
		Check: func() error {
			if allowUnchecked && !exitCode {
				return problem.Usage("--allow-unchecked needs --exit-code").Next("Add it, or leave the flag out.")
			}
			return nil
		},
		Open: ops.Selector.FileToCompare,
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			if opts.noVerify {
				opts.Until = cluster.Installed
			}
			plan, findings := makePlan(ctx, c, opts.UpOptions, opts.planFile)
			if findings != nil && a.output == outputMarkdown && ctx.Err() == nil {
				return errors.Join(findings, a.write([]byte(markdownRefusal(c.Spec.Name, a.secrets.Error(findings)))))
			}
			if plan == nil {
				return findings
			}
			for _, warning := range plan.Warnings {
				a.report.Warn("%s", warning)
			}
			// A plan that cannot be applied would mislead, but its quotas tell what to ask for.
			if findings != nil {
				if slices.ContainsFunc(plan.Quotas, func(quota cluster.Quota) bool { return quota.Short > 0 }) {
					plan.Changes = []cluster.Change{}
					_ = a.print(plan, func(w *page) { printQuotas(w, plan.Quotas) }) // The findings matter more.
				}
				return findings
			}
			if err := a.showPlan(plan, opts.planFile); err != nil {
				return err
			}
			if exitCode && len(plan.Changes)+len(plan.Faults) > 0 {
				return errChangesPending
			}
			if exitCode && !allowUnchecked {
				return refuseUnchecked(ctx, c, plan)
			}
			return nil
		},
	})
	cmd.Flags().VarP(planFormat{&a.output}, "output", "o", "output format: json, yaml, wide or markdown")
	completeFlag(cmd, "output", "json", "yaml", "wide", "markdown")
	cmd.Flags().Var(&opts.planFile, "out", "save the plan in this file, for \"up --plan\"")
	opts.addIdentityFlags(cmd)
	opts.addScopeFlags(cmd)
	cmd.Flags().BoolVar(&opts.noVerify, "no-verify", false, "leave out the quota that the test load balancer needs")
	cmd.Flags().BoolVar(&exitCode, "exit-code", false, "exit with 3 if there are changes, or if the cluster is not healthy")
	cmd.Flags().BoolVar(&allowUnchecked, "allow-unchecked", false, "with --exit-code, accept that a login which may write lacks the cluster's secrets")
	return cmd
}

// printReleaseChanges lists the objects of a first install only in the wide form.
func printReleaseChanges(w *page, releases []cluster.ReleaseChange) {
	for _, release := range releases {
		if len(release.Diff) > 0 && (w.wide || release.Action != "create") {
			printDiff(w, "Release "+release.Name+" in "+release.Namespace, release.Diff)
		}
	}
}

func (a *app) showPlan(plan *cluster.Plan, saved planFile) error {
	if a.output == outputMarkdown {
		return a.write([]byte(markdownPlan(plan)))
	}
	apply := "up" + planScopeFlags(plan)
	if saved != "" {
		apply = "up --plan " + shell.Quote(string(saved))
	}
	return a.print(plan, func(w *page) { printPlan(w, plan, a.fileCommand(a.name, apply)) })
}

func printPlan(w *page, plan *cluster.Plan, apply string) {
	w.printf("Cluster %s in project %s, region %s: Talos %s, Kubernetes %s\n",
		plan.Cluster, plan.Project, plan.Region, plan.TalosVersion, plan.KubernetesVersion)
	w.printf("Endpoint %s: %s\n", describeEndpoint(plan.Endpoint), plan.Endpoint.Reason)
	if plan.MTU > 0 {
		w.printf("The network's MTU is %d\n", plan.MTU)
	}
	for _, pool := range plan.Pools {
		w.printf("Pool %s\n", describePool(pool))
	}
	printUnchecked(w, plan.Unchecked)
	if len(plan.Faults) > 0 {
		w.printf("\nThe cluster is not healthy, and \"up\" does not fix this:\n  %s\n", describeFaults(plan.Faults, "\n  "))
	} else if len(plan.Changes) == 0 && len(plan.Unchecked) > 0 {
		w.println("\nWhat was compared matches the file.")
	} else if len(plan.Changes) == 0 {
		w.printf("\nNo changes%s.\n", strings.Replace(planScopeFlags(plan), " ", " within ", 1))
	}
	if len(plan.Changes) == 0 {
		printLeft(w, plan.Scope)
		return
	}
	nodes, others := nodeTable(plan)
	if len(others) > 0 {
		w.println()
	}
	printChanges(w, others, w.wide)
	printNodeChanges(w, nodes)
	printReleaseChanges(w, plan.Releases)
	printLosses(w, plan.Losses)
	printLeft(w, plan.Scope)
	if len(plan.Quotas) > 0 {
		w.println()
		printQuotas(w, plan.Quotas)
	}
	w.printf("\n%s. Apply with: %s\n", problem.Count(len(plan.Changes), "change"), apply)
}

// printLosses leaves the local volumes to the rows of their nodes.
func printLosses(w *page, losses []cluster.Loss) {
	heading := "\nThese take --delete-local-data:\n"
	for _, l := range losses {
		if l.Kind != loss.LocalVolume {
			w.printf("%s  ! %s\n", heading, l)
			heading = ""
		}
	}
}

func printQuotas(w *page, quotas []cluster.Quota) {
	w.println("QUOTA\tNEED\tFREE\tSHORT")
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
		w.printf("%s\t%d\t%s\t%s\n", quota.Resource, quota.Need, free, short)
	}
}
