package userconfig

import (
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// TalosLogins splits a talosconfig into one for each context that has a client
// certificate. They hold no address, proxy or other way of logging in.
func TalosLogins(path string) (map[string][]byte, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, problem.Usage("read the talosconfig: %w", err)
	}
	root, fault := new(yamlfile.Parser).Mapping(text)
	if fault != nil {
		return nil, fault.In(path)
	}
	var file talosconfig
	if root.Decode(&file) != nil {
		// The parser's message may quote a key.
		return nil, problem.Usage("%s is not a talosconfig", path).Next("Give a file that talosctl can use.")
	}
	logins := map[string][]byte{}
	for name, c := range file.Contexts {
		if c.CA == "" || c.Crt == "" || c.Key == "" {
			continue
		}
		one := talosconfig{Context: "only", Contexts: map[string]talosContext{"only": {CA: c.CA, Crt: c.Crt, Key: c.Key}}}
		if logins[name], err = yaml.Marshal(one); err != nil {
			return nil, err
		}
	}
	if len(logins) == 0 {
		return nil, problem.Usage("%s has no context with a client certificate", path).Next("Give the talosconfig of an administrator of the cluster.")
	}
	return logins, nil
}
