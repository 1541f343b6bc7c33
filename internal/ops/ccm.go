package ops

import (
	"context"
	"fmt"
	"reflect"

	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/preflight"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/releases"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const ccmTask = "cloud controller manager"

// CCMOptions are laid over the cluster file's settings for the CCM, or over the discovered ones.
type CCMOptions struct {
	Overrides ccm.Overrides
	// ValueFiles, Set and SetString are as in Helm. They take effect through ReadValues.
	ValueFiles, Set, SetString []string
	// CredentialCloud is a clouds.yaml entry whose credential the cluster is to use.
	CredentialCloud              string
	AllowPassword, NewCredential bool

	// KubernetesVersion is for rendering without a cluster.
	KubernetesVersion string
	// ShowSecrets has RenderCCM print the credential.
	ShowSecrets bool
	// Approve is asked before InstallCCM drops settings of an earlier install, and stops it with an error.
	Approve func(*ccm.Dropped) error
}

// ReadValues reads the Helm values. It comes before a cluster is chosen, so that a bad file costs no call.
func (o *CCMOptions) ReadValues() (err error) {
	o.Overrides.Values, o.Overrides.Secrets, err = helm.ReadValues(o.ValueFiles, o.Set, o.SetString)
	return err
}

// onlyCredential reports whether a new credential is asked for, and no setting is given.
func (o *CCMOptions) onlyCredential() bool {
	flags := o.Overrides
	flags.Values, flags.Secrets = nil, nil
	return o.NewCredential && reflect.ValueOf(flags).IsZero() && len(o.ValueFiles)+len(o.Set)+len(o.SetString) == 0
}

// RenderCCM returns the objects that InstallCCM would apply. It changes nothing.
func (c *Cluster) RenderCCM(ctx context.Context, opts CCMOptions) (string, error) {
	session, options, err := c.resolveCCM(ctx, opts)
	if err != nil {
		return "", err
	}
	options.KubernetesVersion = opts.KubernetesVersion
	return ccm.Render(ctx, c.Route.Kube, session, options, opts.ShowSecrets)
}

// InstallCCM installs or updates the CCM of a running cluster, and waits until it runs.
func (c *Cluster) InstallCCM(ctx context.Context, opts CCMOptions) (*api.CCM, error) {
	session, options, err := c.resolveCCM(ctx, opts)
	if err != nil {
		return nil, err
	}
	before, err := c.CCMStatus(ctx)
	if err != nil {
		return nil, err
	}
	if opts.onlyCredential() && before.Installed {
		task := c.Report.Task("", ccmTask)
		err = task.Run(func() error {
			_, err := ccm.Rotate(ctx, c.Route.Kube, session, options, task)
			return err
		})
	} else {
		err = c.applyCCM(ctx, session, options, opts.Approve)
	}
	if err != nil {
		return nil, err
	}
	return c.CCMStatus(ctx)
}

func (c *Cluster) applyCCM(ctx context.Context, session *openstack.Session, options ccm.Options, approve func(*ccm.Dropped) error) error {
	balancing, err := options.Balancing(session)
	if err != nil {
		return err
	}
	c.Report.Notice("cluster name %s, in project %s, region %s", options.ClusterName, session.ProjectName, session.Region)
	c.Report.Notice("load balancers: %s", balancing.Describe())
	dropped, err := ccm.Drops(ctx, c.Route.Kube, session, options)
	if err != nil {
		return err
	}
	if dropped != nil {
		if err := approve(dropped); err != nil {
			return err
		}
	}
	task := c.Report.Task("", ccmTask)
	return task.Run(func() error { return ccm.Install(ctx, c.Route.Kube, session, options, task) })
}

// CCMStatus describes the CCM of a running cluster, whoever installed it.
func (c *Cluster) CCMStatus(ctx context.Context) (*api.CCM, error) {
	return ccm.Status(ctx, c.Route.Kube)
}

// UninstallCCM removes our CCM from a running cluster, with its Secret and the credential made for it.
// force goes ahead though something would be left behind. approve is asked before the first write.
func (c *Cluster) UninstallCCM(ctx context.Context, force bool, approve func() error) error {
	made, err := cloudconfig.InstalledCredential(ctx, c.Route.Kube)
	if err != nil {
		return err
	}
	// Without a credential of ours in the cluster, the login serves only to look for one that a stopped run left.
	session, err := c.Cloud(ctx)
	if err != nil && made != nil && !force {
		return fmt.Errorf("logging in to delete the cluster's credential (--force leaves it behind): %w", err)
	}
	if err := approve(); err != nil {
		return err
	}
	task := c.Report.Task("", ccmTask)
	return task.Run(func() error { return ccm.Uninstall(ctx, c.Route.Kube, session, force, task) })
}

// resolveCCM logs in, and lays opts over the CCM's base settings.
func (c *Cluster) resolveCCM(ctx context.Context, opts CCMOptions) (*openstack.Session, ccm.Options, error) {
	c.runLog.secrets.Add(opts.Overrides.Secrets...)
	session, err := c.Cloud(ctx)
	if err != nil {
		return nil, ccm.Options{}, err
	}
	var options ccm.Options
	switch {
	case c.Spec != nil:
		_, options, err = c.resolveReleases(ctx)
	case c.Route.Kube != nil:
		options, err = ccm.Discover(ctx, c.Route.Kube, session)
	default:
		options, err = ccm.Defaults(ctx, session)
	}
	if err != nil {
		return nil, options, err
	}
	if opts.CredentialCloud != "" {
		if options.Credential, err = c.LoadLogin(opts.CredentialCloud, session.Region); err != nil {
			return nil, options, err
		}
	}
	options.AllowPassword = options.AllowPassword || opts.AllowPassword
	options.NewCredential = opts.NewCredential
	options.Report = c.Report
	err = options.Override(ctx, session, opts.Overrides)
	return session, options, err
}

// resolveReleases reads as much of a file's cluster as its releases depend on, and returns what Up would install the CCM with.
func (c *Cluster) resolveReleases(ctx context.Context) (in releases.Input, options ccm.Options, err error) {
	if in.Target, in.Observed, err = c.Connect(ctx); err != nil {
		return in, options, err
	}
	in.Resolved, err = preflight.Resolve(ctx, in.Observed, infra.Membership{}, c.Spec, preflight.Options{FactoryURL: image.FactoryURL(c.Options.Getenv)})
	// Findings about machines do not concern the releases.
	if in.Resolved.Desired == nil {
		return in, options, err
	}
	options, err = in.CCMOptions()
	return in, options, err
}
