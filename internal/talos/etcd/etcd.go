// Package etcd owns the question whether a control plane may be touched. It goes
// by etcd's own member list, and by what each member says of itself.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"

	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// askTimeout is for one call. A busy node takes ten seconds and more, and a dead one says nothing at
// all. It ends before the client's own limit, which would drop the connection that all calls share.
const askTimeout = 18 * time.Second

// againTimeout is for a second call to a member that is most likely dead.
const againTimeout = 3 * time.Second

// Members is etcd's member list.
type Members []api.EtcdMember

// Read asks every control plane. It fails if none can give the member list.
func Read(ctx context.Context, talosClient *talos.Client, controlPlanes []talos.NodeRef) (Members, error) {
	statuses, errs := make([]*machine.EtcdMemberStatus, len(controlPlanes)), make([]error, len(controlPlanes))
	var asking sync.WaitGroup
	for i, node := range controlPlanes {
		asking.Go(func() {
			statuses[i], errs[i] = within(ctx, talosClient.Node(node.Address).EtcdStatus)
		})
	}
	asking.Wait()

	last := errors.New("there is no control plane")
	for i, node := range controlPlanes {
		last = errs[i]
		if last == nil && statuses[i].GetLeader() == 0 {
			last = errors.New("etcd has no leader")
		}
		if last == nil {
			var listed []*machine.EtcdMember
			listed, last = within(ctx, talosClient.Node(node.Address).EtcdMembers)
			if last == nil && len(listed) > 0 {
				askAgain(ctx, talosClient, listed, controlPlanes, statuses, errs)
				return judge(listed, controlPlanes, statuses, errs), nil
			} else if last == nil {
				last = errors.New("the list is empty")
			}
		}
		last = fmt.Errorf("%s: %s", node.Name, talos.Reason(last))
	}
	return nil, fmt.Errorf("etcd's member list cannot be read: %w", last)
}

// askAgain repeats the failed calls to listed members. One that has joined since its call would count as dead.
func askAgain(
	ctx context.Context, talosClient *talos.Client,
	listed []*machine.EtcdMember, controlPlanes []talos.NodeRef, statuses []*machine.EtcdMemberStatus, errs []error,
) {
	ctx, cancel := context.WithTimeout(ctx, againTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for i, node := range controlPlanes {
		if errs[i] == nil || !slices.ContainsFunc(listed, func(entry *machine.EtcdMember) bool { return entry.GetHostname() == node.Name }) {
			continue
		}
		asking.Go(func() {
			if status, err := talosClient.Node(node.Address).EtcdStatus(ctx); err == nil {
				statuses[i], errs[i] = status, nil
			}
		})
	}
	asking.Wait()
}

func judge(listed []*machine.EtcdMember, controlPlanes []talos.NodeRef, statuses []*machine.EtcdMemberStatus, errs []error) Members {
	var members Members
	for _, entry := range listed {
		member := api.EtcdMember{ID: entry.GetId(), Name: entry.GetHostname(), Learner: entry.GetIsLearner()}
		i := slices.IndexFunc(controlPlanes, func(node talos.NodeRef) bool {
			// A member has no name until it has first started.
			return node.Name == member.Name || member.Name == "" && slices.Contains(entry.GetPeerUrls(), "https://"+node.Address+":2380")
		})
		if i >= 0 {
			member.Name = controlPlanes[i].Name
		}
		switch {
		case i < 0:
			member.Problem = "it has no server"
		case errs[i] != nil:
			member.Problem = talos.Reason(errs[i])
		case statuses[i].GetMemberId() != member.ID:
			member.Problem = "its node runs another member"
		case len(statuses[i].GetErrors()) > 0:
			member.Problem = strings.Join(statuses[i].GetErrors(), "; ")
		case statuses[i].GetLeader() == 0:
			member.Problem = "it knows no leader"
		case member.Learner:
			member.Problem = "it is still catching up"
		default:
			member.Healthy, member.Leader = true, statuses[i].GetLeader() == member.ID
		}
		members = append(members, member)
	}
	slices.SortFunc(members, func(a, b api.EtcdMember) int { return strings.Compare(a.Name, b.Name) })
	return members
}

// Find returns the member of that name, or nil.
func (m Members) Find(name string) *api.EtcdMember {
	if i := slices.IndexFunc(m, func(member api.EtcdMember) bool { return member.Name == name }); i >= 0 {
		return &m[i]
	}
	return nil
}

// HasQuorum reports whether more than half of the voters are healthy.
func (m Members) HasQuorum() bool {
	voters, healthy := 0, 0
	for _, member := range m {
		if !member.Learner {
			voters++
		}
		if member.Healthy {
			healthy++
		}
	}
	return healthy > voters/2
}

// Unhealthy describes a member that is not healthy, or returns "". It is what
// stands against adding a member.
func (m Members) Unhealthy() string {
	for _, member := range m {
		if !member.Healthy {
			return fmt.Sprintf("the etcd member %s is not healthy: %s", member.Name, member.Problem)
		}
	}
	return ""
}

// AgainstRemoving says why the node may not leave etcd now, or returns "".
func (m Members) AgainstRemoving(name string) string {
	switch member := m.Find(name); {
	case !m.HasQuorum():
		return "etcd has no quorum"
	case member == nil || !member.Healthy:
		return "" // It adds nothing to the quorum.
	case len(m) == 1:
		return name + " is etcd's only member"
	}
	return m.Unhealthy()
}

// AgainstStopping says why the node may not be restarted now, or returns "". The
// only member may: such a cluster has no other way to a new kernel.
func (m Members) AgainstStopping(name string) string {
	if member := m.Find(name); member != nil && member.Healthy && len(m) == 1 {
		return ""
	} else if member != nil && member.Healthy && len(m) == 2 {
		return "etcd has two members, and needs both for its quorum"
	}
	return m.AgainstRemoving(name)
}
