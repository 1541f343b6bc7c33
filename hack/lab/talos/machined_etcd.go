package talos

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/openstack-talos/openstack-talos/hack/lab/etcd"
)

// Bootstrap looks only at this node, so nothing keeps a second one from being bootstrapped too.
func (m machined) Bootstrap(_ context.Context, in *machine.BootstrapRequest) (*machine.BootstrapResponse, error) {
	return change(m, func() (*machine.BootstrapResponse, error) {
		switch {
		case !m.controlPlane() && minor(m.version) < 13:
			return nil, status.Error(codes.FailedPrecondition, "bootstrap can only be performed on a control plane node")
		case !m.controlPlane():
			return nil, m.onlyControlPlane("bootstrap")
		case m.config.Cluster().Etcd().CA() == nil:
			return nil, status.Error(codes.InvalidArgument, "the machine config has no etcd CA")
		case !m.boot.synced:
			return nil, status.Error(codes.FailedPrecondition, "time is not in sync yet")
		case m.etcd != nil:
			return nil, status.Error(codes.AlreadyExists, "etcd data directory is not empty")
		}
		m.say("bootstrap request received")
		var err error
		if in.RecoverEtcd {
			err = m.recover(in.RecoverSkipHashCheck)
		} else {
			err = m.bootstrap(nil)
		}
		// The reply comes before etcd is prepared, so only the service tells of a failure.
		m.boot.etcdEnded = nil
		if err != nil {
			m.failEtcd(err)
		}
		return &machine.BootstrapResponse{Messages: []*machine.Bootstrap{{}}}, nil
	})
}

// contact is a node whose etcd would take a call.
type contact struct {
	cluster *etcdCluster
	member  *etcd.Member // nil if it is modelled
}

func (n *node) contact() contact {
	if n.stack == nil {
		return contact{n.etcd, nil}
	}
	return contact{n.etcd, n.stack.member}
}

// quorum returns the member that would answer: the node's own or, unless
// local, that of any control plane that the Kubernetes API names.
func (n *node) quorum(what string, local bool) (contact, error) {
	if err := n.onlyControlPlane(what); err != nil {
		return contact{}, err
	}
	if !local && !n.findsEtcd() {
		return contact{}, errNoEtcd()
	}
	if n.etcdHealthy() {
		return n.contact(), nil
	}
	for _, peer := range n.controlPlanes() {
		if !local && peer.etcdHealthy() && peer.apiServer() != nil && n.reachEndpoint() == nil &&
			n.reach(n.fleet.opts.Network, peer, peer.etcdAddress(), constants.EtcdClientPort) == nil {
			return peer.contact(), nil
		}
	}
	switch {
	case !n.servesEtcd():
		return contact{}, errNoEtcd()
	case n.stack != nil:
		return n.contact(), nil
	}
	return contact{}, status.Error(codes.Unknown, "etcdserver: no leader")
}

func errNoEtcd() error { return status.Error(codes.DeadlineExceeded, "context deadline exceeded") }

// members asks etcd where it is real, and gives the nodes' addresses in the cloud in place of those on loopback.
func (m machined) members(ctx context.Context, via contact) ([]*machine.EtcdMember, error) {
	var entries []etcd.Entry
	if via.member != nil {
		var err error
		if entries, err = via.member.Members(ctx); err != nil {
			return nil, err
		}
	}
	return read(m, func() (list []*machine.EtcdMember, _ error) {
		addresses := map[uint64]netip.Addr{}
		for _, known := range via.cluster.members {
			addresses[known.id] = known.address
			if via.member == nil {
				entries = append(entries, etcd.Entry{ID: known.id, Name: known.name})
			}
		}
		for _, entry := range entries {
			member := &machine.EtcdMember{Id: entry.ID, Hostname: entry.Name, IsLearner: entry.IsLearner, PeerUrls: entry.PeerURLs}
			if address, ok := addresses[entry.ID]; ok {
				member.PeerUrls = []string{"https://" + netip.AddrPortFrom(address, constants.EtcdPeerPort).String()}
				if entry.Name != "" {
					member.ClientUrls = []string{"https://" + netip.AddrPortFrom(address, constants.EtcdClientPort).String()}
				}
			}
			list = append(list, member)
		}
		return list, nil
	})
}

func (m machined) EtcdMemberList(ctx context.Context, in *machine.EtcdMemberListRequest) (*machine.EtcdMemberListResponse, error) {
	via, err := read(m, func() (contact, error) { return m.quorum("member list", in.QueryLocal) })
	if err != nil {
		return nil, err
	}
	list := &machine.EtcdMembers{}
	list.Members, err = m.members(ctx, via)
	for _, member := range list.Members {
		list.LegacyMembers = append(list.LegacyMembers, member.Hostname)
	}
	return &machine.EtcdMemberListResponse{Messages: []*machine.EtcdMembers{list}}, err
}

