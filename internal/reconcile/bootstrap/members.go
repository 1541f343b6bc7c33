package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
)

// membersTimeout allows for the first API server, from which the others learn where etcd is, and for a reboot.
const membersTimeout = 30 * time.Minute

// AwaitMembers returns once all control planes are healthy members of an etcd that runs. One that has given up joining is
// rebooted, once. With prune it removes the members that are none of them, as etcd admits nobody beside a dead member.
func AwaitMembers(ctx context.Context, task *progress.Task, talosClient *talos.Client, controlPlanes []talos.NodeRef, prune bool) error {
	joiners := map[string]*joiner{}
	for _, ref := range controlPlanes {
		joiners[ref.Name] = &joiner{name: ref.Name, node: talosClient.Node(ref.Address)}
	}
	err := wait.For(ctx, "the control planes to join etcd", membersTimeout, func(ctx context.Context) (string, error) {
		members, err := etcd.Read(ctx, talosClient, controlPlanes)
		if err != nil {
			return err.Error(), nil
		}
		if prune {
			if pending := removeOthers(ctx, talosClient, controlPlanes, members); pending != "" {
				return pending, nil
			}
		}
		var lacking []string
		for _, ref := range controlPlanes {
			member := members.Find(ref.Name)
			if member != nil && member.Healthy {
				continue
			}
			pending, err := joiners[ref.Name].revive(ctx, task)
			if err != nil {
				return "", err
			}
			state := "it has not joined"
			if member != nil {
				state = member.Problem
			}
			lacking = append(lacking, ref.Name+": "+cmp.Or(pending, state))
		}
		task.Status("%d of %d healthy", len(controlPlanes)-len(lacking), len(controlPlanes))
		return strings.Join(lacking, "; "), nil
	})
	return wait.Advise(err, "Control planes must reach the endpoint, and each other on TCP 2379 and 2380. "+
		"Delete the server of one that cannot join, and the next run builds another.")
}

func removeOthers(ctx context.Context, talosClient *talos.Client, controlPlanes []talos.NodeRef, members etcd.Members) (pending string) {
	through := slices.IndexFunc(controlPlanes, func(ref talos.NodeRef) bool {
		member := members.Find(ref.Name)
		return member != nil && member.Healthy
	})
	if through < 0 {
		return ""
	}
	for _, member := range members {
		if member.Name == "" || slices.ContainsFunc(controlPlanes, func(ref talos.NodeRef) bool { return ref.Name == member.Name }) {
			continue
		}
		if err := talosClient.Node(controlPlanes[through].Address).RemoveEtcdMember(ctx, member.ID); err != nil {
			return "removing " + member.Name + ": " + talos.Reason(err)
		}
	}
	return ""
}

// Revive reboots a control plane that has given up joining etcd, and waits until it tries again.
func Revive(ctx context.Context, task *progress.Task, talosClient *talos.Client, ref talos.NodeRef) error {
	j := &joiner{name: ref.Name, node: talosClient.Node(ref.Address)}
	err := wait.For(ctx, "the reboot of "+ref.Name, answerTimeout, func(ctx context.Context) (string, error) {
		return j.revive(ctx, task)
	})
	return wait.Advise(err, "Read `openstack console log show %s`.", ref.Name)
}

// GaveUp returns the last word of a node's etcd service if that has failed without ever
// joining, or "". Talos ends its tries after 30 minutes, and only a boot starts them again.
func GaveUp(ctx context.Context, node talos.Node) (cause string, err error) {
	services, err := node.Services(ctx)
	switch service := services["etcd"]; {
	case err != nil:
		return "", err
	case service.State == "":
		return "", errBooting
	case !service.Failed():
		return "", nil
	}
	if has, err := node.HasEtcdData(ctx); has || err != nil {
		return "", err
	}
	return "etcd failed: " + services["etcd"].LastEvent, nil
}

var errBooting = errors.New("it is still booting")

// joiner is a control plane that is no healthy member yet.
type joiner struct {
	name string
	node talos.Node
	// ended is the boot that was told to end, and accepted says that the node answered that call.
	ended    string
	accepted bool
}

// revive looks once. It returns "" if the node needs no reboot, or is back from one.
func (j *joiner) revive(ctx context.Context, task *progress.Task) (pending string, err error) {
	// The ID comes first, so that an old boot's failure is never laid to the new one.
	boot, err := j.node.BootID(ctx)
	if err != nil {
		return talos.Reason(err), nil
	}
	if j.accepted && boot == j.ended {
		return "it has not gone down yet", nil
	}
	cause, err := GaveUp(ctx, j.node)
	switch {
	case err != nil:
		return talos.Reason(err), nil
	case cause == "":
		return "", nil
	case j.ended != "" && boot != j.ended:
		return "", problem.New("%s cannot join etcd, even after a reboot: %s", j.name, cause).
			Next("Fix that cause, or delete its server. Then run the command again.")
	}
	// A second call would cancel a reboot that is under way, and begin it anew.
	if now, err := j.node.Boot(ctx); err != nil {
		return talos.Reason(err), nil
	} else if now.GoingDown() {
		return "it is " + now.String(), nil
	}
	if j.ended == "" {
		task.Warn("%s has given up joining etcd, so it is rebooted", j.name)
	}
	j.ended = boot
	if err := j.node.Reboot(ctx); err != nil {
		return "its reboot: " + talos.Reason(err), nil
	}
	j.accepted = true
	return "it is rebooting", nil
}
