package adopt

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/atomicfile"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/derive"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// encode writes a cluster file as a person would: in the order of the fields, and with short lists on one line.
func encode(file *spec.Cluster) ([]byte, error) {
	text, err := json.Marshal(file)
	if err != nil {
		return nil, err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	root := document.Content[0]
	restyle(root)
	root.HeadComment = "yaml-language-server: $schema=" + spec.SchemaURL
	comment := func(text string, keys ...string) {
		if node := yamlfile.Get(root, keys...); node != nil {
			node.LineComment = text
		}
	}
	comment("up never builds a new cluster from this file", "adopted")
	comment("never changed or deleted by up", "network", "existing")
	comment("another tool runs it", "ccm", "external")
	if !file.CCM.External {
		comment("true installs the plugin's Cinder CSI driver", "csi", "enabled")
	}
	return yamlfile.Join(root)
}

func restyle(node *yaml.Node) {
	const longestLine = 80
	if node.Tag == "!!str" {
		*node = *yamlfile.Node(node.Value)
		if node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
			node.Style = yaml.DoubleQuotedStyle // The library does not read every block of text back as it wrote it.
		}
		return
	}
	node.Style = 0
	length := 0
	for _, part := range node.Content {
		restyle(part)
		length += len(part.Value) + len(", ")
	}
	nested := slices.ContainsFunc(node.Content, func(part *yaml.Node) bool { return part.Kind != yaml.ScalarNode })
	if node.Kind == yaml.SequenceNode && !nested && length <= longestLine {
		node.Style = yaml.FlowStyle
	}
}

// missing returns the files that are not there yet. It refuses to replace one that says something else.
func missing(files []derive.File) (absent []derive.File, conflicts error) {
	const next = "Move it away, or name another cluster file with -f. The patches go beside that."
	for _, file := range files {
		held, err := textfile.Read(file.Path)
		wanted, _ := textfile.Decode(file.Text)
		switch _, noEntry := os.Lstat(file.Path); {
		case errors.Is(noEntry, fs.ErrNotExist):
			absent = append(absent, file)
		case err != nil:
			conflicts = errors.Join(conflicts, problem.Usage("%w", err).Next(next))
		case !bytes.Equal(held, wanted):
			conflicts = errors.Join(conflicts, problem.Usage("%s exists already, with other content", file.Path).Next(next))
		}
	}
	return absent, conflicts
}

// CheckFiles tells early what WriteFiles would refuse.
func (d *Draft) CheckFiles() error {
	_, err := missing(d.Files)
	return err
}

// WriteFiles writes those that are missing. The cluster file comes last, so that it loads as soon as it exists.
func (d *Draft) WriteFiles() error {
	absent, err := missing(d.Files)
	if err != nil {
		return err
	}
	for _, file := range absent {
		if err := os.MkdirAll(filepath.Dir(file.Path), 0o755); err != nil {
			return err
		}
		if err := atomicfile.Write(file.Path, file.Text); err != nil {
			return err
		}
		if !file.Secret {
			_ = os.Chmod(file.Path, 0o644) // A mounted folder may refuse this, and the file then stays private.
		}
	}
	return nil
}