// EtcdStatus answers after the loss of the quorum too, naming no leader.
func (m machined) EtcdStatus(ctx context.Context, _ *emptypb.Empty) (*machine.EtcdStatusResponse, error) {
	own := &machine.EtcdMemberStatus{ProtocolVersion: "3.6.0", StorageVersion: "3.6.0", RaftTerm: 2}
	via, err := read(m, func() (contact, error) {
		own.MemberId = m.memberID
		if m.etcdHealthy() && m.stack == nil {
			own.Leader = m.etcd.leader.memberID
		} else {
			own.Errors = []string{"etcdserver: no leader"}
		}
		return m.contact(), m.needsEtcd("etcd status")
	})
	if err == nil && via.member != nil {
		var s etcd.Status
		s, err = via.member.Status(ctx)
		if errors.Is(err, syscall.ECONNREFUSED) { // Talos's client keeps dialling until the call's time is over.
			err = errNoEtcd()
		}
		own = &machine.EtcdMemberStatus{
			MemberId: s.Header.MemberID, ProtocolVersion: s.Version, StorageVersion: s.Version, DbSize: s.DBSize, DbSizeInUse: s.DBSizeInUse,
			Leader: s.Leader, RaftIndex: s.RaftIndex, RaftTerm: s.RaftTerm, RaftAppliedIndex: s.RaftAppliedIndex, Errors: s.Errors, IsLearner: s.IsLearner,
		}
	}
	return &machine.EtcdStatusResponse{Messages: []*machine.EtcdStatus{{MemberStatus: own}}}, err
}

// needsEtcd says why the node's own member would not answer at all.
func (n *node) needsEtcd(what string) error {
	if err := n.onlyControlPlane(what); err != nil || n.servesEtcd() {
		return err
	}
	return errNoEtcd()
}

// removeMember asks another member than the one that goes, if it can.
func (m machined) removeMember(ctx context.Context, what string, id uint64) error {
	via, err := change(m, func() (contact, error) {
		via, err := m.quorum(what, false)
		if err != nil {
			return via, err
		}
		if i := slices.IndexFunc(via.cluster.healthy, func(n *node) bool { return n.memberID != id }); i >= 0 {
			via = via.cluster.healthy[i].contact()
		}
		if via.member == nil {
			err = via.cluster.mayRemove(id)
			if err == nil {
				via.cluster.forget(id)
			}
		}
		return via, err
	})
	if err == nil && via.member != nil {
		// etcd goes through with it even if the caller hangs up.
		err = via.member.Remove(context.WithoutCancel(ctx), id)
		if err == nil || memberNotFound(err) {
			m.fleet.mu.Lock()
			defer m.fleet.mu.Unlock()
			via.cluster.forget(id)
			m.fleet.settle()
		}
	}
	return err
}

func memberNotFound(err error) bool {
	return err != nil && strings.Contains(err.Error(), "member not found")
}

func (m machined) EtcdRemoveMemberByID(ctx context.Context, in *machine.EtcdRemoveMemberByIDRequest) (*machine.EtcdRemoveMemberByIDResponse, error) {
	err := m.removeMember(ctx, "etcd remove member", in.MemberId)
	if memberNotFound(err) {
		err = status.Error(codes.NotFound, err.Error())
	}
	return &machine.EtcdRemoveMemberByIDResponse{Messages: []*machine.EtcdRemoveMemberByID{{}}}, err
}

// EtcdLeaveCluster keeps trying while etcd finds the cluster unhealthy. The node joins again only after a reboot.
func (m machined) EtcdLeaveCluster(ctx context.Context, _ *machine.EtcdLeaveClusterRequest) (*machine.EtcdLeaveClusterResponse, error) {
	id, err := read(m, func() (uint64, error) { return m.memberID, m.needsEtcd("etcd leave") })
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	for {
		err = m.removeMember(ctx, "etcd leave", id)
		if err == nil || memberNotFound(err) {
			break
		}
		if err.Error() != errUnhealthy().Error() || !pause(ctx, 250*time.Millisecond) {
			return nil, status.Errorf(codes.Unknown, "failed to leave cluster: %v", err)
		}
	}
	return change(m, func() (*machine.EtcdLeaveClusterResponse, error) {
		m.say("left etcd")
		m.wipeEtcd()
		m.boot.etcdEnded = &service{"etcd", "Finished", "Service finished successfully", false}
		return &machine.EtcdLeaveClusterResponse{Messages: []*machine.EtcdLeaveCluster{{}}}, nil
	})
}

// EtcdForfeitLeadership hands the lead to the first other member in the list, alive or not, as Talos does.
func (m machined) EtcdForfeitLeadership(ctx context.Context, _ *machine.EtcdForfeitLeadershipRequest) (*machine.EtcdForfeitLeadershipResponse, error) {
	reply := &machine.EtcdForfeitLeadershipResponse{Messages: []*machine.EtcdForfeitLeadership{{}}}
	via, err := read(m, func() (contact, error) { return m.quorum("etcd forfeit leadership", true) })
	if err != nil {
		return nil, err
	}
	members, err := m.members(ctx, via)
	if err != nil {
		return nil, err
	} else if len(members) == 1 {
		return nil, errors.New("failed to forfeit leadership: cannot forfeit leadership, only one member")
	}
	statuses, err := m.EtcdStatus(ctx, nil)
	if err != nil {
		return nil, err
	}
	own := statuses.Messages[0].MemberStatus
	if own.Leader != own.MemberId {
		return reply, nil
	}
	heir := members[slices.IndexFunc(members, func(other *machine.EtcdMember) bool { return other.Id != own.MemberId })]
	reply.Messages[0].Member = heir.Hostname
	if via.member != nil {
		return reply, via.member.MoveLeader(ctx, heir.Id)
	}
	return change(m, func() (*machine.EtcdForfeitLeadershipResponse, error) {
		i := slices.IndexFunc(via.cluster.healthy, func(n *node) bool { return n.memberID == heir.Id })
		if i < 0 {
			return nil, errors.New("failed to forfeit leadership: etcdserver: request timed out, leader transfer took too long")
		}
		via.cluster.leader = via.cluster.healthy[i]
		return reply, nil
	})
}
