// Package bootstrap owns etcd's first start, empty or from a snapshot, and the
// joining of the other members. Talos lets any number of nodes be bootstrapped,
// each into a cluster of its own, so the care that exactly one is lies here.
package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/client"
	"google.golang.org/grpc/codes"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

const (
	answerTimeout = 15 * time.Minute
	// etcdTimeout includes pulling etcd's image.
	etcdTimeout = 15 * time.Minute
)

// Record is where the bootstrap is noted, in the cloud.
type Record interface {
	RecordChosen(ctx context.Context, serverID string) error
	RecordDone(ctx context.Context) error
}

// Etcd starts etcd unless it has run, and waits until it does. chosen holds the
// servers that earlier runs may have told to start it.
func Etcd(ctx context.Context, task *progress.Task, talosClient *talos.Client, controlPlanes []talos.NodeRef, chosen []string, record Record) error {
	// An earlier call may take effect at any moment, so only its node may be called again.
	index := slices.IndexFunc(controlPlanes, func(ref talos.NodeRef) bool { return slices.Contains(chosen, ref.ServerID) })
	recorded := index >= 0
	target := controlPlanes[max(index, 0)]

	started, err := findStarted(ctx, task, talosClient, controlPlanes)
	if err != nil {
		return err
	}
	if started != nil {
		target = *started
	} else {
		if !recorded {
			if err := record.RecordChosen(ctx, target.ServerID); err != nil {
				return err
			}
		}
		if err := start(ctx, task, talosClient.Node(target.Address), target, talos.Node.Bootstrap); err != nil {
			return err
		}
	}
	if err := awaitEtcd(ctx, task, talosClient.Node(target.Address), target, false); err != nil {
		return err
	}
	task.Result("running on %s", target.Name)
	return record.RecordDone(ctx)
}

// findStarted waits until every control plane can say whether it has etcd
// data, and returns one that has, or nil.
func findStarted(ctx context.Context, task *progress.Task, talosClient *talos.Client, controlPlanes []talos.NodeRef) (*talos.NodeRef, error) {
	var started *talos.NodeRef
	var last error
	err := wait.For(ctx, "the control planes' Talos API", answerTimeout, func(ctx context.Context) (string, error) {
		for i, ref := range controlPlanes {
			has, err := ask(ctx, talosClient.Node(ref.Address), ref)
			if errors.As(err, new(*problem.Error)) {
				return "", err
			} else if err != nil {
				if ctx.Err() == nil {
					last = err
				}
				if errors.Is(err, errNoTime) {
					task.Status("waiting for %s to set its clock", ref.Name)
				} else {
					task.Status("waiting for %s to answer", ref.Name)
				}
				return ref.Name + ": " + talos.Reason(err), nil
			}
			if has {
				started = &controlPlanes[i]
				break
			}
		}
		return "", nil
	})
	if errors.Is(last, errNoTime) {
		return started, wait.Advise(err, "The nodes reach no time server, or cannot resolve its name. "+
			"Set talos.ntpServers or network.nameservers, then run `down` and `up`.")
	}
	return started, wait.Advise(err, "Check that endpoint.allow holds this machine's address, and read `openstack console log show %s`.", controlPlanes[0].Name)
}

var errNoTime = errors.New("its clock is not set")

func ask(ctx context.Context, node talos.Node, ref talos.NodeRef) (hasData bool, err error) {
	id, err := node.ServerID(ctx)
	if err != nil {
		return false, err
	}
	if id != ref.ServerID {
		return false, problem.New("%s is the address of %s (%s), but the server %q answers there", ref.Address, ref.Name, ref.ServerID, id).
			Next("Nothing was bootstrapped. Find out which server holds that address.")
	}
	services, err := node.Services(ctx)
	if err != nil {
		return false, err
	}
	if services["etcd"].Running() {
		return true, nil
	}
	if services["etcd"].State == "" {
		// Until then the partition with etcd's data may not be mounted, and would look empty.
		return false, errBooting
	}
	hasData, err = node.HasEtcdData(ctx)
	if hasData || err != nil {
		return hasData, err
	}
	if synced, err := node.TimeSynced(ctx); err != nil || synced {
		return false, err
	}
	return false, errNoTime
}

func start(ctx context.Context, task *progress.Task, node talos.Node, ref talos.NodeRef, bootstrap func(talos.Node, context.Context) error) error {
	task.Status("bootstrapping %s", ref.Name)
	return wait.For(ctx, ref.Name+" to accept the bootstrap", answerTimeout, func(ctx context.Context) (string, error) {
		// After a dropped call, look before repeating it.
		has, err := node.HasEtcdData(ctx)
		if err == nil && !has {
			err = bootstrap(node, ctx)
		}
		switch code := client.StatusCode(err); {
		case err == nil, code == codes.AlreadyExists, strings.Contains(err.Error(), "etcd data directory is not empty"):
			return "", nil
		case code == codes.FailedPrecondition, talos.Transient(err):
			return talos.Reason(err), nil
		default:
			return "", fmt.Errorf("%s refused the bootstrap: %s", ref.Name, talos.Reason(err))
		}
	})
}

func awaitEtcd(ctx context.Context, task *progress.Task, node talos.Node, ref talos.NodeRef, recovering bool) error {
	task.Status("waiting for etcd on %s", ref.Name)
	err := wait.For(ctx, "etcd on "+ref.Name, etcdTimeout, func(ctx context.Context) (string, error) {
		services, err := node.Services(ctx)
		if err != nil {
			return talos.Reason(err), nil
		}
		if etcd := services["etcd"]; recovering && etcd.Failed() {
			return "", fmt.Errorf("%s %w: %s", ref.Name, errNotRecovered, etcd.LastEvent)
		} else if !etcd.Running() || !etcd.Healthy {
			return fmt.Sprintf("%s (%s)", etcd.State, etcd.LastEvent), nil
		}
		return "", nil
	})
	next := "The node may be unable to pull etcd's image. Check DNS, talos.proxy and talos.registryMirrors."
	if recovering {
		next += " To start the restore anew, delete the control planes' servers."
	}
	return wait.Advise(err, "%s", next)
}
