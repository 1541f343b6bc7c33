package userconfig

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"go.yaml.in/yaml/v3"
)

// MergeTalosconfig puts the context of a Talosconfig into the file at path, or
// into $TALOSCONFIG or ~/.talos/config if path is empty. With use, it becomes
// the current one.
func MergeTalosconfig(path string, config []byte, use bool) (merged Merged, err error) {
	var ours talosconfig
	if yaml.Unmarshal(config, &ours) != nil || ours.Contexts[ours.Context].CA == "" {
		return merged, errors.New("the cluster's talosconfig has no complete current context")
	}
	merged.Path, err = talosconfigPath(path)
	if err == nil {
		err = makeFolder(merged.Path)
	}
	if err != nil {
		return merged, err
	}
	merged.Changed, err = talosconfigFormat().edit([]string{merged.Path}, func(docs []*document) {
		root, want := docs[0].root, ours.Contexts[ours.Context]
		merged.Context = ourTalosContext(root, ours)
		if merged.Context == "" {
			merged.Context = uniqueName(ours.Context, func(name string) bool { return get(root, "contexts", name) == nil })
		}
		if use || docs[0].isNew {
			set(root, "context", scalar(merged.Context))
		}
		context := child(child(root, "contexts", yaml.MappingNode), merged.Context, yaml.MappingNode)
		for pair := range slices.Chunk(node(want).Content, 2) {
			set(context, pair[0].Value, pair[1])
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
		if get(root, "contexts", name).Decode(&have) != nil || !inGroup(issuedBy(fromBase64(have.Crt), fromBase64(want.CA)), string(role.Admin)) {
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
	if path, err = talosconfigPath(path); err != nil {
		return nil, err
	}
	_, err = talosconfigFormat().edit([]string{path}, func(docs []*document) {
		root := docs[0].root
		removed = talosContexts(root, owner{c.mark(), c.Secrets.Certs.OS.Crt, currentTalos(last).Endpoints})
		unset(get(root, "contexts"), removed...)
		if slices.Contains(removed, text(root, "context")) {
			set(root, "context", scalar(""))
		}
	})
	if err != nil {
		return nil, err
	}
	return removed, nil
}

func talosContexts(root *yaml.Node, own owner) (names []string) {
	if contexts := get(root, "contexts"); contexts != nil {
		for pair := range slices.Chunk(contexts.Content, 2) {
			var context talosContext
			if pair[1].Decode(&context) == nil && own.owns(context.owner()) {
				names = append(names, pair[0].Value)
			}
		}
	}
	return names
}

func talosconfigPath(path string) (string, error) {
	if path == "" {
		path = os.Getenv(constants.TalosConfigEnvVar)
	}
	if path != "" {
		return path, nil
	}
	dir, err := clientconfig.GetTalosDirectory()
	return filepath.Join(dir, constants.TalosconfigFilename), err
}

func talosconfigFormat() format {
	// Machinery's own loader panics on an empty context.
	return format{check: func(data []byte) error { return yaml.Unmarshal(data, &clientconfig.Config{}) }}
}
