package talos

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"
)

// HasEtcdData reports whether the node was ever bootstrapped or ever joined etcd.
func (n Node) HasEtcdData(ctx context.Context) (bool, error) {
	return query(ctx, n, func(ctx context.Context, c *client.Client) (found bool, err error) {
		files, err := c.LS(ctx, &machine.ListRequest{Root: constants.EtcdDataPath})
		for err == nil && !found {
			var file *machine.FileInfo
			file, err = files.Recv()
			if err == nil && file.GetError() != "" {
				err = errors.New(file.GetError())
			}
			// The first entry is the folder itself.
			found = err == nil && file.GetRelativeName() != "."
		}
		if errors.Is(err, io.EOF) || err != nil && strings.Contains(err.Error(), "no such file or directory") {
			return false, nil
		}
		return found, err
	})
}

// Bootstrap makes the node start a new etcd cluster. Talos does not check that no other node has.
func (n Node) Bootstrap(ctx context.Context) error {
	return n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		return c.Bootstrap(ctx, &machine.BootstrapRequest{})
	})
}

// EtcdMembers returns the member list as the node's own member has it. Without QueryLocal, Talos asks the addresses
// that it learnt from Kubernetes, and after a boot it may know none.
func (n Node) EtcdMembers(ctx context.Context) ([]*machine.EtcdMember, error) {
	return query(ctx, n, func(ctx context.Context, c *client.Client) ([]*machine.EtcdMember, error) {
		return etcdMembers(ctx, c, true)
	})
}

// EtcdMembers returns the member list from whichever control plane takes the call, for a caller that knows no node's
// address. If that node's own member is down, Talos is asked to try the others.
func (c *Client) EtcdMembers(ctx context.Context) (members []*machine.EtcdMember, err error) {
	for _, local := range []bool{true, false} {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		members, err = etcdMembers(ctx, c.Raw(), local)
		cancel()
		if err == nil {
			break
		}
	}
	return members, err
}

func etcdMembers(ctx context.Context, c *client.Client, local bool) ([]*machine.EtcdMember, error) {
	reply, err := c.EtcdMemberList(ctx, &machine.EtcdMemberListRequest{QueryLocal: local})
	return onlyMessage(reply.GetMessages()).GetMembers(), err
}

// RemoveEtcdMember removes another, dead, member from etcd.
func (n Node) RemoveEtcdMember(ctx context.Context, id uint64) error {
	return n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		return c.EtcdRemoveMemberByID(ctx, &machine.EtcdRemoveMemberByIDRequest{MemberId: id})
	})
}

// EtcdStatus returns the state of the node's own etcd member.
func (n Node) EtcdStatus(ctx context.Context) (*machine.EtcdMemberStatus, error) {
	return query(ctx, n, func(ctx context.Context, c *client.Client) (*machine.EtcdMemberStatus, error) {
		reply, err := c.EtcdStatus(ctx)
		return onlyMessage(reply.GetMessages()).GetMemberStatus(), err
	})
}

// ForfeitLeadership hands etcd's leadership to another member, if this node is the leader.
func (n Node) ForfeitLeadership(ctx context.Context) error {
	return n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		_, err := c.EtcdForfeitLeadership(ctx, &machine.EtcdForfeitLeadershipRequest{})
		return err
	})
}

// uploadTimeout allows for gigabytes on a home connection.
const uploadTimeout = 2 * time.Hour

// UploadSnapshot stores a snapshot on the node. Talos does not check it.
func (n Node) UploadSnapshot(ctx context.Context, snapshot io.Reader) error {
	return n.CallWithin(ctx, uploadTimeout, func(ctx context.Context, c *client.Client) error {
		_, err := c.EtcdRecover(ctx, snapshot)
		return err
	})
}

// Recover bootstraps etcd from the uploaded snapshot. It returns before the file is read, so a failure shows only in
// the state of the etcd service.
func (n Node) Recover(ctx context.Context) error {
	return n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		return c.Bootstrap(ctx, &machine.BootstrapRequest{RecoverEtcd: true})
	})
}
