package cli

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/shell"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

func newEtcdCommand(a *app) *cobra.Command {
	return newGroup(&cobra.Command{
		Use: "etcd", Short: "Save etcd, or bring the cluster back from a snapshot",
	}, newEtcdSnapshotCommand(a), newEtcdRestoreCommand(a))
}

// optionalNode returns the one value of talosctl's --nodes, or "" without that flag.
func (a *app) optionalNode(nodes []string) (string, error) {
	switch {
	case !a.flags.Changed("nodes"):
		return "", nil
	case len(nodes) == 1 && nodes[0] != "":
		return nodes[0], nil
	}
	return "", problem.Usage("%q takes one node", a.running.CommandPath()).Next("Give one control plane, or leave out --nodes.")
}

func newEtcdSnapshotCommand(a *app) *cobra.Command {
	var opts ops.SnapshotOptions
	var nodes []string
	cmd := a.newCommand(commandSpec{
		Use:   "snapshot [FILE|URL|-]",
		Short: "Save a checked snapshot of etcd",
		Long: `Take a snapshot from etcd's leader, check its hash, and write it to FILE, to stdout
for "-", or else to the state folder. If FILE is a folder, or ends in a slash, the
name holds the time. A snapshot that is at FILE stays beside it, with its time added
to its name. The new one is encrypted if cluster.yaml sets state.ageRecipients.

A URL is swift://CONTAINER/PREFIX or s3://BUCKET/PREFIX. If it ends in .age or
.snapshot it names the object, which must not exist yet. There a snapshot is always
encrypted, also to a key that follows from the cluster's secrets, and is never thinned.
S3 takes its server and key from backup.s3, or else from the AWS_* variables.

With --talosconfig neither the state folder nor a login to the cloud is needed, and
the role os:etcd:backup is enough. A URL then needs state.ageRecipients.`,
		Example: a.examples("etcd snapshot", "# Into the project's object store", "etcd snapshot swift://backups/demo",
			"# From cron, with a narrow certificate (backup in cluster.yaml needs neither)", "etcd snapshot /var/backups/demo/ --talosconfig backup.talosconfig",
			"# From the last control plane, after etcd has lost its quorum", "etcd snapshot last.snapshot --nodes demo-cp-x7k2p"),
		Args:    cobra.MaximumNArgs(1),
		Flags:   clusterFlags | outputFlag,
		Timeout: time.Hour,
		Run:     func(ctx context.Context) error { return runSnapshot(ctx, a, nodes, opts) },
	})
	cmd.Flags().StringSliceVarP(&nodes, "nodes", "n", nil, "the control plane to take it from, which needs no quorum (default: etcd's leader)")
	cmd.Flags().StringVar(&opts.Talosconfig, "talosconfig", "", "a talosconfig whose current context is used, in place of the state folder and the cloud")
	return cmd
}

func runSnapshot(ctx context.Context, a *app, nodes []string, opts ops.SnapshotOptions) (err error) {
	opts.Node, err = a.optionalNode(nodes)
	if err != nil {
		return err
	}
	opts.Path = a.argument()
	switch {
	case opts.Path == "" && a.flags.NArg() > 0:
		return problem.Usage("the name of the file is empty").Next("Give one, or leave the argument out.")
	case opts.Path != "-":
	case a.output.structured():
		return problem.Usage("stdout cannot hold both the snapshot and -o %s", a.output).Next("Name a file, or leave out -o.")
	case a.outIsTerminal:
		return problem.Usage("a snapshot is not for a terminal").Next("Name a file, or pipe stdout to a program.")
	default:
		opts.Out = a.out
	}
	open := a.selector(ctx).File
	if opts.Talosconfig != "" {
		open = a.selector(ctx).FileIfAny
	}
	c, err := open(ctx)
	if err != nil {
		return err
	}
	taken, err := c.Snapshot(ctx, opts)
	if err != nil || opts.Out != nil {
		return err
	}
	return a.print(taken, func(w *page) {
		encryption := "not encrypted"
		if taken.Encrypted {
			encryption = "encrypted"
		}
		w.printf("Saved %s from %s: %.1f MiB, %s.\n", taken.Path, taken.Node, float64(taken.Bytes)/(1<<20), encryption)
	})
}

