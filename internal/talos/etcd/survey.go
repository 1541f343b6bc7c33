package etcd

import (
	"context"
	"errors"
	"net/url"

	"github.com/siderolabs/talos/pkg/machinery/client"
	"google.golang.org/grpc/codes"

	"github.com/openstack-talos/openstack-talos/internal/base/parallel"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

// Answer is what one control plane says of its own member, which takes no quorum.
type Answer struct {
	talos.NodeRef
	// Silent says why nothing is known of it.
	Silent error
	// Runs is true if its member answers, and Led if that knows a leader, as only a quorum has.
	Runs, Led bool
	// HasData is true if its disk holds a member's data, whether or not that answers.
	HasData bool
}

// Survey asks every control plane.
func Survey(ctx context.Context, talosClient *talos.Client, controlPlanes []talos.NodeRef) []Answer {
	answers := make([]Answer, len(controlPlanes))
	parallel.Each(controlPlanes, parallel.All, func(i int, node talos.NodeRef) {
		answers[i].NodeRef = node
		if err := answers[i].ask(ctx, talosClient.Node(node.Address)); err != nil {
			answers[i].Silent = errors.New(talos.Reason(err))
		}
	})
	return answers
}

func (a *Answer) ask(ctx context.Context, node talos.Node) error {
	if a.Address == "" {
		return errors.New("it has no address")
	}
	services, err := within(ctx, node.Services)
	service := services["etcd"]
	switch {
	case client.StatusCode(err) == codes.PermissionDenied: // The role os:etcd:backup may ask only etcd.
		if err := a.askMember(ctx, node); err != nil {
			return errors.New("etcd: " + talos.Reason(err) + "; to look at its disk takes the role os:admin")
		}
		return nil
	case err != nil:
		return err
	case service.State == "":
		return errors.New("it is still booting")
	case service.Running():
		// A member that has started without a quorum takes no client. But Talos calls
		// only one with a quorum healthy, and the silence of that one tells nothing.
		if err := a.askMember(ctx, node); err == nil || service.Healthy {
			return err
		}
	}
	a.HasData, err = within(ctx, node.HasEtcdData)
	return err
}

func (a *Answer) askMember(ctx context.Context, node talos.Node) error {
	status, err := within(ctx, node.EtcdStatus)
	a.Runs, a.HasData, a.Led = err == nil, err == nil, status.GetLeader() != 0
	return err
}

func within[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	return call(ctx)
}

// ControlPlanes learns the control planes from etcd's member list.
func ControlPlanes(ctx context.Context, talosClient *talos.Client) ([]talos.NodeRef, error) {
	members, err := talosClient.EtcdMembers(ctx)
	if err != nil {
		return nil, errors.New("etcd's member list cannot be read: " + talos.Reason(err))
	}
	var controlPlanes []talos.NodeRef
	for _, member := range members {
		if urls := member.GetPeerUrls(); len(urls) > 0 {
			if peer, err := url.Parse(urls[0]); err == nil {
				controlPlanes = append(controlPlanes, talos.NodeRef{Name: member.GetHostname(), Address: peer.Hostname()})
			}
		}
	}
	return controlPlanes, nil
}
