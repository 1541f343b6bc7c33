package bootstrap

import (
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

// Members is the wait for every control plane to join an etcd that runs.
type Members struct {
	Planes []talos.NodeRef
	// RemoveOthers removes the members that are none of Planes. Beside a dead one, etcd admits nobody.
	RemoveOthers bool
}

// Await returns once all are healthy members. One that has given up joining is rebooted, once.
func (m Members) Await(ctx context.Context, task *progress.Task, talosClient *talos.Client) error {
	joiners := map[string]*joiner{}
	for _, plane := range m.Planes {
		joiners[plane.Name] = &joiner{name: plane.Name, node: talosClient.Node(plane.Address)}
	}
	return wait.For(ctx, "the control planes to join etcd", membersTimeout, func(ctx context.Context) (string, error) {
		members, err := etcd.Read(ctx, talosClient, m.Planes)
		if err != nil {
			return err.Error(), nil
		}
		if pending := m.removeOthers(ctx, talosClient, members); pending != "" {
			return pending, nil
		}
		var lacking []string
		for _, plane := range m.Planes {
			member := members.Find(plane.Name)
			if member != nil && member.Healthy {
				continue
			}
			pending, err := joiners[plane.Name].revive(ctx, task)
			if err != nil {
				return "", err
			}
			switch {
			case pending != "":
			case member != nil:
				pending = member.Problem
			default:
				pending = "it has not joined"
			}
			lacking = append(lacking, plane.Name+": "+pending)
		}
		task.Status("%d of %d healthy", len(m.Planes)-len(lacking), len(m.Planes))
		return strings.Join(lacking, "; "), nil
	})
}

func (m Members) removeOthers(ctx context.Context, talosClient *talos.Client, members etcd.Members) (pending string) {
	through := slices.IndexFunc(m.Planes, func(plane talos.NodeRef) bool {
		member := members.Find(plane.Name)
		return member != nil && member.Healthy
	})
	if !m.RemoveOthers || through < 0 {
		return ""
	}
	for _, member := range members {
		if member.Name == "" || slices.ContainsFunc(m.Planes, func(plane talos.NodeRef) bool { return plane.Name == member.Name }) {
			continue
		}
		if err := talosClient.Node(m.Planes[through].Address).RemoveEtcdMember(ctx, member.ID); err != nil {
			return "removing " + member.Name + ": " + talos.Reason(err)
		}
	}
	return ""
}

// Revive reboots a control plane that has given up joining etcd, and waits until it tries again.
func Revive(ctx context.Context, task *progress.Task, talosClient *talos.Client, plane talos.NodeRef) error {
	j := &joiner{name: plane.Name, node: talosClient.Node(plane.Address)}
	err := wait.For(ctx, "the reboot of "+plane.Name, answerTimeout, func(ctx context.Context) (string, error) {
		return j.revive(ctx, task)
	})
	if wait.IsTimeout(err) {
		return problem.New("%w", err).Next("Read `openstack console log show %s`.", plane.Name)
	}
	return err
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
			Next("Mend that cause, or delete its server. Then run the command again.")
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
