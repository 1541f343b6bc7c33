// Package etcd owns the question whether a control plane may be touched. It goes
// by etcd's own member list, and by what each member says of itself.
package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"

	"github.com/openstack-talos/openstack-talos/internal/base/parallel"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// askTimeout is for one call. A busy node takes ten seconds and more, and a dead one says nothing at
// all. It ends before the client's own timeout, which would drop the connection that all calls share.
const askTimeout = 18 * time.Second

// againTimeout is for a second call to a member that is most likely dead.
const againTimeout = 3 * time.Second

// Members is etcd's member list.
type Members []api.EtcdMember

// reply is a control plane's answer to the question for its member's status.
type reply struct {
	talos.NodeRef
	status *machine.EtcdMemberStatus
	err    error
}

// Read asks every control plane. It fails if none can give the member list.
func Read(ctx context.Context, talosClient *talos.Client, controlPlanes []talos.NodeRef) (Members, error) {
	replies := make([]reply, len(controlPlanes))
	parallel.Each(controlPlanes, parallel.All, func(i int, node talos.NodeRef) {
		status, err := within(ctx, talosClient.Node(node.Address).EtcdStatus)
		replies[i] = reply{node, status, err}
	})

	last := errors.New("there is no control plane")
	for _, r := range replies {
		listed, err := r.memberList(ctx, talosClient)
		if err == nil {
			askAgain(ctx, talosClient, listed, replies)
			return membersOf(listed, replies), nil
		}
		last = fmt.Errorf("%s: %s", r.Name, talos.Reason(err))
	}
	return nil, fmt.Errorf("etcd's member list cannot be read: %w", last)
}

// memberList returns the list of a member that knows a leader.
func (r reply) memberList(ctx context.Context, talosClient *talos.Client) ([]*machine.EtcdMember, error) {
	if r.err != nil || r.status.GetLeader() == 0 {
		return nil, cmp.Or(r.err, errors.New("etcd has no leader"))
	}
	listed, err := within(ctx, talosClient.Node(r.Address).EtcdMembers)
	if err == nil && len(listed) == 0 {
		err = errors.New("the list is empty")
	}
	return listed, err
}

// askAgain repeats the failed calls to listed members. One that has joined since its call would count as dead.
func askAgain(ctx context.Context, talosClient *talos.Client, listed []*machine.EtcdMember, replies []reply) {
	ctx, cancel := context.WithTimeout(ctx, againTimeout)
	defer cancel()
	parallel.Each(replies, parallel.All, func(i int, r reply) {
		if r.err == nil || !slices.ContainsFunc(listed, func(entry *machine.EtcdMember) bool { return entry.GetHostname() == r.Name }) {
			return
		}
		status, err := talosClient.Node(r.Address).EtcdStatus(ctx)
		if err == nil {
			replies[i] = reply{r.NodeRef, status, nil}
		}
	})
}

func membersOf(listed []*machine.EtcdMember, replies []reply) Members {
	var members Members
	for _, entry := range listed {
		member := api.EtcdMember{ID: entry.GetId(), Name: entry.GetHostname(), Learner: entry.GetIsLearner()}
		own := pick.First(replies, func(node reply) bool {
			// A member has no name until it has first started.
			return node.Name == member.Name || member.Name == "" && slices.Contains(entry.GetPeerUrls(), "https://"+node.Address+":2380")
		})
		if own != nil {
			member.Name = own.Name
		}
		switch {
		case own == nil:
			member.Problem = "it has no server"
		case own.err != nil:
			member.Problem = talos.Reason(own.err)
		case own.status.GetMemberId() != member.ID:
			member.Problem = "its node runs another member"
		case len(own.status.GetErrors()) > 0:
			member.Problem = strings.Join(own.status.GetErrors(), "; ")
		case own.status.GetLeader() == 0:
			member.Problem = "it knows no leader"
		case member.Learner:
			member.Problem = "it is still catching up"
		default:
			member.Healthy, member.Leader = true, own.status.GetLeader() == member.ID
		}
		members = append(members, member)
	}
	slices.SortFunc(members, func(a, b api.EtcdMember) int { return strings.Compare(a.Name, b.Name) })
	return members
}

// Find returns the member of that name, or nil.
func (m Members) Find(name string) *api.EtcdMember {
	return pick.First(m, func(member api.EtcdMember) bool { return member.Name == name })
}

// Healthy reports whether the node is a member that counts towards the quorum.
func (m Members) Healthy(name string) bool {
	member := m.Find(name)
	return member != nil && member.Healthy
}

// Leads reports whether the node is the leader, and healthy.
func (m Members) Leads(name string) bool { return m.Healthy(name) && m.Find(name).Leader }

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
	switch {
	case !m.HasQuorum():
		return "etcd has no quorum"
	case !m.Healthy(name):
		return "" // It adds nothing to the quorum.
	case len(m) == 1:
		return name + " is etcd's only member"
	}
	return m.Unhealthy()
}

// AgainstStopping says why the node may not be restarted now, or returns "". The
// only member may: such a cluster has no other way to a new kernel.
func (m Members) AgainstStopping(name string) string {
	if m.Healthy(name) && len(m) == 1 {
		return ""
	} else if m.Healthy(name) && len(m) == 2 {
		return "etcd has two members, and needs both for its quorum"
	}
	return m.AgainstRemoving(name)
}
