package machineconfig

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

var (
	errorCount = regexp.MustCompile(`\d+ errors? occurred:\s*\* |v1alpha1\.Config: `)
	nextError  = regexp.MustCompile(`\s*\n\s*(\* )?`)
)

// oneLine flattens machinery's nested lists of errors.
func oneLine(err error) string {
	return nextError.ReplaceAllString(strings.TrimSpace(errorCount.ReplaceAllString(err.Error(), "")), "; ")
}

// Hide redacts a config's secrets in a message from a node or from machinery.
func Hide(message string, config []byte) string {
	return redact.New(redact.FindAll(redact.Documents(config))...).Text(message)
}

// documentsOf splits YAML that is known to be valid.
func documentsOf(text []byte) []*yaml.Node {
	roots, _ := yamlfile.Split(text)
	return slices.DeleteFunc(roots, func(root *yaml.Node) bool { return root.Tag == "!!null" })
}
