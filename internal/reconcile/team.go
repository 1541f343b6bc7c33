package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/store/userconfig"
)

// RotateOptions adjust RotateCredential.
type RotateOptions struct {
	// CredentialCloud is a clouds.yaml entry with the new credential. Without it, and without one in the file, one is made.
	CredentialCloud string
	AllowPassword   bool
	BreakLease      bool
	// Approve is called before anything is written, and stops the run with an error.
	Approve func() error
}

// RotateCredential replaces the cluster's cloud credential. It can be stopped at any instant and run again.
func (c *Cluster) RotateCredential(ctx context.Context, opts RotateOptions) (done *ccm.Rotation, err error) {
	w := writer{command: "credential-rotate", breakLease: opts.BreakLease}
	defer c.logRun(w.command)(&err)
	defer c.explainStall(ctx, &err)
	rotate, err := c.prepareRotation(ctx, opts)
	if err == nil && opts.Approve != nil {
		err = opts.Approve()
	}
	if err != nil {
		return nil, Unchanged{err}
	}
	err = c.exclusively(ctx, w, func(ctx context.Context) (err error) {
		done, err = rotate(ctx)
		return err
	})
	return done, err
}

func (c *Cluster) prepareRotation(ctx context.Context, opts RotateOptions) (func(context.Context) (*ccm.Rotation, error), error) {
	wanted := c.Spec.CCM
	if wanted.CredentialCloud != "" && opts.CredentialCloud != "" && opts.CredentialCloud != wanted.CredentialCloud {
		return nil, problem.Usage("%s: the file names %q, so the next `up` would undo --credential-cloud", c.Spec.Locate("ccm.credentialCloud"), wanted.CredentialCloud).
			Next("Name the new entry in the file, and leave the flag out.")
	}
	folder, observed, err := c.existing(ctx)
	if err != nil {
		return nil, err
	}
	if err := observed.UnfinishedRestore(); err != nil {
		return nil, err
	}
	options := ccm.Options{AllowPassword: wanted.AllowPassword || opts.AllowPassword, Values: wanted.Values}
	if entry := cmp.Or(opts.CredentialCloud, wanted.CredentialCloud); entry != "" {
		if options.Credential, err = c.loadCredentials(entry, observed.Region); err != nil {
			return nil, fmt.Errorf("the new credential: %w", err)
		}
	}
	kubeClient, err := c.kube(folder.Secrets, observed.PublicAddress())
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (done *ccm.Rotation, err error) {
		task := c.report.Task("", "cloud credential")
		err = task.Run(func() (err error) {
			done, err = ccm.Rotate(ctx, kubeClient, observed.Session, options, task)
			return err
		})
		return done, err
	}, nil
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
	folder, observed, err := c.existing(ctx)
	if err != nil {
		return userconfig.Cluster{}, err
	}
	endpoints, node := observed.TalosAccess()
	to := c.accessOf(folder, c.lookUp(ctx, observed.PublicAddress(), endpoints).host(observed.PublicAddress()))
	to.TalosEndpoints, to.TalosNodes = endpoints, []string{node}
	return to, nil
}

// MergeKubeconfig puts the administrator's context into the file at path, or where kubectl would.
func (c Configs) MergeKubeconfig(path string, use bool) (userconfig.Merged, error) {
	if err := userconfig.FollowKubeconfig(path, c.formerKubeconfig, c.Kubeconfig); err != nil {
		return userconfig.Merged{}, err
	}
	return userconfig.MergeKubeconfig(path, c.Kubeconfig, use)
}

func (c Configs) mergeTalosconfig(path string, use bool) (userconfig.Merged, error) {
	if err := userconfig.FollowTalosconfig(path, c.formerTalosconfig, c.Talosconfig); err != nil {
		return userconfig.Merged{}, err
	}
	return userconfig.MergeTalosconfig(path, c.Talosconfig, use)
}
