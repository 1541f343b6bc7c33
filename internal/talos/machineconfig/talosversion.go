package machineconfig

import (
	"fmt"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/catalog"
)

// checkTalosVersion finds documents and fields that our machinery accepts and an older Talos refuses. Such a node
// would never come up, and would give the reason only on its console.
func checkTalosVersion(cfg config.Provider, talos string) violation {
	for _, d := range cfg.Documents() {
		if since := catalog.DocumentSince(d.Kind()); since > catalog.Minor(talos) {
			return violation{
				fmt.Sprintf("Talos %s does not know %s, which came with 1.%d", talos, d.Kind(), since),
				"Use the v1alpha1 field for it, or a newer talos.version.",
			}
		}
	}
	text, _ := encode(cfg) // ForNode reports a config that does not encode.
	for _, document := range documentsOf(text) {
		var head struct{ Kind string }
		_ = document.Decode(&head) // The main document has no kind.
		if found := checkFieldVersions(document, head.Kind, talos); found != (violation{}) {
			return found
		}
	}
	return violation{}
}

func checkFieldVersions(node *yaml.Node, path, talos string) violation {
	if since := catalog.Needed(talos, path, node.Value); since != "" {
		what := strings.TrimSuffix(path, "[]")
		if strings.Contains(path, ".extraArgs.") {
			what = "a list as the value of " + what
		} else if strings.HasSuffix(path, ".maxSize") {
			what = node.Value + " as the value of " + what
		}
		return violation{
			fmt.Sprintf("Talos %s does not know %s, which came with %s", talos, what, since),
			"Take it out of the patch, or use a newer talos.version.",
		}
	}
	for i, part := range node.Content {
		below := path + "[]"
		if node.Kind == yaml.MappingNode {
			if i%2 == 0 {
				continue
			}
			below = strings.TrimPrefix(path+"."+node.Content[i-1].Value, ".")
		}
		if found := checkFieldVersions(part, below, talos); found != (violation{}) {
			return found
		}
	}
	return violation{}
}
