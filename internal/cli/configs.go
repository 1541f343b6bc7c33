package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/store/userconfig"
)

func newKubeconfigCommand(a *app) *cobra.Command {
	var keepContext bool
	var person userconfig.Person
	cmd := &cobra.Command{
		Use:   "kubeconfig [PATH|-]",
		Short: "Merge the cluster's admin context into a kubeconfig, or print it",
		Long: `Merge an administrator's context for the cluster into your kubeconfig, or into the
file at PATH. With "-", print it. A certificate that is about to expire is renewed.

With --user, make a short-lived kubeconfig for someone else, who has only the rights
that RoleBindings give that user and those groups. It is printed, or written to a
new file at PATH, and never merged.`,
		Example: a.examples("kubeconfig", "kubeconfig - > demo.kubeconfig",
			"# For a colleague, for a working day", "kubeconfig dev.kubeconfig --user dev --group developers --ttl 8h"),
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := optionalArgument(args)
			if cmd.Flags().Changed("user") {
				return grantKubeconfig(cmd.Context(), a, person, path)
			}
			if err := onlyWith(cmd, "user", "group", "ttl"); err != nil {
				return err
			}
			configs, err := a.configs(cmd.Context())
			if err != nil {
				return err
			}
			if path == "-" {
				_, err = a.out.Write(configs.Kubeconfig)
				return err
			}
			merged, err := configs.MergeKubeconfig(path, !keepContext)
			if err == nil {
				fmt.Fprintf(a.out, "The context %s is in %s.\n", merged.Context, merged.Path)
			}
			return err
		},
	}
	a.addClusterFlags(cmd)
	a.addTimeoutFlag(cmd, readTimeout)
	cmd.Flags().BoolVar(&keepContext, "keep-context", false, "do not switch to the cluster")
	cmd.Flags().StringVar(&person.User, "user", "", "make a short-lived kubeconfig for this user name")
	cmd.Flags().StringArrayVar(&person.Groups, "group", nil, "with --user, a group that the user is in (repeatable)")
	addTTLFlag(cmd, &person.TTL, "user")
	return cmd
}

func newTalosconfigCommand(a *app) *cobra.Command {
	var roles userconfig.Roles
	cmd := &cobra.Command{
		Use:   "talosconfig",
		Short: "Print a talosconfig for the cluster",
		Long:  "Print an administrator's talosconfig, or with --roles a short-lived one that has only those roles.",
		Example: a.examples("talosconfig > demo.talosconfig",
			"# To look, for an hour", "talosconfig --roles os:reader --ttl 1h > reader.talosconfig"),
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("roles") {
				return grantTalosconfig(cmd.Context(), a, roles)
			}
			if err := onlyWith(cmd, "roles", "ttl"); err != nil {
				return err
			}
			configs, err := a.configs(cmd.Context())
			if err == nil {
				_, err = a.out.Write(configs.Talosconfig)
			}
			return err
		},
	}
	a.addClusterFlags(cmd)
	a.addTimeoutFlag(cmd, readTimeout)
	cmd.Flags().StringSliceVar(&roles.Names, "roles", nil, "make a short-lived talosconfig with these roles, such as os:reader, os:operator or os:etcd:backup")
	addTTLFlag(cmd, &roles.TTL, "roles")
	return cmd
}

func (a *app) configs(ctx context.Context) (cluster.Configs, error) {
	c, err := a.selector(ctx).File()
	if err != nil {
		return cluster.Configs{}, err
	}
	return c.Configs(ctx)
}

func newMachineconfigCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "machineconfig NODE",
		Short:   "Print the machine config that a node runs with",
		Long:    `Print the machine config that a node runs with. It holds the cluster's secrets.`,
		Example: a.examples("machineconfig demo-cp-x7k2p"),
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			c, err := a.selector(cmd.Context()).File()
			if err != nil {
				return err
			}
			config, err := c.MachineConfig(cmd.Context(), args[0])
			if err == nil {
				_, err = a.out.Write(config)
			}
			return err
		},
	}
	a.addClusterFlags(cmd)
	a.addTimeoutFlag(cmd, readTimeout)
	return cmd
}
