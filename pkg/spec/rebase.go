package spec

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

const wherePathsStart = "Paths start at the folder of the file that names them."

var (
	// pathFields always hold a path. A chart or a patch may.
	pathFields  = regexp.MustCompile(`^(talos\.imageFile|talos\.tailscale\.authKeyFile|(ccm|csi|cni|addons\[\d+\])\.kustomize)$`)
	chartFields = regexp.MustCompile(`^(cni|addons\[\d+\])$`)
	isPatch     = regexp.MustCompile(`^` + patchList + `\[\d+\]$`)
)

// rebased turns a path in this file into one that means the same in the cluster file.
func (f sourceFile) rebased(path string) string {
	if f.prefix == "" || path == "" || filepath.IsAbs(path) || strings.HasPrefix(filepath.ToSlash(path), "~/") {
		return path
	}
	// Join would let a .. cancel the ~ of a prefix.
	if rest, atHome := strings.CutPrefix(filepath.ToSlash(f.prefix), "~/"); atHome {
		return "~/" + filepath.ToSlash(filepath.Join(rest, path))
	}
	return filepath.ToSlash(filepath.Join(f.prefix, path))
}

// rebase makes the paths of a merged file start at the cluster file's folder.
func (l *layers) rebase(root *yaml.Node) {
	move := func(node *yaml.Node) {
		if node.Kind == yaml.ScalarNode && !yamlfile.IsNull(node) {
			node.Value = l.source.fileAt(node.Line).rebased(strings.TrimSpace(node.Value))
		}
	}
	patches := map[[2]string]int{}
	for _, entry := range yamlfile.Entries(root, "") {
		switch node := entry.Value; {
		case yamlfile.IsSecret(node):
			if yamlfile.IsFile(node) {
				move(node)
			}
		case pathFields.MatchString(entry.Field):
			move(node)
		case chartFields.MatchString(entry.Field):
			if (Release{Chart: yamlfile.Text(node, "chart"), Repository: yamlfile.Text(node, "repository")}).Local() {
				move(yamlfile.Get(node, "chart"))
			}
		case entry.Field == "ccm.chart":
			// REPO/NAME@VERSION is told from a path only by what exists.
			if _, err := os.Stat(yamlfile.ResolvePath(l.source.fileAt(node.Line).dir, node.Value)); err == nil || strings.HasPrefix(node.Value, ".") {
				move(node)
			}
		case isPatch.MatchString(entry.Field) && node.Kind == yaml.ScalarNode && !isPatchText(node):
			node.Value = strings.TrimPrefix(node.Value, "@")
			move(node)
			// Talos would add the entries of its lists twice.
			key := [2]string{parentOf(entry.Field), filepath.Clean(node.Value)}
			if first, listed := patches[key]; listed && first/linesPerFile != node.Line/linesPerFile {
				l.addAt(node.Line, entry.Field, "Patches are added to those of the bases. Remove it here, or start the list with `- $patch: replace`.",
					"%s is listed in %s already", truncate(node.Value), l.source.place(first, ""))
			}
			patches[key] = node.Line
		}
	}
}
