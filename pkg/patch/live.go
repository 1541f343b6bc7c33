package patch

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// ForConfig returns the patch that suits a node's machine config. It goes by
// the machine type and the documents present, since a node that was upgraded
// keeps the layout it was made with.
func ForConfig(config []byte) ([]byte, error) {
	live, err := parse(config)
	if err != nil {
		return nil, err
	}
	return render(live.settings())
}

// Apply returns a node's machine config with the patch of ForConfig applied,
// or the very bytes it was given if nothing is missing. It keeps documents that
// it does not know, so it serves Talos versions newer than our machinery.
func Apply(config []byte) ([]byte, error) {
	live, err := parse(config)
	if err != nil {
		return nil, err
	}
	changed := false
	for _, s := range live.settings() {
		document := live.byKind[s.kind]
		if yamlfile.Text(document, s.path...) == s.value {
			continue
		}
		if hasAnchors(document) {
			return nil, problem.New("the machine config uses YAML anchors, so a change could reach further than meant").
				Next("Apply the patch with `talosctl patch machineconfig`.")
		}
		s.writeTo(document)
		changed = true
	}
	if !changed {
		return config, nil
	}
	for _, document := range live.documents {
		quoteFolded(document)
	}
	return yamlfile.Join(live.documents...)
}

// quoteFolded turns folded text into quoted text, since the library would add empty lines to it.
func quoteFolded(node *yaml.Node) {
	if node.Style&yaml.FoldedStyle != 0 {
		node.Style = yaml.DoubleQuotedStyle
	}
	for _, part := range node.Content {
		quoteFolded(part)
	}
}

func hasAnchors(node *yaml.Node) bool {
	return node.Anchor != "" || node.Kind == yaml.AliasNode || slices.ContainsFunc(node.Content, hasAnchors)
}

type liveConfig struct {
	documents []*yaml.Node
	byKind    map[string]*yaml.Node
	role      Role
}

func (l liveConfig) settings() []setting {
	return settings(l.role, func(kind string) bool { return l.byKind[kind] != nil })
}

func parse(config []byte) (liveConfig, error) {
	live := liveConfig{byKind: map[string]*yaml.Node{}}
	decoder := yaml.NewDecoder(bytes.NewReader(config))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			// The parser's own words may quote a secret.
			return live, errors.New("the machine config is not valid YAML")
		}
		if root := document.Content[0]; root.Kind == yaml.MappingNode {
			live.documents = append(live.documents, &document)
			live.byKind[yamlfile.Text(root, "kind")] = root
		}
	}
	switch yamlfile.Text(live.byKind[""], "machine", "type") {
	case "controlplane", "init":
		live.role = ControlPlane
	case "worker", "join":
		live.role = Worker
	default:
		return live, errors.New("the machine config has no machine.type of controlplane or worker")
	}
	return live, nil
}
