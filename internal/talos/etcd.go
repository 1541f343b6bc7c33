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
	var found bool
	err := n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		files, err := c.LS(ctx, &machine.ListRequest{Root: constants.EtcdDataPath})
		for err == nil && !found {
			var file *machine.FileInfo
			if file, err = files.Recv(); err == nil && file.GetError() != "" {
				err = errors.New(file.GetError())
			}
			// The first entry is the folder itself.
			found = err == nil && file.GetRelativeName() != "."
		}
		if errors.Is(err, io.EOF) || err != nil && strings.Contains(err.Error(), "no such file or directory") {
			return nil
		}
		return err
	})
	return found, err
}

// Bootstrap makes the node start a new etcd cluster. Talos does not check that no other node has.
func (n Node) Bootstrap(ctx context.Context) error {
	return n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		return c.Bootstrap(ctx, &machine.BootstrapRequest{})
	})
}

// EtcdMembers returns the member list as the node's own member has it. Without QueryLocal, Talos asks the addresses
// that it learnt from Kubernetes, and after a boot it may know none.
func (n Node) EtcdMembers(ctx context.Context) (members []*machine.EtcdMember, err error) {
	err = n.Call(ctx, func(ctx context.Context, c *client.Client) (err error) {
		members, err = etcdMembers(ctx, c, true)
		return err
	})
	return members, err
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

func etcdMembers(ctx context.Context, c *client.Client, local bool) (members []*machine.EtcdMember, err error) {
	reply, err := c.EtcdMemberList(ctx, &machine.EtcdMemberListRequest{QueryLocal: local})
	for _, message := range reply.GetMessages() {
		members = append(members, message.GetMembers()...)
	}
	return members, err
}

// RemoveEtcdMember removes another, dead, member from etcd.
func (n Node) RemoveEtcdMember(ctx context.Context, id uint64) error {
	return n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		return c.EtcdRemoveMemberByID(ctx, &machine.EtcdRemoveMemberByIDRequest{MemberId: id})
	})
}

// EtcdStatus returns the state of the node's own etcd member.
func (n Node) EtcdStatus(ctx context.Context) (*machine.EtcdMemberStatus, error) {
	var status *machine.EtcdMemberStatus
	err := n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		reply, err := c.EtcdStatus(ctx)
		for _, message := range reply.GetMessages() {
			status = message.GetMemberStatus()
		}
		return err
	})
	return status, err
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
