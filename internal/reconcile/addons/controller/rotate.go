package controller

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
)

// HasCredential reports whether there is one to rotate.
func (i Installed) HasCredential() bool {
	return i[controllerconfig.LoginSecret] != nil && i.Settings() != nil
}

// Rotate replaces the credential of a controller that has one, and nothing else. The settings of d are not used.
// It returns nil if there is no other credential to give it. The next Rotate or Install finishes one that is stopped.
func (d Desired) Rotate(ctx context.Context, task *progress.Task, client *kube.Client, installed Installed) (*cloudconfig.Rotation, error) {
	d.Settings, d.NewCredential = installed.Settings(), true
	work := &draft{Desired: d, installed: installed, changed: true}
	if err := work.chooseCredential(ctx, client); err != nil {
		return nil, err
	}
	if err := work.obtainCredential(ctx, task); err != nil || work.login == nil {
		return nil, err
	}
	same := installed.holds(work.login)
	if err := installed.write(ctx, client, work.login); err != nil {
		return nil, err
	}
	if err := installed.writeSettings(ctx, client, d.Settings); err != nil {
		return nil, err
	}
	done, err := work.settle(ctx, task, client)
	if err == nil && same {
		task.Warn("the controller keeps its credential, as it is the one that was given. Name a new one in controller.credentialCloud")
		return nil, nil
	}
	return done, err
}
