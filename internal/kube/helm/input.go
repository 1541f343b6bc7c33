package helm

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v3/pkg/chartutil"
	"helm.sh/helm/v3/pkg/strvals"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// ReadValues merges values as helm does its --values, --set and --set-string.
// secrets are the texts that !env and !file have brought in.
func ReadValues(files, set, setString []string) (values map[string]any, secrets []string, err error) {
	values = map[string]any{}
	var resolved yamlfile.Secrets
	for _, file := range files {
		more, err := readValuesFile(file, &resolved)
		if err != nil {
			return nil, nil, err
		}
		values = chartutil.MergeTables(more, values)
	}
	for i, assignment := range slices.Concat(set, setString) {
		parse := strvals.ParseInto
		if i >= len(set) {
			parse = strvals.ParseIntoString
		}
		if parse(assignment, values) != nil {
			key, _, _ := strings.Cut(assignment, "=")
			return nil, nil, problem.Usage("--set %s: this is not of the form KEY=VALUE", key).Next(`Write a comma in a value as \,.`)
		}
	}
	return values, resolved.Texts, nil
}

func readValuesFile(path string, secrets *yamlfile.Secrets) (map[string]any, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, problem.Usage("--values: %w", err)
	}
	parser := yamlfile.Parser{SecretTags: true}
	root, fault := parser.Mapping(text)
	if fault != nil {
		return nil, fault.In(path)
	}
	for _, entry := range yamlfile.Entries(root, "") {
		if !yamlfile.IsSecret(entry.Value) {
			continue
		}
		if fault := secrets.Resolve(entry.Value, yamlfile.Folder(path)); fault != nil {
			return nil, fault.In(path)
		}
	}
	return decodeAsJSON(path, root)
}

// decodeAsJSON decodes YAML with the typing rules of Helm and Kustomize, for which such files are written.
func decodeAsJSON(path string, root *yaml.Node) (map[string]any, error) {
	values := map[string]any{}
	text, err := yamlfile.Encode(root)
	if err != nil || kubeyaml.UnmarshalStrict(text, &values) != nil {
		// The library's message can quote a password.
		return nil, problem.Usage("%s has a key or a value that JSON cannot hold", path).
			Next("Put quotes around keys such as null, yes and on, and around values such as .inf.")
	}
	return values, nil
}

var (
	patchFile   = regexp.MustCompile(`^((patches|patchesJson6902)\[\d+\]\.path|patchesStrategicMerge\[\d+\])$`)
	inlinePatch = regexp.MustCompile(`^(patches|patchesJson6902)\[\d+\]\.patch$`)
)

// ReadKustomization reads the bytes of a kustomization.yaml, and lists the files that it names as patches.
func ReadKustomization(path string, data []byte) (kustomization map[string]any, patches []string, err error) {
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, nil, problem.Usage("%s: %w", path, err)
	}
	root, fault := new(yamlfile.Parser).Mapping(text)
	if fault != nil {
		return nil, nil, fault.In(path)
	}
	for _, entry := range yamlfile.Entries(root, "") {
		if patchFile.MatchString(entry.Field) {
			patches = append(patches, entry.Value.Value)
		} else if inlinePatch.MatchString(entry.Field) {
			patch, err := ReadPatch(path, yamlfile.TextAtItsLine(entry.Value))
			if err != nil {
				return nil, nil, err
			}
			entry.Value.Value = string(patch)
		}
	}
	kustomization, err = decodeAsJSON(path, root)
	return kustomization, patches, err
}

// ReadPatch parses a Kustomize patch, and returns it in a normal form of which Kustomize ignores nothing.
func ReadPatch(path string, data []byte) ([]byte, error) {
	text, err := textfile.Decode(data)
	if err != nil {
		return nil, problem.Usage("%s: %w", path, err)
	}
	documents, fault := new(yamlfile.Parser).Documents(text)
	isOperations := func(document *yaml.Node) bool { return document.Kind == yaml.SequenceNode }
	switch {
	case fault != nil:
		return nil, fault.In(path)
	case len(documents) == 0:
		return nil, problem.Usage("%s: a patch is empty", path).Next("Fill it in or remove it from the kustomization.")
	case len(documents) > 1 && slices.ContainsFunc(documents, isOperations):
		// Of a JSON 6902 patch, Kustomize reads the first document alone.
		return nil, yamlfile.SecondDocument(documents).In(path)
	}
	return yamlfile.Encode(documents...)
}

// CopyValues returns a copy in the types that Helm gives a values file. It is never nil.
func CopyValues(values map[string]any) (map[string]any, error) {
	copied := map[string]any{}
	text, err := json.Marshal(values)
	if err == nil && values != nil {
		err = json.Unmarshal(text, &copied)
	}
	return copied, err
}

// Table returns the map that a value is, and nil for null. path names the value in the error.
func Table(path string, value any) (map[string]any, error) {
	entries, ok := value.(map[string]any)
	if !ok && value != nil {
		return nil, problem.Usage("%s must be a map of keys and values", path)
	}
	return entries, nil
}
