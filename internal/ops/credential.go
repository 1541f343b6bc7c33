package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/controller"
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
func (c *Cluster) RotateCredential(ctx context.Context, opts RotateOptions) (done *cloudconfig.Rotation, err error) {
	const command = "credential-rotate"
	defer c.logRun(command)(&err)
	defer c.explainStall(ctx, &err)
	rotate, err := c.prepareRotation(ctx, opts)
	if err == nil && opts.Approve != nil {
		err = opts.Approve()
	}
	if err != nil {
		return nil, Unchanged{Err: err}
	}
	err = c.exclusively(ctx, lease.Options{Command: command, Break: opts.BreakLease}, false, func(ctx context.Context) (err error) {
		done, err = rotate(ctx)
		return err
	})
	return done, err
}

func (c *Cluster) prepareRotation(ctx context.Context, opts RotateOptions) (func(context.Context) (*cloudconfig.Rotation, error), error) {
	wanted := c.Spec.CCM
	if wanted.CredentialCloud != "" && opts.CredentialCloud != "" && opts.CredentialCloud != wanted.CredentialCloud {
		return nil, problem.Usage("%s: the file names %q, so the next `up` would undo --credential-cloud",
			c.Spec.Locate("ccm.credentialCloud"), wanted.CredentialCloud).
			Next("Name the new entry in the file, and leave the flag out.")
	}
	folder, observed, err := c.Existing(ctx)
	if err != nil {
		return nil, err
	}
	if err := observed.UnfinishedRestore(); err != nil {
		return nil, err
	}
	options := ccm.Options{Desired: cloudconfig.Desired{AllowPassword: wanted.AllowPassword || opts.AllowPassword, Values: wanted.Values}}
	if entry := cmp.Or(opts.CredentialCloud, wanted.CredentialCloud); entry != "" {
		if options.Credential, err = c.LoadLogin(entry, observed.Region); err != nil {
			return nil, fmt.Errorf("the new credential: %w", err)
		}
	}
	inCluster, err := c.controllerRotation(ctx, observed, opts)
	if err != nil {
		return nil, err
	}
	kubeClient, err := c.Via(cluster.Route{Secrets: folder.Secrets, Public: observed.PublicAddress()}).Kube(ctx)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (done *cloudconfig.Rotation, err error) {
		task := c.Report.Task("", "cloud credential")
		err = task.Run(func() (err error) {
			done, err = ccm.Rotate(ctx, kubeClient, observed.Session, options, task)
			return err
		})
		// A CCM that was given no new credential does not keep the controller from getting one.
		if err != nil && !errors.Is(err, cloudconfig.ErrSameCredential) {
			return nil, err
		}
		ofController, failed := c.rotateController(ctx, kubeClient, inCluster)
		if err = errors.Join(err, failed); err != nil {
			return nil, err
		}
		done.Controller = ofController
		return done, nil
	}, nil
}

// controllerRotation gives the controller the credential of --credential-cloud only if it can have no better one.
func (c *Cluster) controllerRotation(ctx context.Context, observed *infra.Observed, opts RotateOptions) (desired controller.Desired, err error) {
	desired = controller.Desired{File: c.Spec, Session: observed.Session, CCM: ccm.FromFile(c.Spec, "")}
	desired.CCM.ClusterName = observed.Owner.CloudName()
	desired.CCM.AllowPassword = desired.CCM.AllowPassword || opts.AllowPassword
	entry := c.Spec.Controller.CredentialCloud
	if entry == "" && opts.CredentialCloud != "" {
		if may, err := cloudconfig.MayMakeCredential(ctx, observed.Session); may || err != nil {
			return desired, err
		}
		entry = opts.CredentialCloud
	}
	if entry == "" {
		return desired, nil
	}
	desired.Credential, err = c.LoadLogin(entry, observed.Region)
	if err != nil {
		return desired, fmt.Errorf("the controller's new credential: %w", err)
	}
	return desired, nil
}

// rotateController returns nil for a cluster whose controller has no credential, or keeps it.
func (c *Cluster) rotateController(ctx context.Context, kubeClient *kube.Client, desired controller.Desired) (done *cloudconfig.Rotation, _ error) {
	installed, err := controller.Read(ctx, kubeClient)
	if err != nil || !installed.HasCredential() {
		return nil, err
	}
	task := c.Report.Task("", "the controller's credential")
	err = task.Run(func() (err error) {
		done, err = desired.Rotate(ctx, task, kubeClient, installed)
		return err
	})
	return done, err
}
