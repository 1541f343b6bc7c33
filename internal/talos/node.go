package talos

import (
	"context"
	"time"

	"github.com/cosi-project/runtime/pkg/controller/generic"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	timeresource "github.com/siderolabs/talos/pkg/machinery/resources/time"
)

// NodeRef identifies a node by its name and its fixed address.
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

// Call runs one call against the node, with the default timeout.
func (n Node) Call(ctx context.Context, call func(context.Context, *client.Client) error) error {
	return n.CallWithin(ctx, callTimeout, call)
}

// CallWithin is Call with another timeout. If the call times out, the connection is replaced.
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
	platform, err := getResource[*runtime.PlatformMetadata](ctx, n, runtime.PlatformMetadataID)
	if err != nil {
		return "", err
	}
	return platform.TypedSpec().InstanceID, nil
}

// TimeSynced reports whether the node's clock is set. Until it is, etcd and the kubelet wait.
func (n Node) TimeSynced(ctx context.Context) (bool, error) {
	status, err := getResource[*timeresource.Status](ctx, n, timeresource.StatusID)
	if state.IsNotFoundError(err) {
		return false, nil
	}
	return err == nil && status.TypedSpec().Synced, err
}

// getResource reads one of the node's resources.
func getResource[T generic.ResourceWithRD](ctx context.Context, n Node, id resource.ID) (found T, err error) {
	err = n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		found, err = safe.StateGetByID[T](ctx, c.COSI, id)
		return err
	})
	return found, err
}

// listResources reads all of the node's resources of one type.
func listResources[T generic.ResourceWithRD](ctx context.Context, n Node) (found safe.List[T], err error) {
	err = n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		found, err = safe.StateListAll[T](ctx, c.COSI)
		return err
	})
	return found, err
}
