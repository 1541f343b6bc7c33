package talos

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	timeresource "github.com/siderolabs/talos/pkg/machinery/resources/time"
)

// NodeRef names a node, and says where it is called.
type NodeRef struct {
	Name, Address string
	// ServerID is that of its Nova server, or "" if that is not known.
	ServerID string
}

// Node is one machine, named by its fixed address.
type Node struct {
	client  *Client
	address string
}

// Node returns the machine with that fixed address.
func (c *Client) Node(address string) Node { return Node{client: c, address: address} }

// Call runs one call against the node, with a deadline.
func (n Node) Call(ctx context.Context, call func(context.Context, *client.Client) error) error {
	return n.CallWithin(ctx, callTimeout, call)
}

// CallWithin is Call for what takes longer than an ordinary call.
func (n Node) CallWithin(ctx context.Context, timeout time.Duration, call func(context.Context, *client.Client) error) error {
	pinned, cancel := context.WithTimeout(client.WithNode(ctx, n.address), timeout)
	defer cancel()
	raw := n.client.Raw()
	err := call(pinned, raw)
	if err != nil && pinned.Err() != nil && ctx.Err() == nil {
		n.client.reconnect(ctx, raw)
	}
	return err
}

// ServerID returns the ID of the Nova server that answers at the node's address.
func (n Node) ServerID(ctx context.Context) (string, error) {
	var id string
	err := n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		platform, err := safe.StateGetByID[*runtime.PlatformMetadata](ctx, c.COSI, runtime.PlatformMetadataID)
		if err == nil {
			id = platform.TypedSpec().InstanceID
		}
		return err
	})
	return id, err
}

// TimeSynced reports whether the node's clock is set. Until it is, etcd and the kubelet wait.
func (n Node) TimeSynced(ctx context.Context) (bool, error) {
	var synced bool
	err := n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		status, err := safe.StateGetByID[*timeresource.Status](ctx, c.COSI, timeresource.StatusID)
		if state.IsNotFoundError(err) {
			return nil
		}
		synced = err == nil && status.TypedSpec().Synced
		return err
	})
	return synced, err
}

// ApplyConfig replaces the node's machine config. It never reboots the node.
func (n Node) ApplyConfig(ctx context.Context, text []byte) error {
	return n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		_, err := c.ApplyConfiguration(ctx, &machine.ApplyConfigurationRequest{Data: text, Mode: machine.ApplyConfigurationRequest_NO_REBOOT})
		return err
	})
}

// Service is the state of one of Talos's own services.
type Service struct {
	// State is "" if the node has not loaded the service yet.
	State   string
	Healthy bool
	// LastEvent is the service's own latest word.
	LastEvent string
}

// Running reports whether the service's process runs.
func (s Service) Running() bool { return s.State == "Running" }

// Services returns the node's services by name.
func (n Node) Services(ctx context.Context) (map[string]Service, error) {
	services := map[string]Service{}
	err := n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		reply, err := c.ServiceList(ctx)
		for _, message := range reply.GetMessages() {
			for _, info := range message.GetServices() {
				service := Service{State: info.GetState(), Healthy: info.GetHealth().GetHealthy()}
				if events := info.GetEvents().GetEvents(); len(events) > 0 {
					service.LastEvent = events[len(events)-1].GetMsg()
				}
				services[info.GetId()] = service
			}
		}
		return err
	})
	return services, err
}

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

// EtcdMembers returns the member list of the node's own member. Left to choose, Talos asks
// the addresses that it learnt from Kubernetes, and after a boot it may know none.
func (n Node) EtcdMembers(ctx context.Context) (members []*machine.EtcdMember, err error) {
	err = n.Call(ctx, func(ctx context.Context, c *client.Client) (err error) {
		members, err = etcdMembers(ctx, c, true)
		return err
	})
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
