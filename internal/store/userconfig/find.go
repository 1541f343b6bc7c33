package userconfig

import (
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/role"
	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/textfile"
)

// ErrNoContext means that the user's config has no context that was made for the cluster.
var ErrNoContext = errors.New("has no context of this cluster")

// FindKubeconfig returns a kubeconfig whose current context is the user's own for the cluster, from the file at path or
// from where kubectl reads. It goes by the cluster's ID and needs no secrets, so another cluster is never asked by mistake.
func FindKubeconfig(path string, c Cluster) ([]byte, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.MigrationRules = nil // They would write a file.
	if path != "" {
		rules.Precedence = []string{path}
	}
	all, err := rules.Load()
	if err != nil {
		// The parser's message may quote a key.
		return nil, problem.New("your kubeconfig cannot be read")
	}
	for _, name := range currentFirst(all.CurrentContext, all.Contexts) {
		if cluster := all.Clusters[all.Contexts[name].Cluster]; cluster != nil && ownerOf(cluster).mark == c.mark() {
			all.CurrentContext = name
			if err := api.MinifyConfig(all); err != nil {
				return nil, problem.New("your kubeconfig cannot be used: %w", err)
			}
			return clientcmd.Write(*all)
		}
	}
	return nil, problem.New("your kubeconfig %w", ErrNoContext)
}

// FindTalosconfig is FindKubeconfig for the Talos API. The result holds no address.
func FindTalosconfig(path string, c Cluster) ([]byte, error) {
	all, err := readTalosconfig(path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	for _, name := range currentFirst(all.Context, all.Contexts) {
		if found := all.Contexts[name]; found.owner().mark == c.mark() {
			login := talosContext{CA: found.CA, Crt: found.Crt, Key: found.Key}
			return yaml.Marshal(talosconfig{Context: name, Contexts: map[string]talosContext{name: login}})
		}
	}
	return nil, problem.New("your talosconfig %w", ErrNoContext)
}

// OnlyReads reports whether a talosconfig has client certificates, and none of them may read a cluster's secrets.
func OnlyReads(path string) bool {
	// A pipe can be read only once.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	all, _ := readTalosconfig(path) // Whoever uses the file reports its faults.
	var some bool
	for _, context := range all.Contexts {
		for _, cert := range certificates(fromBase64(context.Crt)) {
			if inGroup(cert, string(role.Admin)) {
				return false
			}
			some = true
		}
	}
	return some
}

func readTalosconfig(path string) (all talosconfig, err error) {
	if path, err = talosconfigPath(path); err != nil {
		return all, err
	}
	text, err := textfile.Read(path)
	if err == nil && yaml.Unmarshal(text, &all) != nil {
		// The parser's message may quote a key.
		return talosconfig{}, problem.New("%s is not a talosconfig", path)
	}
	return all, err
}

func currentFirst[T any](current string, contexts map[string]T) []string {
	names := slices.Sorted(maps.Keys(contexts))
	if slices.Contains(names, current) {
		return append([]string{current}, names...)
	}
	return names
}
