package cli

import (
	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

func newEtcdCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "etcd", Short: "Save etcd, or bring the cluster back from a snapshot"}
	cmd.AddCommand(newEtcdSnapshotCommand(a), newEtcdRestoreCommand(a))
	return cmd
}

// addOptionalNodeFlag adds talosctl's --nodes, of which one at most may be given.
func addOptionalNodeFlag(cmd *cobra.Command, usage string) func() (string, error) {
	nodes := cmd.Flags().StringSliceP("nodes", "n", nil, usage)
	return func() (string, error) {
		switch {
		case !cmd.Flags().Changed("nodes"):
			return "", nil
		case len(*nodes) == 1 && (*nodes)[0] != "":
			return (*nodes)[0], nil
		}
		return "", problem.Usage("%q takes one node", cmd.CommandPath()).Next("Give one control plane, or leave out --nodes.")
	}
}
