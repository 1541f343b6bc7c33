package userconfig

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/openstack-talos/openstack-talos/test/must"
)

const usersKubeconfig = `# My clusters.
apiVersion: v1
kind: Config
future: {field: 1}
clusters:
- name: demo # not the same demo
  cluster:
    server: https://work.example.com
    certificate-authority: ../certs/ca.crt
users:
- name: admin@demo
  user:
    token: "123"
contexts:
- name: admin@demo
  context:
    cluster: demo
    user: admin@demo
current-context: ""
`

const usersTalosconfig = `# My clusters.
context: ""
future: {field: 1}
contexts:
    demo: # not the same demo
        endpoints:
            - work.example.com
        auth:
            siderov1:
                identity: me@example.com
`

// client is either tool, with the current context as its own library loads it.
type client struct {
	name, variable, users, context string
	make                           func(Cluster, []byte, time.Time) ([]byte, error)
	merge                          func(string, []byte, bool) (Merged, error)
	remove                         func(string, Cluster, []byte) ([]string, error)
	follow                         func(string, []byte, []byte) error
	load                           func(path string) (current string, contexts int)
}

func eachClient(t *testing.T, test func(*testing.T, client)) {
	for _, c := range []client{
		{".kube", "KUBECONFIG", usersKubeconfig, "admin@demo", Kubeconfig, MergeKubeconfig, RemoveKubeconfig, FollowKubeconfig, func(path string) (string, int) {
			config := must.Value(clientcmd.LoadFromFile(path))
			return config.CurrentContext, len(config.Contexts)
		}},
		{".talos", "TALOSCONFIG", usersTalosconfig, "demo", Talosconfig, MergeTalosconfig, RemoveTalosconfig, FollowTalosconfig, func(path string) (string, int) {
			config := must.Value(clientconfig.FromString(read(path)))
			return config.Context, len(config.Contexts)
		}},
	} {
		t.Run(c.variable, func(t *testing.T) { test(t, c) })
	}
}

func (c client) config(cluster Cluster) []byte { return must.Value(c.make(cluster, nil, time.Now())) }

