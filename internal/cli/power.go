package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func newStopCommand(a *app) *cobra.Command {
	var opts api.StopOptions
	cmd := a.newCommand(commandSpec{
		Use:   "stop",
		Short: "Shelve the cluster's servers until \"start\"",
		Long: `Take a snapshot of etcd, pause healing and scaling, and shelve every server, the
workers first. Root disks, volumes and addresses stay. Then list what the cloud
may still charge for.

Nova keeps the disk of a server without a boot volume as an image. It holds the
node's secrets, and the project's members can read it until "start".`,
		Example:   a.examples("stop", "# In a nightly job", "stop --yes"),
		Flags:     clusterFlags | outputFlag | yesFlag,
		Timeout:   noTimeout,
		OnCluster: func(ctx context.Context, c *ops.Cluster) error { return runStop(ctx, a, c, opts) },
	})
	addBreakLeaseFlag(cmd, &opts.BreakLease)
	cmd.Flags().BoolVar(&opts.Force, "force", false, "go on if no snapshot can be taken, or the controller cannot be paused")
	cmd.Flags().BoolVar(&opts.DeleteLocalData, "delete-local-data", false, "go on though a flavor has an ephemeral disk, which shelving erases")
	return cmd
}

func runStop(ctx context.Context, a *app, c *ops.Cluster, opts api.StopOptions) error {
	opts.Approve = func(power *api.Power) error {
		return a.confirm(ctx, fmt.Sprintf("Stop the cluster %s with all its workloads, and shelve %s?", power.Cluster, problem.Count(len(power.Changes), "server")))
	}
	start := a.fileCommand(a.name, "start")
	power, err := c.Stop(ctx, opts)
	if err != nil {
		return outcome(ctx, err, fmt.Sprintf("The stop is not finished. Go on with %q, or go back with %q.", a.fileCommand(a.name, "stop"), start))
	}
	return a.print(power, func(w *page) {
		w.printf("Cluster %s is stopped.\n", power.Cluster)
		if power.Snapshot != "" {
			w.printf("Its snapshot of etcd is %s.\n", power.Snapshot)
		}
		printBillable(w, power.Billable)
		w.printf("Next: %s\n", start)
	})
}

func printBillable(w *page, billable []api.Billable) {
	if len(billable) == 0 {
		return
	}
	nouns := map[api.Resource]string{api.ResourceLoadBalancer: "load balancer", api.ResourceFloatingIP: "floating IP"}
	w.println("\nThe cloud may still charge for:")
	for _, item := range billable {
		noun, known := nouns[item.Resource]
		if !known {
			noun = string(item.Resource)
		}
		what := problem.Count(item.Count, noun)
		if item.Unchecked {
			what = noun + "s, unchecked"
		} else if item.GiB > 0 {
			what += ", " + strconv.Itoa(item.GiB) + " GiB"
		}
		w.printf("  %s\t%s\n", what, item.Detail)
	}
	w.printf("Shelved servers count against the quota of servers, and on most clouds that of cores and RAM.\n\n")
}

func newStartCommand(a *app) *cobra.Command {
	var opts api.StartOptions
	cmd := a.newCommand(commandSpec{
		Use:   "start",
		Short: "Wake a stopped cluster",
		Long: `Start every server of the cluster that is shelved or shut off, in the zone that
it was in. Wait until the nodes are Ready, and let healing and scaling go on.
Edits of the file wait for "up".`,
		Example: a.examples("start"),
		Flags:   clusterFlags | outputFlag,
		Timeout: noTimeout,
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			power, err := c.Start(ctx, opts)
			if err != nil {
				return outcome(ctx, err, fmt.Sprintf("What has started keeps running. Go on with %q.", a.fileCommand(a.name, "start")))
			}
			return a.print(power, func(w *page) {
				w.printf("Cluster %s is started.\nNext: %s\n", power.Cluster, a.fileCommand(a.name, "status"))
			})
		},
	})
	addBreakLeaseFlag(cmd, &opts.BreakLease)
	return cmd
}
