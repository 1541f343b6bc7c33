package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/shell"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

func newDownCommand(a *app) *cobra.Command {
	var opts cluster.DownOptions
	cmd := a.newCommand(commandSpec{
		Use:   "down",
		Short: "Remove the cluster, and what its cloud controller manager made",
		Long: `List what the cluster owns, ask for the cluster's name, and delete it,
along with the load balancers, floating IPs and security groups of its Services.
Then read the cloud again to see that nothing is left. What cannot be deleted
holds up only what depends on it, and is named at the end.

The cluster need not be running. Data volumes, floating IPs that you brought or
annotated to keep, and the Talos image stay. The secrets are set aside in the state folder.
What was adopted stays, unless you pass --delete-adopted.`,
		Example: a.examples("down", "# In a script, data volumes included", "down --yes --delete-volumes",
			"# Without the state folder", "down --cluster-id 0123456789ab"),
		Flags:     clusterFlags | outputFlag | yesFlag | timingsFlag,
		Timeout:   time.Hour,
		OnCluster: func(ctx context.Context, c *ops.Cluster) error { return runDown(ctx, a, c, opts) },
	})
	addBreakLeaseFlag(cmd, &opts.BreakLease)
	flags := cmd.Flags()
	flags.StringVar(&opts.ClusterID, "cluster-id", "", "the cluster's ID, if its state folder is gone")
	flags.BoolVar(&opts.ReleaseFloatingIPs, "release-floating-ips", false, "release the Services' floating IPs even if the cluster cannot say which to keep")
	flags.BoolVar(&opts.DeleteVolumes, "delete-volumes", false, "delete the cluster's data volumes too")
	flags.BoolVar(&opts.DeleteAdopted, "delete-adopted", false, "delete what was adopted too, unless something else uses it")
	return cmd
}

func runDown(ctx context.Context, a *app, c *ops.Cluster, opts cluster.DownOptions) error {
	opts.Approve = func(removal *cluster.Removal) error {
		// With -o json, stderr is for programs too.
		if !a.yes || a.output != outputJSON {
			a.showRemoval(removal)
		}
		if removal.AdoptedNodesStay {
			return a.confirmName(ctx, "Remove what was built since the adoption, with all data on those nodes?", removal.Cluster)
		}
		return a.confirmName(ctx, "Remove it, with all data on its nodes?", removal.Cluster)
	}
	removal, err := c.Down(ctx, opts)
	if err != nil {
		again := "down"
		if opts.ClusterID != "" {
			again += " --cluster-id " + shell.Quote(opts.ClusterID)
		}
		if opts.DeleteAdopted {
			again += " --delete-adopted" // Without it, the rest would stay and lose its record.
		}
		return outcome(ctx, err, fmt.Sprintf("The removal is not finished. Go on with %q.", a.fileCommand(a.name, again)))
	}
	timed := struct {
		*cluster.Removal
		Timings *progress.Timings `json:"timings,omitempty"`
	}{removal, a.timings()}
	return a.print(timed, func(w *page) {
		printTimings(w, timed.Timings)
		switch {
		case removal.AdoptedNodesStay:
			w.printf("Only the adopted part of the cluster %s is left. `down --delete-adopted` deletes it, and `adopt --undo` lets go of it.\n", removal.Cluster)
		case len(removal.Changes) == 0:
			w.printf("The project holds nothing of the cluster %s to remove.\n", removal.Cluster)
		default:
			w.printf("Cluster %s is gone.\n", removal.Cluster)
		}
		printKept(w, "Kept:", removal.Kept)
		if removal.SecretsDir != "" {
			w.printf("Its secrets are set aside in %s.\n", removal.SecretsDir)
		}
	})
}

// showRemoval lists on stderr what goes, what stays, and what is in the way.
func (a *app) showRemoval(removal *cluster.Removal) {
	w := &page{wide: a.output == outputWide}
	what := "the cluster"
	if removal.AdoptedNodesStay {
		what = "what was built since the adoption of the cluster"
	}
	w.printf("This removes %s %s (%s):\n", what, removal.Cluster, removal.ID)
	printRemovals(w, removal.Changes)
	printKept(w, "This stays:", removal.Kept)
	if len(removal.Blockers) > 0 {
		w.println("This holds up a part of it. The rest goes all the same:")
	}
	for _, blocker := range removal.Blockers {
		w.println("    " + strings.ReplaceAll(blocker, "\n", "\n    "))
	}
	fmt.Fprint(a.errOut, align(2, w.String()))
}

// printRemovals lists like things together. Unless wide, it folds a long run of
// those that differ only in name, but never what holds data or belongs to a Service.
func printRemovals(w *page, changes []cluster.Change) {
	const longestRun, named = 6, 2
	kinds := []string{
		"server", "boot volumes", "boot volume", "volume", "load balancer", "floating IP", "application credential",
		"port", "server group", "security group", "router interface", "router", "network",
	}
	changes = slices.Clone(changes)
	slices.SortStableFunc(changes, func(a, b cluster.Change) int {
		return cmp.Or(slices.Index(kinds, a.Kind)-slices.Index(kinds, b.Kind), cmp.Compare(a.Detail, b.Detail))
	})
	var lines []cluster.Change
	folded := false
	for len(changes) > 0 {
		line, run := changes[0], 1
		for run < len(changes) && changes[run].Kind == line.Kind && changes[run].Detail == "" {
			run++
		}
		if w.wide || run <= longestRun {
			run = 1
		} else {
			line.Kind, line.Name = problem.Count(run, line.Kind), ""
			line.Detail = fmt.Sprintf("%s, %s and %d more", changes[0].Name, changes[1].Name, run-named)
			folded = true
		}
		lines = append(lines, line)
		changes = changes[run:]
	}
	printChanges(w, lines, true)
	if folded {
		w.println("  With -o wide, each is named.")
	}
}

func printKept(w *page, title string, kept []cluster.Kept) {
	if len(kept) > 0 {
		w.println(title)
	}
	for _, resource := range kept {
		w.printf("    %s %s\t%s\n", resource.Kind, cmp.Or(resource.Name, resource.ID), resource.Reason)
	}
}
