package talos

import (
	"context"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
)

// slowCallTimeout is for calls that pull an image before they answer.
const slowCallTimeout = 15 * time.Minute

// Version returns the Talos release that the node runs, such as v1.13.9.
func (n Node) Version(ctx context.Context) (string, error) {
	var tag string
	err := n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		reply, err := c.Version(ctx)
		for _, message := range reply.GetMessages() {
			tag = message.GetVersion().GetTag()
		}
		return err
	})
	return tag, err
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
