package controller

import (
	"context"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
)

// pauseTimeout covers a restart of the program, and its wait for the lead.
const pauseTimeout = 3 * time.Minute

// Pause has the controller stop healing and scaling, or go on with them. That is a setting, so it also
// reaches a controller outside the cluster, and one that starts later. It waits until a pause has taken effect.
func Pause(ctx context.Context, task *progress.Task, client *kube.Client, paused bool) error {
	installed, err := readPatiently(ctx, client)
	if err != nil {
		return err
	}
	settings := installed.Settings()
	if settings == nil {
		task.Result("the cluster has no controller")
		return nil
	}
	// It gives up the lead as it restarts, so this must be known before.
	state, err := cluster.ReadController(ctx, client)
	if err != nil {
		return err
	}
	settings.Paused = paused
	if err := installed.writeSettings(ctx, client, settings); err != nil {
		return err
	}
	if !paused {
		task.Result("resumed")
		return nil
	}
	err = wait.For(ctx, "the controller to pause", pauseTimeout, func(ctx context.Context) (string, error) {
		if state == nil || !state.Leading {
			return "", nil
		}
		taken, err := applied(ctx, client)
		if err != nil {
			return kube.Pending(err, kube.TimedOut)
		} else if taken.Fault != nil {
			return "", nil // It has the settings, and a fault that is no matter now.
		}
		return taken.Pending, nil
	})
	if err == nil {
		task.Result("paused")
	}
	return err
}
