package cli

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/shell"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

func newEtcdRestoreCommand(a *app) *cobra.Command {
	var opts ops.RestoreOptions
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Bring the cluster back from a snapshot of etcd",
		Long: `Delete every control plane that is left, build new ones behind the same endpoint,
and start etcd from the snapshot, which "-" reads from stdin. The workers rejoin.
Then the cloud credential is reissued, Nodes without a server are deleted, and load
balancers and volumes that the snapshot does not know are listed.

All that was written since the snapshot is lost, so the command refuses while etcd has
a quorum, or may have one. It saves each old member first, and refuses to delete one
that is off or holds volumes. You can stop it at any time and run it again.

With a file of another name and --secrets, it builds a copy, as for a drill, which
is cut off from the original's load balancers, floating IPs and volumes, and
lacks the Secrets with a login to OpenStack.`,
		Example: a.examples("etcd restore demo.snapshot.age", "# A cluster that \"down\" removed",
			"etcd restore demo.snapshot --secrets secrets.yaml", "# A drill, beside the original",
			"etcd restore demo.snapshot -f drill.yaml --secrets .openstack-talos/demo/secrets.yaml"),
		Args: cobra.ExactArgs(1),
	}
	node := addOptionalNodeFlag(cmd, "the control plane whose successor recovers etcd (default: any)")
	a.addClusterFlags(cmd)
	a.addOutputFlag(cmd)
	a.addYesFlag(cmd)
	a.addTimeoutFlag(cmd, 0)
	addBreakLeaseFlag(cmd, &opts.BreakLease)
	flags := cmd.Flags()
	flags.StringVar(&opts.Secrets, "secrets", "", "the secrets of the snapshot's cluster, if its state folder is gone")
	flags.StringVar(&opts.Talosconfig, "talosconfig", "",
		"an administrator's talosconfig, with which to rebuild a lost state folder from a control plane that is left")
	flags.BoolVar(&opts.DeleteLocalData, "delete-local-data", false, "delete old control planes that are off, and so cannot be saved, or that hold local volumes")
	flags.BoolVar(&opts.NoMerge, "no-merge", false, "leave your kubeconfig and talosconfig alone")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if opts.Node, err = node(); err != nil {
			return err
		}
		return runRestore(cmd.Context(), a, args[0], opts)
	}
	return cmd
}

func runRestore(ctx context.Context, a *app, path string, opts ops.RestoreOptions) error {
	opts.Snapshot, opts.Name = a.in, "stdin"
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return problem.Usage("read the snapshot: %w", err)
		}
		defer func() { _ = file.Close() }()
		if info, err := file.Stat(); err == nil && info.IsDir() {
			return problem.Usage("%s is a folder", path).Next("Name one snapshot in it.")
		}
		opts.Snapshot, opts.Name = file, path
	} else if a.interactive || !a.yes {
		return problem.Usage("a snapshot on stdin takes a pipe, and leaves no way to ask for confirmation").Next("Pipe it in and pass --yes, or name a file.")
	}
	c, err := a.selector(ctx).File()
	if err != nil {
		return err
	}
	opts.Approve = func(plan *cluster.Plan) error {
		err := a.announce(func(w io.Writer) {
			fmt.Fprintf(w, "This restores the cluster %s (%s) from %s:\n", plan.Cluster, plan.ID, opts.Name)
			printChanges(w, plan.Changes, true)
			printEachLoss(w, plan)
		})
		if err != nil || a.yes {
			return err
		}
		return a.confirmName(ctx, "Restore it, and lose all that was written since the snapshot?", plan.Cluster)
	}
	restored, err := c.Restore(ctx, opts)
	if err != nil {
		return outcome(ctx, err, fmt.Sprintf("The restore is not finished. Go on with %q.", a.fileCommand(a.name, "etcd restore "+shell.Quote(path))))
	}
	return a.print(restored, func(w io.Writer, wide bool) {
		printNodes(w, restored.Nodes, false, wide)
		fmt.Fprintln(w)
		for _, saved := range restored.Saved {
			fmt.Fprintf(w, "What an old member held is saved in %s.\n", saved)
		}
		if restored.Copy {
			fmt.Fprintln(w, "This is a copy. Its Services get load balancers of their own, and its PersistentVolumes lead to no volume.")
		}
		if len(restored.Orphans) > 0 {
			fmt.Fprintln(w, "The snapshot does not know these, so nothing will delete them:")
		}
		for _, orphan := range restored.Orphans {
			fmt.Fprintf(w, "    %s %s\t%s\n", orphan.Kind, orphan.ID, orphan.Reason)
		}
		fmt.Fprintf(w, "Cluster %s is restored at %s.\nNext: %s\n", restored.Cluster, restored.Endpoint.URL, a.fileCommand(string(Kubectl), "verify"))
	})
}
