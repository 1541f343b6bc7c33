package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
)

func newNodeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "node", Short: "Replace or reboot one node, or read its console"}
	cmd.AddCommand(
		newNodeChangeCommand(a, &cobra.Command{
			Use:   "replace NODE",
			Short: "Replace one node, dead or alive",
			Long: `Build a new node from cluster.yaml, with the versions that the cluster runs, then
drain and delete this one. A dead control plane goes first, as etcd admits no new
member beside it. Edits of the file that concern other nodes wait for "up".`,
			Example: a.examples("node replace demo-cp-x7k2p"),
		}, (*ops.Cluster).ReplaceNode, "replaced"),
		newNodeChangeCommand(a, &cobra.Command{
			Use:     "reboot NODE",
			Short:   "Drain one node, reboot it, and let pods back",
			Example: a.examples("node reboot demo-general-b4n9q", "node reboot --nodes 10.0.0.17"),
		}, (*ops.Cluster).RebootNode, "rebooted"),
		newNodeConsoleCommand(a),
	)
	return cmd
}

// addNodeArgument takes the node as an argument, or as talosctl does.
func addNodeArgument(cmd *cobra.Command) func(args []string) (string, error) {
	flagged := cmd.Flags().StringSliceP("nodes", "n", nil, "the node's name or address, in place of the argument")
	cmd.Args = cobra.MaximumNArgs(1)
	return func(args []string) (string, error) {
		given := slices.Concat(args, *flagged)
		if len(given) == 1 && given[0] != "" {
			return given[0], nil
		}
		return "", problem.Usage("%q acts on one node", cmd.CommandPath()).Next("Give its name or address; `status` lists them.")
	}
}

// nodeChange is a use case that acts on one node.
type nodeChange func(c *ops.Cluster, ctx context.Context, name string, opts cluster.UpOptions) (*cluster.UpResult, error)

func newNodeChangeCommand(a *app, cmd *cobra.Command, change nodeChange, done string) *cobra.Command {
	var opts upOptions
	node := addNodeArgument(cmd)
	a.addClusterFlags(cmd)
	a.addOutputFlag(cmd)
	a.addYesFlag(cmd)
	a.addTimeoutFlag(cmd, 2*time.Hour)
	opts.addIdentityFlags(cmd)
	opts.addDrainFlags(cmd)
	addBreakLeaseFlag(cmd, &opts.BreakLease)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		name, err := node(args)
		if err != nil {
			return err
		}
		c, err := a.selector(ctx).File()
		if err != nil {
			return err
		}
		if name, err = c.NodeName(ctx, name); err != nil {
			return err
		}
		opts.Approve = a.approve(ctx)
		result, err := change(c, ctx, name, opts.UpOptions)
		if err != nil {
			return outcome(ctx, err, fmt.Sprintf("%q finishes what was begun.", a.fileCommand(string(Kubectl), "up")))
		}
		return a.print(result, func(w io.Writer, wide bool) {
			printNodes(w, result.Nodes, false, wide)
			fmt.Fprintf(w, "\nNode %s is %s.\n", name, done)
		})
	}
	return cmd
}

func newNodeConsoleCommand(a *app) *cobra.Command {
	var lines uint
	cmd := &cobra.Command{
		Use:     "console NODE",
		Short:   "Print a node's console log",
		Long:    "Print the console log that Nova keeps. It is the only word from a node whose API never opened.",
		Example: a.examples("node console demo-cp-x7k2p --lines 50"),
	}
	node := addNodeArgument(cmd)
	a.addClusterFlags(cmd)
	a.addTimeoutFlag(cmd, readTimeout)
	cmd.Flags().UintVar(&lines, "lines", 0, "print only this many lines from the end")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, err := node(args)
		if err != nil {
			return err
		}
		c, err := a.selector(cmd.Context()).File()
		if err != nil {
			return err
		}
		log, err := c.Console(cmd.Context(), name, int(lines))
		if err != nil {
			return err
		}
		// A boot loader's escape sequences would clear the user's screen.
		_, err = io.WriteString(a.out, strings.Map(func(r rune) rune {
			if unicode.IsControl(r) && r != '\n' && r != '\t' {
				return -1
			}
			return r
		}, log))
		return err
	}
	return cmd
}
