package clouds

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// tree is a YAML mapping. Its values are trees, []any and strings: scalars keep
// their text, so that a password of digits keeps its leading zeros.
type tree map[string]any

func (t tree) child(key string) tree {
	child, _ := t[key].(tree)
	return child
}

// merge returns base with over laid on top, at every depth.
func merge(base, over tree) tree {
	merged := tree{}
	maps.Copy(merged, base)
	for key, value := range over {
		if child, ok := value.(tree); ok {
			value = merge(base.child(key), child)
		}
		merged[key] = value
	}
	return merged
}

const quoteAdvice = "Put single quotes around a value that holds punctuation, such as a password."

var shellExport = regexp.MustCompile(`(?m)^\s*export OS_`)

func parse(path string, text []byte) (tree, error) {
	root, fault := new(yamlfile.Parser).Mapping(text)
	if fault == nil {
		return convert(root).(tree), nil
	}
	if shellExport.Match(text) {
		return nil, problem.Usage("%s is an openrc script, not a clouds.yaml", path).
			Next("Run `source` on it in your shell, and keep it under another name.")
	}
	return nil, fault.In(path)
}

// convert leaves out the keys that have no value, so that secure.yaml, a variable or the prompt can give them.
func convert(node *yaml.Node) any {
	switch {
	case node.Kind == yaml.MappingNode:
		mapping := tree{}
		for pair := range slices.Chunk(node.Content, 2) {
			if !yamlfile.IsNull(pair[1]) {
				mapping[pair[0].Value] = convert(pair[1])
			}
		}
		return mapping
	case node.Kind == yaml.SequenceNode:
		return xslices.Map(node.Content, convert)
	case yamlfile.IsNull(node):
		return nil
	}
	return node.Value
}

// settings are a login's keys in one flat map, under their current names.
type settings map[string]string

// textKeys are the keys that are read, except those of single services.
var textKeys = strings.Fields(`auth_url auth_type user_id username user_domain_id user_domain_name password passcode token
	project_id project_name project_domain_id project_domain_name domain_id domain_name default_domain default_domain_id
	default_domain_name trust_id system_scope application_credential_id application_credential_name application_credential_secret
	interface cacert cert key verify insecure api_timeout profile`)

// formerKeys maps the older names that the CLI still takes to the current ones.
var formerKeys = map[string]string{
	"tenant_id": "project_id", "tenant_name": "project_name", "user_name": "username", "auth_token": "token",
	"auth_plugin": "auth_type", "endpoint_type": "interface", "timeout": "api_timeout", "cloud": "profile",
}

// flatten reads an entry. What stands under auth beats what stands beside it.
func flatten(entry tree) (settings, error) {
	if _, present := entry["auth"]; present && entry.child("auth") == nil {
		return nil, errors.New("auth must be a mapping")
	}
	flat := settings{}
	for _, level := range []tree{entry, entry.child("auth")} {
		former, current := settings{}, settings{}
		for key, value := range level {
			key, into := strings.ReplaceAll(key, "-", "_"), current
			if renamed, ok := formerKeys[key]; ok {
				key, into = renamed, former
			}
			switch value := value.(type) {
			case string:
				if value != "" {
					into[key] = value
				}
			case []any:
				if key == "auth_methods" || key == "region_name" {
					into[key] = joinTexts(value)
				} else if slices.Contains(textKeys, key) {
					return nil, problem.New("%s must be text, not a list", key).Next(quoteAdvice)
				}
			case tree:
				if slices.Contains(textKeys, key) {
					return nil, problem.New("%s must be text, not a mapping", key).Next(quoteAdvice)
				}
			}
		}
		maps.Copy(flat, former)
		maps.Copy(flat, current)
		// The one older name that wins in the CLI.
		if endpointType := former["interface"]; endpointType != "" {
			flat["interface"] = endpointType
		}
	}
	return flat, nil
}

func joinTexts(list []any) string {
	var texts []string
	for _, item := range list {
		if text, ok := item.(string); ok {
			texts = append(texts, text)
		}
	}
	return strings.Join(texts, ",")
}
