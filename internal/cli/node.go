package cli

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func newNodeCommand(a *app) *cobra.Command {
	return newGroup(&cobra.Command{Use: "node", Short: "Replace or reboot one node, or read its console"},
		newNodeChangeCommand(a, commandSpec{
			Use:   "replace NODE",
			Short: "Replace one node, dead or alive",
			Long: `Build a new node from cluster.yaml, with the versions that the cluster runs, then
drain and delete this one. A dead control plane goes first, as etcd admits no new
member beside it. Edits of the file that concern other nodes wait for "up".

A scaled node is drained and deleted by the controller, which makes a new one if
its pods need it.`,
			Example: a.examples("node replace demo-cp-x7k2p"),
		}, api.NodeReplace, "replaced"),
		newNodeChangeCommand(a, commandSpec{
			Use:     "reboot NODE",
			Short:   "Drain one node, reboot it, and let pods back",
			Example: a.examples("node reboot demo-general-b4n9q", "node reboot --nodes 10.0.0.17"),
		}, api.NodeReboot, "rebooted"),
		newNodeConsoleCommand(a),
	)
}

// newOneNodeCommand takes the node as an argument, or as talosctl does, and stores it in name.
func (a *app) newOneNodeCommand(name *string, spec commandSpec) *cobra.Command {
	var flagged []string
	spec.Args = cobra.MaximumNArgs(1)
	spec.Check = func() error {
		given := slices.Concat(a.flags.Args(), flagged)
		if len(given) != 1 || given[0] == "" {
			return problem.Usage("%q acts on one node", a.running.CommandPath()).Next("Give its name or address; `status` lists them.")
		}
		*name = given[0]
		return nil
	}
	cmd := a.newCommand(spec)
	cmd.Flags().StringSliceVarP(&flagged, "nodes", "n", nil, "the node's name or address, in place of the argument")
	return cmd
}

func newNodeChangeCommand(a *app, spec commandSpec, action api.NodeAction, done string) *cobra.Command {
	var opts upOptions
	var node string
	spec.Flags = clusterFlags | outputFlag | yesFlag
	spec.Timeout = 2 * time.Hour
	spec.OnCluster = func(ctx context.Context, c *ops.Cluster) error {
		name, err := c.NodeName(ctx, node)
		if err != nil {
			return err
		}
		opts.Approve = func(plan *api.Plan) error { return a.approve(ctx, plan) }
		result, err := c.ChangeNode(ctx, name, action, opts.UpOptions)
		if err != nil {
			return outcome(ctx, err, fmt.Sprintf("%q finishes what was begun.", a.fileCommand(string(Kubectl), "up")))
		}
		return a.print(result, func(w *page) {
			printServers(w, result.Nodes)
			w.printf("\nNode %s is %s.\n", name, done)
		})
	}
	cmd := a.newOneNodeCommand(&node, spec)
	opts.addIdentityFlags(cmd)
	opts.addDrainFlags(cmd)
	addBreakLeaseFlag(cmd, &opts.BreakLease)
	return cmd
}

func newNodeConsoleCommand(a *app) *cobra.Command {
	var node string
	var lines uint
	cmd := a.newOneNodeCommand(&node, commandSpec{
		Use:     "console NODE",
		Short:   "Print a node's console log",
		Long:    "Print the console log that Nova keeps. It is the only word from a node whose API never opened.",
		Example: a.examples("node console demo-cp-x7k2p --lines 50"),
		Flags:   clusterFlags,
		Timeout: readTimeout,
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			log, err := c.Console(ctx, node, int(lines))
			if err != nil {
				return err
			}
			// A boot loader's escape sequences would clear the user's screen.
			return a.write(bytes.Map(func(r rune) rune {
				if unicode.IsControl(r) && r != '\n' && r != '\t' {
					return -1
				}
				return r
			}, []byte(log)))
		},
	})
	cmd.Flags().UintVar(&lines, "lines", 0, "print only this many lines from the end")
	return cmd
}
