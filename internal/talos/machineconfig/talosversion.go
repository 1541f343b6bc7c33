package machineconfig

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"

	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
)

var listIndex = regexp.MustCompile(`\[\d+]`)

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
		for _, entry := range yamlfile.Entries(document, yamlfile.Text(document, "kind")) {
			path := listIndex.ReplaceAllString(entry.Field, "[]")
			since := catalog.Needed(talos, path, entry.Value.Value)
			if since == "" {
				continue
			}
			what := strings.TrimSuffix(path, "[]")
			if strings.Contains(path, ".extraArgs.") {
				what = "a list as the value of " + what
			} else if strings.HasSuffix(path, ".maxSize") {
				what = entry.Value.Value + " as the value of " + what
			}
			return violation{
				fmt.Sprintf("Talos %s does not know %s, which came with %s", talos, what, since),
				"Take it out of the patch, or use a newer talos.version.",
			}
		}
	}
	return violation{}
}
