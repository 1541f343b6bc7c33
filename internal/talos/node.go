package talos

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/controller/generic"
	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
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
	client     *Client
	address    string
	atEndpoint bool
}

// Node returns the machine with that fixed address.
func (c *Client) Node(address string) Node { return Node{client: c, address: address} }

// Endpoint returns whichever machine answers at the connection's endpoint. Two calls may reach two machines.
func (c *Client) Endpoint() Node { return Node{client: c, atEndpoint: true} }

// Call runs one call against the node, with the default timeout.
func (n Node) Call(ctx context.Context, call func(context.Context, *client.Client) error) error {
	return n.CallWithin(ctx, callTimeout, call)
}

// CallWithin is Call with another timeout. If the call times out, the connection is replaced.
func (n Node) CallWithin(ctx context.Context, timeout time.Duration, call func(context.Context, *client.Client) error) error {
	pinned, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if !n.atEndpoint {
		pinned = client.WithNode(pinned, n.address)
	}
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

// query is Call for a call that returns a value.
func query[T any](ctx context.Context, n Node, call func(context.Context, *client.Client) (T, error)) (result T, err error) {
	err = n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		result, err = call(ctx, c)
		return err
	})
	return result, err
}

// onlyMessage returns the message in a reply, which only one node gives, or nil if it has none.
func onlyMessage[T any](messages []*T) *T { return cmp.Or(messages...) }

func getResource[T generic.ResourceWithRD](ctx context.Context, n Node, id resource.ID) (T, error) {
	return query(ctx, n, func(ctx context.Context, c *client.Client) (T, error) { return safe.StateGetByID[T](ctx, c.COSI, id) })
}

func listResources[T generic.ResourceWithRD](ctx context.Context, n Node) (safe.List[T], error) {
	return query(ctx, n, func(ctx context.Context, c *client.Client) (safe.List[T], error) {
		return safe.StateListAll[T](ctx, c.COSI)
	})
}

// slowCallTimeout is for calls that pull an image before they answer.
const slowCallTimeout = 15 * time.Minute

// Version returns the Talos release that the node runs, such as v1.13.9.
func (n Node) Version(ctx context.Context) (string, error) {
	return query(ctx, n, func(ctx context.Context, c *client.Client) (string, error) {
		reply, err := c.Version(ctx)
		return onlyMessage(reply.GetMessages()).GetVersion().GetTag(), err
	})
}

// Reboot reboots the node. It returns before the node goes down.
func (n Node) Reboot(ctx context.Context) error {
	return n.Call(ctx, func(ctx context.Context, c *client.Client) error { return c.Reboot(ctx) })
}

// Upgrade starts an upgrade, and returns once the node has pulled the installer. The node then installs and reboots by
// itself. Unlike its successor, this call works on every supported release and checks etcd's health first. The option
// "preserve" would turn that check off, and keeps nothing that Talos does not keep anyway.
func (n Node) Upgrade(ctx context.Context, installer string) error {
	return n.CallWithin(ctx, slowCallTimeout, func(ctx context.Context, c *client.Client) error {
		_, err := c.UpgradeWithOptions(ctx, client.WithUpgradeImage(installer)) //nolint:staticcheck // See above.
		return err
	})
}

// Rollback reboots the node into the image that it had before its last upgrade. A second call would undo the first.
func (n Node) Rollback(ctx context.Context) error {
	return n.Call(ctx, func(ctx context.Context, c *client.Client) error { return c.Rollback(ctx) })
}

// Reset starts a graceful reset, and returns at once. The node then hands over the shared address, leaves etcd and the
// discovery service, wipes its system disk and powers off. Talos does not check the quorum.
func (n Node) Reset(ctx context.Context) error {
	return n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		return c.ResetGeneric(ctx, &machine.ResetRequest{Graceful: true, Mode: machine.ResetRequest_SYSTEM_DISK})
	})
}

// Extensions maps the names of the node's system extensions to their versions.
type Extensions map[string]string

// Schematic returns the ID of the Image Factory schematic that they came with, or "".
func (e Extensions) Schematic() string { return e["schematic"] }

// Names lists the extensions, sorted, without the two that the Image Factory adds by itself.
func (e Extensions) Names() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(e)), func(name string) bool { return name == "schematic" || name == "modules.dep" })
}

// Extensions returns the system extensions that the node has booted with.
func (n Node) Extensions(ctx context.Context) (Extensions, error) {
	statuses, err := listResources[*runtime.ExtensionStatus](ctx, n)
	extensions := Extensions{}
	for extension := range statuses.All() {
		metadata := extension.TypedSpec().Metadata
		extensions[metadata.Name] = metadata.Version
	}
	return extensions, err
}