func newEtcdRestoreCommand(a *app) *cobra.Command {
	var opts ops.RestoreOptions
	var nodes []string
	cmd := a.newCommand(commandSpec{
		Use:   "restore FILE|URL|latest",
		Short: "Bring the cluster back from a snapshot of etcd",
		Long: `Delete every control plane that is left, build new ones behind the same endpoint,
and start etcd from the snapshot, which "-" reads from stdin. The workers rejoin.
Then the cloud credential is reissued, Nodes without a server are deleted, and load
balancers and volumes that the snapshot does not know are listed.

A URL, swift://CONTAINER/PREFIX or s3://BUCKET/PREFIX, stands for the cluster's newest
backup there, unless it names an object. "latest" is the newest under backup.to; write
./latest for a file of that name. The cluster's secrets decrypt a backup, also one that
was downloaded. If the newest is damaged, the command fails and names the one before.

All that was written since the snapshot is lost, so the command refuses while etcd has
a quorum, or may have one. It saves each old member first, and refuses to delete one
that is off or holds volumes. You can stop it at any time and run it again.

With a file of another name and --secrets, it builds a copy, as for a drill, which
is cut off from the original's load balancers, floating IPs and volumes, and
lacks the Secrets with a login to OpenStack.`,
		Example: a.examples("etcd restore latest", "etcd restore demo.snapshot.age", "# A cluster that \"down\" removed",
			"etcd restore demo.snapshot --secrets secrets.yaml", "# A drill, beside the original",
			"etcd restore swift://backups/demo -f drill.yaml --secrets .openstack-talos/demo/secrets.yaml"),
		Args:    cobra.ExactArgs(1),
		Flags:   clusterFlags | outputFlag | yesFlag,
		Timeout: noTimeout,
		Run:     func(ctx context.Context) error { return runRestore(ctx, a, nodes, opts) },
	})
	addBreakLeaseFlag(cmd, &opts.BreakLease)
	flags := cmd.Flags()
	flags.StringVar(&opts.Secrets, "secrets", "", "the secrets of the snapshot's cluster, if its state is elsewhere or gone: a file, or the URL of a state")
	flags.StringVar(&opts.Talosconfig, "talosconfig", "",
		"an administrator's talosconfig, with which to rebuild a lost state folder from a control plane that is left")
	flags.BoolVar(&opts.DeleteLocalData, "delete-local-data", false, "delete old control planes that are off, and so cannot be saved, or that hold local volumes")
	flags.BoolVar(&opts.NoMerge, "no-merge", false, "leave your kubeconfig and talosconfig alone")
	flags.StringSliceVarP(&nodes, "nodes", "n", nil, "the control plane whose successor recovers etcd (default: any)")
	return cmd
}

func runRestore(ctx context.Context, a *app, nodes []string, opts ops.RestoreOptions) (err error) {
	opts.Node, err = a.optionalNode(nodes)
	if err != nil {
		return err
	}
	// A second run must go on with the same backup, although a newer one may be there by then.
	source := a.argument()
	opts.Found = func(url string) { source, opts.Name = url, url }
	switch {
	case source == ops.Latest || bucket.IsURL(source):
		opts.URL = source
	case source != "-":
		file, err := os.Open(source)
		if err != nil {
			return problem.Usage("read the snapshot: %w", err)
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.IsDir() {
			return problem.Usage("%s is a folder", source).Next("Name one snapshot in it.")
		}
		opts.Snapshot, opts.Name = file, source
	case a.interactive || !a.yes:
		return problem.Usage("a snapshot on stdin takes a pipe, and leaves no way to ask for confirmation").Next("Pipe it in and pass --yes, or name a file.")
	default:
		opts.Snapshot, opts.Name = a.in, "stdin"
	}
	c, err := a.selector(ctx).File(ctx)
	if err != nil {
		return err
	}
	opts.Approve = func(plan *cluster.Plan) error {
		a.announce(func(w *page) {
			w.printf("This restores the cluster %s (%s) from %s:\n", plan.Cluster, plan.ID, opts.Name)
			printChanges(w, plan.Changes, true)
			printEachLoss(w, plan)
		})
		return a.confirmName(ctx, "Restore it, and lose all that was written since the snapshot?", plan.Cluster)
	}
	restored, err := c.Restore(ctx, opts)
	if err != nil {
		return outcome(ctx, err, fmt.Sprintf("The restore is not finished. Go on with %q.", a.fileCommand(a.name, "etcd restore "+shell.Quote(source))))
	}
	return a.print(restored, func(w *page) {
		printServers(w, restored.Nodes)
		w.println()
		for _, saved := range restored.Saved {
			w.printf("What an old member held is saved in %s.\n", saved)
		}
		if restored.Copy {
			w.println("This is a copy. Its Services get load balancers of their own, and its PersistentVolumes lead to no volume.")
		}
		if len(restored.Orphans) > 0 {
			w.println("The snapshot does not know these, so nothing will delete them:")
		}
		for _, orphan := range restored.Orphans {
			w.printf("    %s %s\t%s\n", orphan.Kind, orphan.ID, orphan.Reason)
		}
		w.printf("Cluster %s is restored at %s.\nNext: %s\n", restored.Cluster, restored.Endpoint.URL, a.fileCommand(string(Kubectl), "verify"))
	})
}
