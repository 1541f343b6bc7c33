package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/ops"
	"github.com/openstack-talos/openstack-talos/internal/store/userconfig"
)

func newKubeconfigCommand(a *app) *cobra.Command {
	var keepContext bool
	var person userconfig.Person
	cmd := a.newCommand(commandSpec{
		Use:   "kubeconfig [PATH|-]",
		Short: "Merge the cluster's admin context into a kubeconfig, or print it",
		Long: `Merge an administrator's context for the cluster into your kubeconfig, or into the
file at PATH. With "-", print it. A certificate that is about to expire is renewed.

With --user, make a short-lived kubeconfig for someone else, who has only the rights
that RoleBindings give that user and those groups. It is printed, or written to a
new file at PATH, and never merged.`,
		Example: a.examples("kubeconfig", "kubeconfig - > demo.kubeconfig",
			"# For a colleague, for a working day", "kubeconfig dev.kubeconfig --user dev --group developers --ttl 8h"),
		Args:    cobra.MaximumNArgs(1),
		Flags:   clusterFlags,
		Timeout: readTimeout,
		Check:   func() error { return a.onlyWith("user", "group", "ttl") },
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			path := a.argument()
			if a.flags.Changed("user") {
				return grantKubeconfig(ctx, a, c, person, path)
			}
			configs, err := c.Configs(ctx)
			if err != nil {
				return err
			}
			if path == "-" {
				return a.write(configs.Kubeconfig)
			}
			merged, err := configs.MergeKubeconfig(path, !keepContext)
			if err == nil {
				fmt.Fprintf(a.out, "The context %s is in %s.\n", merged.Context, merged.Path)
			}
			return err
		},
	})
	flags := cmd.Flags()
	flags.BoolVar(&keepContext, "keep-context", false, "do not switch to the cluster")
	flags.StringVar(&person.User, "user", "", "make a short-lived kubeconfig for this user name")
	flags.StringArrayVar(&person.Groups, "group", nil, "with --user, a group that the user is in (repeatable)")
	addTTLFlag(cmd, &person.TTL, "user")
	return cmd
}

func newTalosconfigCommand(a *app) *cobra.Command {
	var roles userconfig.Roles
	cmd := a.newCommand(commandSpec{
		Use:   "talosconfig",
		Short: "Print a talosconfig for the cluster",
		Long:  "Print an administrator's talosconfig, or with --roles a short-lived one that has only those roles.",
		Example: a.examples("talosconfig > demo.talosconfig",
			"# To look, for an hour", "talosconfig --roles os:reader --ttl 1h > reader.talosconfig"),
		Flags:   clusterFlags,
		Timeout: readTimeout,
		Check:   func() error { return a.onlyWith("roles", "ttl") },
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			if a.flags.Changed("roles") {
				return grantTalosconfig(ctx, a, c, roles)
			}
			configs, err := c.Configs(ctx)
			if err != nil {
				return err
			}
			return a.write(configs.Talosconfig)
		},
	})
	cmd.Flags().StringSliceVar(&roles.Names, "roles", nil, "make a short-lived talosconfig with these roles, such as os:reader, os:operator or os:etcd:backup")
	addTTLFlag(cmd, &roles.TTL, "roles")
	return cmd
}

func newMachineconfigCommand(a *app) *cobra.Command {
	return a.newCommand(commandSpec{
		Use:     "machineconfig NODE",
		Short:   "Print the machine config that a node runs with",
		Long:    `Print the machine config that a node runs with. It holds the cluster's secrets.`,
		Example: a.examples("machineconfig demo-cp-x7k2p"),
		Args:    cobra.ExactArgs(1),
		Flags:   clusterFlags,
		Timeout: readTimeout,
		OnCluster: func(ctx context.Context, c *ops.Cluster) error {
			config, err := c.MachineConfig(ctx, a.argument())
			if err != nil {
				return err
			}
			return a.write(config)
		},
	})
}

func addTTLFlag(cmd *cobra.Command, ttl *time.Duration, with string) {
	cmd.Flags().DurationVar(ttl, "ttl", 8*time.Hour, "with --"+with+", how long the certificate lasts")
}

// onlyWith refuses flags that would be dropped in silence, leaving an administrator's config where less was meant.
func (a *app) onlyWith(needed string, flags ...string) error {
	for _, flag := range flags {
		if a.flags.Changed(flag) && !a.flags.Changed(needed) {
			return problem.Usage("--%s needs --%s", flag, needed).Next("Add it. Without these flags, the config is the administrator's.")
		}
	}
	return nil
}

func grantKubeconfig(ctx context.Context, a *app, c *ops.Cluster, person userconfig.Person, path string) error {
	grant, err := c.GrantKubeconfig(ctx, person)
	if err != nil {
		return err
	}
	if path == "" || path == "-" {
		if err := a.write(grant.Config); err != nil {
			return err
		}
	} else {
		if err := writeNew(path, grant.Config); err != nil {
			return err
		}
		fmt.Fprintf(a.out, "The context %s is in %s.\n", grant.Context, path)
	}
	a.report.Notice("%s lasts until %s, and has the rights that RoleBindings give its user and groups.",
		grant.Context, grant.Expires.Format(time.RFC3339))
	return nil
}

func writeNew(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return problem.Usage("%s exists, and a kubeconfig for --user is never merged or written over another", path).
			Next("Name a new file, or leave the path out to print it.")
	} else if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func grantTalosconfig(ctx context.Context, a *app, c *ops.Cluster, roles userconfig.Roles) error {
	grant, err := c.GrantTalosconfig(ctx, roles)
	if err != nil {
		return err
	}
	if err := a.write(grant.Config); err != nil {
		return err
	}
	a.report.Notice("%s lasts until %s.", grant.Context, grant.Expires.Format(time.RFC3339))
	if roles.Unbounded() {
		a.report.Warn("these roles can read the CA keys, so whoever holds the file can give themselves access that outlasts --ttl")
	}
	return nil
}
