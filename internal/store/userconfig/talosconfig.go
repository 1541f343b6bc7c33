package userconfig

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"

	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
)

// MergeTalosconfig puts the context of a Talosconfig into the file at path, or
// into $TALOSCONFIG or ~/.talos/config if path is empty. With use, it becomes
// the current one.
func MergeTalosconfig(path string, config []byte, use bool) (merged Merged, err error) {
	var ours talosconfig
	if yaml.Unmarshal(config, &ours) != nil || ours.Contexts[ours.Context].CA == "" {
		return merged, errors.New("the cluster's talosconfig has no complete current context")
	}
	merged.Changed, err = editTalosconfig(path, true, func(doc *document) {
		root, want := doc.root, ours.Contexts[ours.Context]
		merged.Path, merged.Context = doc.path, ourTalosContext(root, ours)
		if merged.Context == "" {
			merged.Context = uniqueName(ours.Context, func(name string) bool { return yamlfile.Get(root, "contexts", name) == nil })
		}
		if use || doc.isNew {
			yamlfile.Set(root, "context", merged.Context)
		}
		context := yamlfile.Child(yamlfile.Child(root, "contexts", yaml.MappingNode), merged.Context, yaml.MappingNode)
		for pair := range slices.Chunk(yamlfile.Node(want).Content, 2) {
			yamlfile.Set(context, pair[0].Value, pair[1])
		}
	})
	return merged, err
}

// ourTalosContext finds the context that an earlier merge made, even if it was renamed. It skips contexts with a
// lesser role.
func ourTalosContext(root *yaml.Node, ours talosconfig) (found string) {
	want, best := ours.Contexts[ours.Context], 0
	for _, name := range talosContexts(root, want.owner()) {
		var have talosContext
		if yamlfile.Get(root, "contexts", name).Decode(&have) != nil || !inGroup(issuedBy(fromBase64(have.Crt), fromBase64(want.CA)), string(role.Admin)) {
			continue
		}
		rank := 0
		if isNumbered(name, ours.Context) {
			rank += 4
		}
		if want.owner().sharesAddress(have.owner()) {
			rank += 2
		}
		if have.Crt == want.Crt {
			rank++
		}
		if rank > best {
			found, best = name, rank
		}
	}
	return found
}

// RemoveTalosconfig takes a cluster out of the user's talosconfig, and returns the
// names of its contexts. last is its latest Talosconfig, or nil.
func RemoveTalosconfig(path string, c Cluster, last []byte) (removed []string, err error) {
	_, err = editTalosconfig(path, false, func(doc *document) {
		root := doc.root
		removed = talosContexts(root, owner{c.mark(), c.Secrets.Certs.OS.Crt, currentTalos(last).Endpoints})
		yamlfile.Unset(yamlfile.Get(root, "contexts"), removed...)
		if slices.Contains(removed, yamlfile.Text(root, "context")) {
			yamlfile.Set(root, "context", "")
		}
	})
	return removed, err
}

func talosContexts(root *yaml.Node, own owner) (names []string) {
	for pair := range slices.Chunk(items(root, "contexts"), 2) {
		var context talosContext
		if pair[1].Decode(&context) == nil && own.owns(context.owner()) {
			names = append(names, pair[0].Value)
		}
	}
	return names
}

// editTalosconfig lets change work on the file at path, or on the one that talosctl reads if path is empty. With
// create, its folder is made.
func editTalosconfig(path string, create bool, change func(*document)) (changed bool, err error) {
	if path, err = talosconfigPath(path); err != nil {
		return false, err
	}
	// Machinery's own loader panics on an empty context.
	list := files{paths: []string{path}, home: path, create: create, check: func(data []byte) error {
		return yaml.Unmarshal(data, &clientconfig.Config{})
	}}
	return list.edit(func(docs []*document) { change(docs[0]) })
}

// talosconfigPath returns path, or if that is empty the file that talosctl reads.
func talosconfigPath(path string) (string, error) {
	if path = cmp.Or(path, os.Getenv(constants.TalosConfigEnvVar)); path != "" {
		return path, nil
	}
	dir, err := clientconfig.GetTalosDirectory()
	return filepath.Join(dir, constants.TalosconfigFilename), err
}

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
