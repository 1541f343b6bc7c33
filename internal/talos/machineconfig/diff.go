package machineconfig

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/yamldiff"
)

// Load reads a config that ForNode made.
func Load(text []byte) (config.Provider, error) {
	cfg, err := configloader.NewFromBytes(text)
	if err != nil {
		return nil, fmt.Errorf("cannot read the machine config: %s", Hide(oneLine(err), text))
	}
	return cfg, nil
}

// Diff lists the values that differ, as "- path: old" and "+ path: new". It is empty if the configs mean the same. It
// redacts the given secrets, and every value that may be one.
func Diff(running, desired config.Provider, secrets ...string) ([]string, error) {
	before, err := encode(running)
	if err != nil {
		return nil, err
	}
	after, err := encode(desired)
	if err != nil {
		return nil, err
	}
	var lines []string
	if partial, ok := running.(interface{ Unknown() []string }); ok {
		for _, name := range partial.Unknown() {
			lines = append(lines, "- "+name+": [unknown to this plugin]")
		}
	}
	if bytes.Equal(before, after) {
		return lines, nil
	}
	old, fresh := byName(before), byName(after)
	known := redact.New(slices.Concat(secrets, redact.Find(redact.Documents(before), redact.Documents(after)))...)
	names := slices.AppendSeq(slices.Collect(maps.Keys(old)), maps.Keys(fresh))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		lines = append(lines, yamldiff.Lines(name, old[name], fresh[name], known)...)
	}
	return lines, nil
}

// byName returns the documents of a config under names such as "Kind(name)". The main document has none.
func byName(text []byte) map[string]any {
	documents := map[string]any{}
	for _, document := range redact.Documents(text) {
		fields, _ := document.(map[string]any)
		name, _ := fields["kind"].(string)
		if own, named := fields["name"]; named {
			name = fmt.Sprintf("%s(%v)", name, own)
		}
		documents[name] = document
	}
	return documents
}

// RegisteredTaints returns the taints that a worker's config has it register
// with, as key, value and effect.
func RegisteredTaints(cfg config.Provider) [][3]string {
	list, _ := cfg.Machine().Kubelet().ExtraConfig()["registerWithTaints"].([]any)
	var taints [][3]string
	for _, item := range list {
		entry, _ := item.(map[string]any)
		var taint [3]string
		for i, field := range []string{"key", "value", "effect"} {
			taint[i], _ = entry[field].(string)
		}
		taints = append(taints, taint)
	}
	return taints
}
