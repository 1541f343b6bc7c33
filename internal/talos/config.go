package talos

import (
	"context"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	configpb "github.com/siderolabs/talos/pkg/machinery/api/resource/config"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/config"
	configresource "github.com/siderolabs/talos/pkg/machinery/resources/config"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
)

// Config returns the machine config that the node runs with. It holds secrets.
func (n Node) Config(ctx context.Context) (config.Provider, error) {
	text, err := n.ConfigText(ctx, configresource.ActiveID)
	if err != nil {
		return nil, err
	}
	return parseConfig(text)
}

// ConfigText returns the node's active or persistent config without decoding it. Machinery refuses to decode a config
// that has fields of a newer Talos.
func (n Node) ConfigText(ctx context.Context, id resource.ID) ([]byte, error) {
	var spec configpb.MachineConfigSpec
	err := n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		pointer := resource.NewMetadata(configresource.NamespaceName, configresource.MachineConfigType, id, resource.VersionUndefined)
		found, err := c.COSI.Get(ctx, pointer, state.WithGetUnmarshalOptions(state.WithSkipProtobufUnmarshal()))
		if err != nil {
			return err
		}
		raw, err := protobuf.FromResource(found)
		if err != nil {
			return err
		}
		message, err := raw.Marshal()
		if err != nil {
			return err
		}
		return proto.Unmarshal(message.GetSpec().GetProtoSpec(), &spec)
	})
	return spec.GetYamlMarshalled(), err
}

// ApplyConfig replaces the node's machine config. It never reboots the node.
func (n Node) ApplyConfig(ctx context.Context, text []byte) error {
	return n.apply(ctx, &machine.ApplyConfigurationRequest{Data: text, Mode: machine.ApplyConfigurationRequest_NO_REBOOT})
}

// NeedsReboot reports whether applying a config would need a reboot. It is a dry run.
func (n Node) NeedsReboot(ctx context.Context, text []byte) (bool, error) {
	return query(ctx, n, func(ctx context.Context, c *client.Client) (bool, error) {
		reply, err := c.ApplyConfiguration(ctx, &machine.ApplyConfigurationRequest{Data: text, Mode: machine.ApplyConfigurationRequest_AUTO, DryRun: true})
		message := onlyMessage(reply.GetMessages())
		// REBOOT is the zero value of the mode.
		return message != nil && message.GetMode() == machine.ApplyConfigurationRequest_REBOOT, err
	})
}

// StageConfig stores a config for the next boot. Talos 1.14 has no mode that reboots by itself.
func (n Node) StageConfig(ctx context.Context, text []byte) error {
	return n.apply(ctx, &machine.ApplyConfigurationRequest{Data: text, Mode: machine.ApplyConfigurationRequest_STAGED})
}

// TryConfig applies a config that the node reverts after the timeout, unless it has been given another by then.
func (n Node) TryConfig(ctx context.Context, text []byte, timeout time.Duration) error {
	return n.apply(ctx, &machine.ApplyConfigurationRequest{
		Data: text, Mode: machine.ApplyConfigurationRequest_TRY, TryModeTimeout: durationpb.New(timeout),
	})
}

func (n Node) apply(ctx context.Context, request *machine.ApplyConfigurationRequest) error {
	return n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		_, err := c.ApplyConfiguration(ctx, request)
		return err
	})
}
