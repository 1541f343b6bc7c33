package cli

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/siderolabs/gen/xslices"
	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

func newPlanCommand(a *app) *cobra.Command {
	var opts upOptions
	var exitCode bool
	cmd := a.newCommand(commandSpec{
		Use:   "plan",
		Short: "Show what up would change, and check that the cloud can hold it",
		Long: `Read the cloud and the cluster, and list the changes that "up" would make, and
what happens to each running node. All that would stop the run is reported at
once: unknown names, edits that cannot be applied, and quotas that are short.
Nothing is written.`,
		Example: a.examples("plan", "# In a script: exit with 3 if the cluster differs from its file", "plan --exit-code"),
		Flags:   clusterFlags | outputFlag,
		Timeout: 10 * time.Minute,
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			if opts.noVerify {
				opts.Until = cluster.Installed
			}
			plan, findings := c.Plan(ctx, opts.UpOptions)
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
			if err := a.print(plan, func(w *page) { printPlan(a, w, plan) }); err != nil {
				return err
			}
			if exitCode && len(plan.Changes)+len(plan.Faults) > 0 {
				return errChangesPending
			}
			return nil
		},
	})
	opts.addIdentityFlags(cmd)
	opts.addScopeFlags(cmd)
	cmd.Flags().BoolVar(&opts.noVerify, "no-verify", false, "leave out the quota that the test load balancer needs")
	cmd.Flags().BoolVar(&exitCode, "exit-code", false, "exit with 3 if there are changes, or if the cluster is not healthy")
	return cmd
}

// nodeTable returns the running nodes if any of them changes, and the changes that their rows do not tell.
// A new node has no row, as it is among the changes with its server.
func nodeTable(plan *cluster.Plan) (rows []cluster.NodeChange, others []cluster.Change) {
	rows = xslices.Filter(plan.Nodes, func(node cluster.NodeChange) bool { return node.Action != api.NodeCreate })
	if !slices.ContainsFunc(rows, func(node cluster.NodeChange) bool { return node.Action != api.NodeNone }) {
		return nil, plan.Changes
	}
	for _, change := range plan.Changes {
		told := slices.ContainsFunc(rows, func(node cluster.NodeChange) bool {
			return change.Kind == "node" && node.Node == change.Name && node.Action != api.NodeNone && node.Action != api.NodeUnknown
		})
		if !told {
			others = append(others, change)
		}
	}
	return rows, others
}

func printNodeChanges(w *page, nodes []cluster.NodeChange) {
	if len(nodes) == 0 {
		return
	}
	w.println("\nNODE\tACTION\tWHY")
	for _, node := range nodes {
		why := node.Reason
		if len(node.LocalVolumes) > 0 {
			why += "; DESTROYS " + strings.Join(node.LocalVolumes, ", ") + ", which takes --delete-local-data"
		}
		w.printf("%s\t%s\t%s\n", node.Node, node.Action, why)
	}
	printConfigDiffs(w, nodes)
}

// printConfigDiffs shows a diff once, under all the nodes that have it.
func printConfigDiffs(w *page, nodes []cluster.NodeChange) {
	var diffs []string
	users := map[string][]string{}
	for _, node := range nodes {
		diff := strings.ReplaceAll(strings.Join(node.Diff, "\n  "), "\t", " ")
		if diff != "" && users[diff] == nil {
			diffs = append(diffs, diff)
		}
		users[diff] = append(users[diff], node.Node)
	}
	for _, diff := range diffs {
		w.printf("\nMachine config of %s:\n  %s\n", problem.List(users[diff]), diff)
	}
}

// printReleaseChanges lists the objects of a first install only in the wide form.
func printReleaseChanges(w *page, releases []cluster.ReleaseChange) {
	for _, release := range releases {
		if len(release.Diff) > 0 && (w.wide || release.Action != "create") {
			diff := strings.ReplaceAll(strings.Join(release.Diff, "\n  "), "\t", " ")
			w.printf("\nRelease %s in %s:\n  %s\n", release.Name, release.Namespace, diff)
		}
	}
}

func printPlan(a *app, w *page, plan *cluster.Plan) {
	w.printf("Cluster %s in project %s, region %s: Talos %s, Kubernetes %s\n",
		plan.Cluster, plan.Project, plan.Region, plan.TalosVersion, plan.KubernetesVersion)
	w.printf("Endpoint %s: %s\n", describeEndpoint(plan.Endpoint), plan.Endpoint.Reason)
	if plan.MTU > 0 {
		w.printf("The network's MTU is %d\n", plan.MTU)
	}
	for _, pool := range plan.Pools {
		w.printf("Pool %s\n", describePool(pool))
	}
	if len(plan.Faults) > 0 {
		w.printf("\nThe cluster is not healthy, and \"up\" does not fix this:\n  %s\n", describeFaults(plan.Faults, "\n  "))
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
	w.printf("\n%s. Apply with: %s\n", problem.Count(len(plan.Changes), "change"), a.fileCommand(a.name, "up"+planScopeFlags(plan)))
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