func TestMergeAndRemoveGiveBackTheUsersFile(t *testing.T) {
	eachClient(t, func(t *testing.T, c client) {
		demo, path := newCluster("demo"), file(t, c.users)
		config := c.config(demo)
		if got, want := must.Value(c.merge(path, config, true)), (Merged{path, c.context + "-1", true}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		before := must.Value(os.Stat(path))
		if again := must.Value(c.merge(path, config, true)); again != (Merged{path, c.context + "-1", false}) || !os.SameFile(before, must.Value(os.Stat(path))) {
			t.Errorf("a second merge wrote: %+v", again)
		}
		if removed := must.Value(c.remove(path, newCluster("demo"), nil)); removed != nil || !os.SameFile(before, must.Value(os.Stat(path))) {
			t.Errorf("removing a namesake took %v", removed)
		}
		if current, count := c.load(path); current != c.context+"-1" || count != 2 {
			t.Errorf("%d contexts, of which %q is current", count, current)
		}
		if removed := must.Value(c.remove(path, demo, nil)); !slices.Equal(removed, []string{c.context + "-1"}) {
			t.Errorf("removed %v", removed)
		}
		if diff := cmp.Diff(c.users, read(path)); diff != "" {
			t.Error(diff)
		}
	})
}

func TestDefaultPathsAndTheCurrentContext(t *testing.T) {
	eachClient(t, func(t *testing.T, c client) {
		home, demo, other := t.TempDir(), newCluster("demo"), newCluster("no")
		t.Setenv("HOME", home)
		t.Setenv("TALOS_HOME", "")
		t.Setenv(c.variable, "")
		if removed := must.Value(c.remove("", demo, nil)); removed != nil || len(must.Value(os.ReadDir(home))) > 0 {
			t.Error("removing from no file made one")
		}
		path := must.Value(c.merge("", c.config(demo), false)).Path
		if path != filepath.Join(home, c.name, "config") || must.Value(os.Stat(path)).Mode() != 0o600 {
			t.Errorf("merged into %s", path)
		}
		must.Value(c.merge("", c.config(other), false))
		must.Value(c.remove("", other, nil))
		if current, count := c.load(path); current != c.context || count != 1 {
			t.Errorf("%d contexts, of which %q is current", count, current)
		}
		t.Setenv(c.variable, filepath.Join(home, "new", "folder", "file"))
		if got := must.Value(c.merge("", c.config(demo), true)).Path; got != os.Getenv(c.variable) {
			t.Errorf("merged into %s", got)
		}
	})
}

func TestABrokenFileIsLeftAlone(t *testing.T) {
	eachClient(t, func(t *testing.T, c client) {
		demo := newCluster("demo")
		for _, content := range []string{"contexts: [HUNTER2", "HUNTER2", "contexts: HUNTER2", "a: 1\n---\nb: HUNTER2\n", "a: HUNTER2\na: 2\n", "a: &a [*a]"} {
			path := file(t, content)
			_, mergeErr := c.merge(path, c.config(demo), true)
			_, removeErr := c.remove(path, demo, nil)
			for _, err := range []error{mergeErr, removeErr} {
				if err == nil || !strings.Contains(err.Error(), path+" does not parse") || strings.Contains(err.Error(), "HUNTER2") || read(path) != content {
					t.Errorf("%q: %v", content, err)
				}
			}
		}
	})
}

func TestFilesAsOtherToolsLeaveThem(t *testing.T) {
	eachClient(t, func(t *testing.T, c client) {
		demo := newCluster("demo")
		for _, content := range []string{"", "---\n", "# keep me\n", "clusters: null\ncontexts: null\n", `{"keep me": 1}`, "\ufeffkeep me: 1\r\n---\r\n"} {
			path := file(t, content)
			must.Value(c.merge(path, c.config(demo), true))
			if current, count := c.load(path); current != c.context || count != 1 ||
				strings.Contains(content, "keep me") != strings.Contains(read(path), "keep me") || json.Valid([]byte(content)) != json.Valid([]byte(read(path))) {
				t.Errorf("%q became:\n%s", content, read(path))
			}
		}
	})
}

func TestRunsAtOnceLoseNothing(t *testing.T) {
	eachClient(t, func(t *testing.T, c client) {
		path := filepath.Join(t.TempDir(), "new", "config")
		var group sync.WaitGroup
		for range 10 {
			config := c.config(newCluster("demo"))
			group.Go(func() { must.Value(c.merge(path, config, true)) })
		}
		group.Wait()
		if _, count := c.load(path); count != 10 {
			t.Errorf("%d of 10 contexts are left", count)
		}
	})
}

func TestARenamedContextIsUpdatedInPlace(t *testing.T) {
	demo, path := newCluster("demo"), file(t, "")
	demo.SOCKS5 = "socks5://127.0.0.1:1080"
	must.Value(MergeKubeconfig(path, must.Value(Kubeconfig(demo, nil, time.Now())), true))
	edited := must.Value(clientcmd.LoadFromFile(path))
	edited.AuthInfos["sso"] = &api.AuthInfo{Token: "token"}
	edited.Contexts = map[string]*api.Context{
		"prod":       {Cluster: "demo", AuthInfo: "admin@demo", Namespace: "shop"},
		"admin@demo": {Cluster: "demo", AuthInfo: "sso"},
	}
	path = file(t, string(must.Value(clientcmd.Write(*edited))))

	demo.KubernetesHost, demo.SOCKS5 = "api.example.com", ""
	renewed := must.Value(Kubeconfig(demo, nil, time.Now()))
	merged := must.Value(MergeKubeconfig(path, renewed, true))
	got, want := must.Value(clientcmd.Load([]byte(read(path)))), must.Value(clientcmd.Load(renewed))
	want.CurrentContext, want.AuthInfos["sso"], want.Contexts = "prod", edited.AuthInfos["sso"], edited.Contexts
	if diff := cmp.Diff(string(must.Value(clientcmd.Write(*want))), string(must.Value(clientcmd.Write(*got)))); diff != "" || merged.Context != "prod" {
		t.Errorf("merged as %s: %s", merged.Context, diff)
	}

	own := strings.Replace(read(path), "    server:", "    proxy-url: socks5://127.0.0.1:9\n    server:", 1)
	if path := file(t, own); must.Value(MergeKubeconfig(path, renewed, true)).Changed {
		t.Errorf("the user's own proxy was not kept:\n%s", read(path))
	}
	must.Value(RemoveKubeconfig(path, demo, nil))
	if left := must.Value(clientcmd.LoadFromFile(path)); len(left.Clusters)+len(left.Contexts) > 0 || len(left.AuthInfos) != 1 || left.AuthInfos["sso"] == nil {
		t.Errorf("after removal:\n%s", read(path))
	}
}

func TestARenamedTalosContextIsUpdatedAndAReadersIsNot(t *testing.T) {
	demo := newCluster("demo")
	edited := must.Value(clientconfig.FromBytes(must.Value(Talosconfig(demo, nil, time.Now()))))
	reader := clientconfig.NewConfig("demo", demo.TalosEndpoints, demo.Secrets.Certs.OS.Crt,
		must.Value(demo.Secrets.GenerateTalosAPIClientCertificate(role.MakeSet(role.Reader))))
	edited.Contexts = map[string]*clientconfig.Context{"prod": edited.Contexts["demo"], "demo": reader.Contexts["demo"]}
	path := file(t, string(must.Value(edited.Bytes())))

	demo.TalosNodes = []string{"192.0.2.11"}
	renewed := must.Value(Talosconfig(demo, nil, time.Now()))
	must.Value(MergeTalosconfig(path, renewed, true))
	got := must.Value(clientconfig.FromString(read(path)))
	edited.Contexts["prod"] = must.Value(clientconfig.FromBytes(renewed)).Contexts["demo"]
	if diff := cmp.Diff(edited.Contexts, got.Contexts); diff != "" || got.Context != "prod" {
		t.Errorf("%s is current: %s", got.Context, diff)
	}
}

func TestAnAnchorDoesNotCarryOurChangeElsewhere(t *testing.T) {
	demo := newCluster("demo")
	ours := string(must.Value(Kubeconfig(demo, nil, time.Now())))
	ours = strings.Replace(ours, "- cluster:\n", "- cluster: &ours\n", 1)
	path := file(t, strings.Replace(ours, "contexts:\n", "- name: other\n  cluster: {<<: *ours, certificate-authority-data: ''}\ncontexts:\n", 1))
	demo.KubernetesHost = "192.0.2.2"
	must.Value(MergeKubeconfig(path, must.Value(Kubeconfig(demo, nil, time.Now())), true))
	must.Value(RemoveKubeconfig(path, demo, nil))
	if left := must.Value(clientcmd.LoadFromFile(path)).Clusters; len(left) != 1 || left["other"].Server != "https://192.0.2.1:6443" {
		t.Errorf("left:\n%s", read(path))
	}
}

func TestAListOfKubeconfigs(t *testing.T) {
	demo := newCluster("demo")
	config := must.Value(Kubeconfig(demo, nil, time.Now()))
	absent, first, second := filepath.Join(t.TempDir(), "no", "file"), file(t, "current-context: admin@demo\n"), file(t, usersKubeconfig)
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(first, link); err != nil {
		t.Fatal(err)
	}
	list := func(paths ...string) { t.Setenv("KUBECONFIG", strings.Join(paths, string(os.PathListSeparator))) }
	server := func() string {
		return must.Value(clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()).Host
	}
	list(absent, "", link, second, first)
	// A name that a later file defines must not be hidden.
	if got := must.Value(MergeKubeconfig("", config, true)); got != (Merged{link, "admin@demo-1", true}) ||
		read(second) != usersKubeconfig || server() != "https://192.0.2.1:6443" {
		t.Errorf("got %+v, and kubectl would reach %s", got, server())
	}
	list(second, link)
	demo.KubernetesHost = "192.0.2.2"
	if got := must.Value(MergeKubeconfig("", must.Value(Kubeconfig(demo, config, time.Now())), true)); got.Path != link ||
		read(second) != usersKubeconfig || server() != "https://192.0.2.2:6443" {
		t.Errorf("got %+v, and kubectl would reach %s", got, server())
	}
	removed := must.Value(RemoveKubeconfig("", demo, nil))
	if fmt.Sprint(removed) != "[admin@demo-1]" || strings.Contains(read(first), "demo") ||
		read(second) != usersKubeconfig || must.Value(os.Readlink(link)) != first {
		t.Errorf("removed %v, and left:\n%s", removed, read(first))
	}
}
