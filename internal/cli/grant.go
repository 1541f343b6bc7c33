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
	"github.com/openstack-talos/openstack-talos/internal/store/userconfig"
)

func addTTLFlag(cmd *cobra.Command, ttl *time.Duration, with string) {
	cmd.Flags().DurationVar(ttl, "ttl", 8*time.Hour, "with --"+with+", how long the certificate lasts")
}

// onlyWith refuses flags that would be dropped in silence, leaving an administrator's config where less was meant.
func onlyWith(cmd *cobra.Command, needed string, flags ...string) error {
	for _, flag := range flags {
		if cmd.Flags().Changed(flag) {
			return problem.Usage("--%s needs --%s", flag, needed).Next("Add it. Without these flags, the config is the administrator's.")
		}
	}
	return nil
}

func grantKubeconfig(ctx context.Context, a *app, person userconfig.Person, path string) error {
	c, err := a.selector(ctx).File()
	if err != nil {
		return err
	}
	grant, err := c.GrantKubeconfig(ctx, person)
	if err != nil {
		return err
	}
	if path == "" || path == "-" {
		if _, err := a.out.Write(grant.Config); err != nil {
			return err
		}
	} else {
		if err := writeNew(path, grant.Config); err != nil {
			return err
		}
		fmt.Fprintf(a.out, "The context %s is in %s.\n", grant.Context, path)
	}
	a.progress().Notice("%s lasts until %s, and has the rights that RoleBindings give its user and groups.",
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

func grantTalosconfig(ctx context.Context, a *app, roles userconfig.Roles) error {
	c, err := a.selector(ctx).File()
	if err != nil {
		return err
	}
	grant, err := c.GrantTalosconfig(ctx, roles)
	if err != nil {
		return err
	}
	if _, err := a.out.Write(grant.Config); err != nil {
		return err
	}
	a.progress().Notice("%s lasts until %s.", grant.Context, grant.Expires.Format(time.RFC3339))
	if roles.Unbounded() {
		a.progress().Warn("these roles can read the CA keys, so whoever holds the file can give themselves access that outlasts --ttl")
	}
	return nil
}
