package machineconfig

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/yamldiff"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
)

// Load reads a config that ForNode made.
func Load(text []byte) (config.Provider, error) {
	cfg, err := configloader.NewFromBytes(text)
	if err != nil {
		return nil, fmt.Errorf("cannot read the machine config: %s", Hide(oneLine(err), text))
	}
	return cfg, nil
}

// Changes lists the values that differ, as "- path: old" and "+ path: new". It is empty if the configs mean the same:
// another checksum alone is no reason to touch a node. It redacts the given secrets, and every value that may be one.
func Changes(running, desired config.Provider, secrets ...string) ([]string, error) {
	before, err := encode(running)
	if err != nil {
		return nil, err
	}
	after, err := encode(withAnnotation(desired, keys.Config, checksumIn(running)))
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
	for _, name := range pick.Distinct(names) {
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

var (
	errorCount = regexp.MustCompile(`\d+ errors? occurred:\s*\* |v1alpha1\.Config: `)
	nextError  = regexp.MustCompile(`\s*\n\s*(\* )?`)
)

// oneLine flattens machinery's nested lists of errors.
func oneLine(err error) string {
	return nextError.ReplaceAllString(strings.TrimSpace(errorCount.ReplaceAllString(err.Error(), "")), "; ")
}

// Hide redacts a config's secrets in a message from a node or from machinery.
func Hide(message string, text []byte) string {
	return redact.New(redact.FindAll(redact.Documents(text))...).Text(message)
}

func hideIn(message string, cfg config.Provider) string {
	text, _ := encode(cfg) // ForNode reports a config that does not encode.
	return Hide(message, text)
}

// documentsOf splits YAML that is known to be valid.
func documentsOf(text []byte) []*yaml.Node {
	roots, _ := yamlfile.Split(text)
	return slices.DeleteFunc(roots, func(root *yaml.Node) bool { return root.Tag == "!!null" })
}
