package ops

import (
	"context"
	"path/filepath"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/store/userconfig"
)

// Configs returns the administrator's configs, and brings those in the state folder up to date.
func (c *Cluster) Configs(ctx context.Context) (cluster.Configs, error) {
	folder, observed, err := c.Existing(ctx)
	if err != nil {
		return cluster.Configs{}, err
	}
	endpoints, node := observed.TalosAccess()
	return c.WriteConfigs(ctx, folder, observed.PublicAddress(), endpoints, node)
}

// GrantKubeconfig makes a short-lived kubeconfig for someone else. It writes no file.
func (c *Cluster) GrantKubeconfig(ctx context.Context, person userconfig.Person) (userconfig.Grant, error) {
	to, err := c.grantor(ctx, person.Check())
	if err != nil {
		return userconfig.Grant{}, err
	}
	return userconfig.GrantKubeconfig(to, person, time.Now())
}

// GrantTalosconfig is GrantKubeconfig for the Talos API.
func (c *Cluster) GrantTalosconfig(ctx context.Context, roles userconfig.Roles) (userconfig.Grant, error) {
	to, err := c.grantor(ctx, roles.Check())
	if err != nil {
		return userconfig.Grant{}, err
	}
	return userconfig.GrantTalosconfig(to, roles, time.Now())
}

// grantor asks the cloud only for a request that is valid.
func (c *Cluster) grantor(ctx context.Context, invalid error) (userconfig.Cluster, error) {
	if invalid != nil {
		return userconfig.Cluster{}, invalid
	}
	folder, observed, err := c.Existing(ctx)
	if err != nil {
		return userconfig.Cluster{}, err
	}
	endpoints, node := observed.TalosAccess()
	to := c.UserAccess(folder, cluster.Host(c.LookUp(ctx, observed.PublicAddress(), endpoints), observed.PublicAddress()))
	to.TalosEndpoints, to.TalosNodes = endpoints, []string{node}
	return to, nil
}

// Environment returns the variables that point openstack, kubectl and talosctl at the cluster. None holds a secret.
func (c *Cluster) Environment(ctx context.Context) (map[string]string, error) {
	if _, err := c.Configs(ctx); err != nil {
		return nil, err
	}
	session, err := c.Cloud(ctx)
	if err != nil {
		return nil, err
	}
	variables := map[string]string{"OS_REGION_NAME": session.Region}
	if name := session.Credentials.Name; name != "" {
		variables["OS_CLOUD"] = name
	}
	for name, file := range map[string]string{"KUBECONFIG": state.Kubeconfig, "TALOSCONFIG": state.Talosconfig} {
		if variables[name], err = filepath.Abs(filepath.Join(c.StateDir, file)); err != nil {
			return nil, err
		}
	}
	return variables, nil
}
