package cli

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/ops"
)

func newEtcdSnapshotCommand(a *app) *cobra.Command {
	var opts ops.SnapshotOptions
	cmd := &cobra.Command{
		Use:   "snapshot [FILE|-]",
		Short: "Save a checked snapshot of etcd",
		Long: `Take a snapshot from etcd's leader, check its hash, and write it to FILE, to stdout
for "-", or else to the state folder. If FILE is a folder, or ends in a slash, the
name holds the time. A snapshot that is at FILE stays beside it, with its time added
to its name. The new one is encrypted if cluster.yaml sets state.ageRecipients.

With --talosconfig neither the state folder nor a login to the cloud is needed, and
the role os:etcd:backup is enough.`,
		Example: a.examples("etcd snapshot", "# On a schedule, with a narrow certificate", "etcd snapshot /var/backups/demo/ --talosconfig backup.talosconfig",
			"# From the last control plane, after etcd has lost its quorum", "etcd snapshot last.snapshot --nodes demo-cp-x7k2p"),
		Args: cobra.MaximumNArgs(1),
	}
	node := addOptionalNodeFlag(cmd, "the control plane to take it from, which needs no quorum (default: etcd's leader)")
	a.addClusterFlags(cmd)
	a.addOutputFlag(cmd)
	a.addTimeoutFlag(cmd, time.Hour)
	cmd.Flags().StringVar(&opts.Talosconfig, "talosconfig", "", "a talosconfig whose current context is used, in place of the state folder and the cloud")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if opts.Node, err = node(); err != nil {
			return err
		}
		opts.Path = optionalArgument(args)
		if len(args) > 0 && opts.Path == "" {
			return problem.Usage("the name of the file is empty").Next("Give one, or leave the argument out.")
		}
		return runSnapshot(cmd.Context(), a, opts)
	}
	return cmd
}

func runSnapshot(ctx context.Context, a *app, opts ops.SnapshotOptions) error {
	switch {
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
	c, err := open()
	if err != nil {
		return err
	}
	taken, err := c.Snapshot(ctx, opts)
	if err != nil || opts.Out != nil {
		return err
	}
	return a.print(taken, func(w io.Writer, _ bool) {
		encryption := "not encrypted"
		if taken.Encrypted {
			encryption = "encrypted"
		}
		fmt.Fprintf(w, "Saved %s from %s: %.1f MiB, %s.\n", taken.Path, taken.Node, float64(taken.Bytes)/(1<<20), encryption)
	})
}
