package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/shell"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

// upOptions serve up, and provision, which is its first half.
type upOptions struct {
	cluster.UpOptions
	noVerify bool
	planFile planFile
}

func (o *upOptions) addIdentityFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.Secrets, "secrets", "", "a file from \"talosctl gen secrets\", or the URL of a state, to use in place of new secrets")
	cmd.Flags().StringVar(&o.Talosconfig, "talosconfig", "", "an administrator's talosconfig, with which to rebuild a lost state folder or take over rotated CAs")
}

func (o *upOptions) addDrainFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.DeleteLocalData, "delete-local-data", false, "go on though volumes are destroyed or stranded, or pods without a controller are lost")
	cmd.Flags().DurationVar(&o.DrainTimeout, "drain-timeout", reconcile.DefaultDrainTimeout, "how long the pods of one node may take to leave")
}

func (o *upOptions) addFlags(cmd *cobra.Command) {
	o.addIdentityFlags(cmd)
	o.addDrainFlags(cmd)
	addBreakLeaseFlag(cmd, &o.BreakLease)
	cmd.Flags().BoolVar(&o.KeepContext, "keep-context", false, "add the cluster to your kubeconfig and talosconfig, but do not switch to it")
	cmd.Flags().BoolVar(&o.NoMerge, "no-merge", false, "leave your kubeconfig and talosconfig alone")
}

func newUpCommand(a *app) *cobra.Command {
	var opts upOptions
	cmd := a.newCommand(commandSpec{
		Use:   "up",
		Short: "Build the cluster in cluster.yaml, and check that it works",
		Long: `Create what the cluster lacks: the image, network, load balancer and servers,
etcd, the cloud controller manager, the CSI driver, the CNI, the add-ons, and the
controller that scales, heals and backs up. Then compare each ProviderID with Nova,
send requests through a new load balancer, and carry data between two pods on a
new volume.

On a running cluster, apply the file's edits: scale, replace, reconfigure and
upgrade its nodes, within etcd's quorum and the pods' disruption budgets. With
--pool or --limit, only so many nodes change, and the add-ons wait.

The cluster is added to your kubeconfig and talosconfig. You can stop the command
at any time and run it again; it goes on from what it finds in the cloud.`,
		Example: a.examples("up", "# Try an edit on one worker first", "up --pool general --limit 1",
			"# Make the changes that were reviewed, and no others", "up --plan plan.json",
			"# Another file and cloud, without the checks", "up -f prod.yaml --os-cloud prod --no-verify"),
		Flags:   clusterFlags | outputFlag | yesFlag | timingsFlag,
		Timeout: noTimeout, // A roll takes as long as there are nodes, and each wait has a timeout of its own.
		Check:   opts.readPlan,
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			if opts.noVerify {
				opts.Until = cluster.Installed
			}
			return runUp(ctx, a, c, "up", opts)
		},
	})
	opts.addFlags(cmd)
	opts.addScopeFlags(cmd)
	opts.addPlanFlags(cmd)
	cmd.Flags().BoolVar(&opts.noVerify, "no-verify", false, "skip the checks")
	return cmd
}

func newProvisionCommand(a *app) *cobra.Command {
	var opts upOptions
	var until string
	cmd := a.newCommand(commandSpec{
		Use:   "provision",
		Short: "Create and bootstrap the machines in cluster.yaml",
		Long: `Create the image, network, load balancer and servers, bootstrap etcd, and write
the kubeconfig and talosconfig. The nodes stay tainted until the cloud controller
manager is installed, which "` + string(Kubectl) + ` up" does.`,
		Example: a.examples("provision", "# Stop once OpenStack reports everything ACTIVE", "provision --wait=cloud"),
		Flags:   clusterFlags | outputFlag | yesFlag | timingsFlag,
		Timeout: noTimeout,
		Check: func() error {
			stage, ok := map[string]cluster.Stage{"nodes": cluster.Provisioned, "cloud": cluster.Active}[until]
			if !ok {
				return problem.Usage("--wait cannot be %q", until).Next("Choose nodes or cloud.")
			}
			opts.Until = stage
			return nil
		},
		OnCluster: func(ctx context.Context, c *ops.Cluster) error { return runUp(ctx, a, c, "provision", opts) },
	})
	opts.addFlags(cmd)
	cmd.Flags().StringVar(&until, "wait", "nodes", "how far to go: nodes, until they have registered, or cloud, until the servers are ACTIVE")
	completeFlag(cmd, "wait", "nodes", "cloud")
	return cmd
}

func runUp(ctx context.Context, a *app, c *ops.Cluster, command string, opts upOptions) error {
	again := a.fileCommand(a.name, command+scopeFlags(opts.Pools, opts.Limit))
	goOn := fmt.Sprintf("What was made stays. Go on with %q, or remove it with %q.", again, a.fileCommand(string(Kubectl), "down"))
	opts.Approve = func(plan *cluster.Plan) error {
		// Nobody should be led to delete a cluster that runs.
		if len(plan.Nodes) > 0 {
			goOn = fmt.Sprintf("What was done stays. Go on with %q.", again)
		}
		return a.approve(ctx, plan)
	}
	result, err := c.Up(ctx, opts.UpOptions)
	if opts.Plan != nil {
		goOn = fmt.Sprintf("What was done stays, so the plan no longer holds. %q saves what is left.", a.fileCommand(a.name, "plan --out FILE"))
	}
	if result == nil {
		return outcome(ctx, err, goOn)
	}
	if err != nil {
		err = outcome(ctx, err, "")
	}
	timed := struct {
		*cluster.UpResult
		Timings *progress.Timings `json:"timings,omitempty"`
	}{result, a.timings()}
	return errors.Join(a.print(timed, func(w *page) {
		printTimings(w, timed.Timings)
		if len(result.Proofs) > 0 {
			printChecks(w, result.Proofs)
		} else {
			printServers(w, result.Nodes)
		}
		printLeft(w, result.Scope)
		if err == nil {
			printNextStep(a, w, result, opts)
		}
	}), err)
}

func printNextStep(a *app, w *page, result *cluster.UpResult, opts upOptions) {
	state, next := "is up", "kubectl get nodes"
	switch {
	case result.Context == "":
		next = "kubectl --kubeconfig " + shell.Quote(result.Kubeconfig) + " get nodes"
	case opts.KeepContext:
		next = "kubectl --context " + shell.Quote(result.Context) + " get nodes"
	}
	switch opts.Until {
	case cluster.Active:
		state, next = "has its servers", a.fileCommand(a.name, "provision")
	case cluster.Provisioned:
		state, next = "is provisioned", a.fileCommand(string(Kubectl), "up")
	}
	if result.Scope != nil {
		next = a.fileCommand(a.name, "plan")
	}
	changed := ""
	if len(result.Changes) == 0 {
		changed = " Nothing was changed."
	}
	w.printf("\nCluster %s %s at %s.%s\nNext: %s\n", result.Cluster, state, result.Endpoint.URL, changed, next)
}
