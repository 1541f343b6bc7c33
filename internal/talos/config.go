package talos

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/cosi-project/runtime/pkg/state"
	configpb "github.com/siderolabs/talos/pkg/machinery/api/resource/config"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/config"
	document "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	configresource "github.com/siderolabs/talos/pkg/machinery/resources/config"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/proto"
)

// Config returns the machine config that the node runs with. It holds secrets.
func (n Node) Config(ctx context.Context) (config.Provider, error) {
	text, err := n.ConfigText(ctx, configresource.ActiveID)
	if err != nil {
		return nil, err
	}
	return parseConfig(text)
}

// ConfigText returns the node's active or persistent config without decoding
// it, as machinery refuses any config that a newer Talos has added to.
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

// partialConfig is a config of which machinery knows only a part.
type partialConfig struct {
	config.Provider
	unknown []string
}

// Unknown names the documents and fields that only Bytes holds.
func (p partialConfig) Unknown() []string { return p.unknown }

// parseConfig reads as much of a node's config as our machinery knows. Bytes
// still gives all of it. If something was left out, the result has a method
// Unknown() []string that names it.
func parseConfig(text []byte) (config.Provider, error) {
	if cfg, err := configloader.NewFromBytes(text); err == nil {
		return cfg, nil
	}
	// The errors of YAML and of machinery may quote a secret.
	unreadable := errors.New("its machine config is of a form that this plugin cannot read")
	var known []document.Document
	var foreign []*yaml.Node
	var unknown []string
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var parsed yaml.Node
		if err := decoder.Decode(&parsed); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, unreadable
		}
		root := parsed.Content[0]
		if root.Kind != yaml.MappingNode {
			continue
		}
		kept, dropped := knownPart(root)
		if kept == nil {
			foreign = append(foreign, root)
		}
		known, unknown = append(known, kept...), append(unknown, dropped...)
	}
	// Unlike the read-only one, this container hands out its own main document.
	draft, err := container.New(known...)
	if err != nil || draft.RawV1Alpha1() == nil || draft.RawV1Alpha1().MachineConfig == nil {
		return nil, unreadable
	}
	for _, root := range foreign {
		restoreMovedFields(draft.RawV1Alpha1(), root)
	}
	cfg, err := container.NewReadonly(text, known...)
	if err != nil {
		return nil, unreadable
	}
	return partialConfig{cfg, unknown}, nil
}

// knownPart loads one document without what machinery refuses in it, and names that.
func knownPart(root *yaml.Node) (kept []document.Document, dropped []string) {
	var head struct{ Kind, Name string }
	_ = root.Decode(&head) // The main document has neither.
	label := head.Kind
	if head.Name != "" {
		label += "(" + head.Name + ")"
	}
	trial := &yaml.Node{Kind: yaml.MappingNode}
	loads := func() bool {
		text, err := yaml.Marshal(trial)
		if err != nil {
			return false
		}
		cfg, err := configloader.NewFromBytes(text)
		if err == nil {
			kept = cfg.Documents()
		}
		return err == nil
	}
	var fields []*yaml.Node
	for pair := range slices.Chunk(root.Content, 2) {
		if slices.Contains([]string{"version", "apiVersion", "kind"}, pair[0].Value) {
			trial.Content = append(trial.Content, pair...)
		} else {
			fields = append(fields, pair...)
		}
	}
	if head.Kind != "" && !loads() {
		return nil, []string{label}
	}
	dropped = addLoadable(trial, fields, label, loads)
	return kept, dropped
}

// addLoadable adds entries to a mapping or list as far as the document still loads, and returns the paths of the rest.
func addLoadable(target *yaml.Node, entries []*yaml.Node, path string, loads func() bool) (dropped []string) {
	step := 1
	if target.Kind == yaml.MappingNode {
		step = 2
	}
	for i := 0; i < len(entries); i += step {
		before := len(target.Content)
		target.Content = append(target.Content, entries[i:i+step]...)
		if loads() {
			continue
		}
		below := path + "[" + strconv.Itoa(i) + "]"
		if step == 2 {
			below = strings.TrimPrefix(path+"."+entries[i].Value, ".")
		}
		value := entries[i+step-1]
		emptied := &yaml.Node{Kind: value.Kind}
		target.Content[len(target.Content)-1] = emptied
		if len(value.Content) > 0 && loads() {
			dropped = append(dropped, addLoadable(emptied, value.Content, below, loads)...)
			continue
		}
		target.Content = target.Content[:before]
		dropped = append(dropped, below)
	}
	return dropped
}
