package export

import (
	"bytes"
	"encoding/base64"
	"flag"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

var update = flag.Bool("update", false, "rewrite the golden files")

var targets = []string{targetFlux, targetArgo, targetCAPI, targetKamaji}

func load(name string) *spec.Cluster {
	return must.Value(spec.Load(filepath.Join("testdata", name+".yaml")))
}

// installedAs is what a cluster built from the file would say of itself.
func installedAs(file *spec.Cluster) Installed {
	installed := Installed{
		CCM: ccm.Options{
			Desired:           cloudconfig.Desired{ClusterName: file.Name + "-0123456789ab", Values: file.CCM.Values},
			KubernetesVersion: "1.36.3", KubePrism: true, Chart: file.CCM.Chart, Kustomize: file.Resolve(file.CCM.Kustomize),
		},
		Addresses: addons.Addresses{Ingress: "198.51.100.20", ControlPlanes: []string{"10.0.0.11"}},
		Versions:  map[string]string{"cert-manager": "v1.20.0", "cilium": "1.19.0"},
	}
	if !file.CSI.Off() {
		installed.CSI = &csi.Options{CSI: file.CSI, CCM: installed.CCM}
		installed.CSI.Kustomize = file.Resolve(file.CSI.Kustomize)
	}
	return installed
}

// build uses the flags for the full file, and the defaults for any other.
func build(t *testing.T, target string, file *spec.Cluster) (*Tree, error) {
	gitOps, capi, kamaji := GitOpsOptions{Engine: target, Repo: "https://git.example.com/fleet"}, CAPIOptions{}, KamajiOptions{}
	if filepath.Base(file.File()) == "full.yaml" {
		gitOps.Repo, gitOps.Branch, gitOps.Path = "git@git.example.com:ops/fleet.git", "live", "clusters/demo"
		if len(file.Addons) > 4 && file.Addons[4].Kustomize != "" {
			gitOps.NotSecret = []string{"addons[4].kustomize"}
		}
		shared := ClusterOptions{Namespace: "tenants"}
		capi, kamaji = CAPIOptions{shared, "management"}, KamajiOptions{shared, "ubuntu-kube", "etcd-a", "hosting", "planes"}
	} else if filepath.Base(file.File()) == "existing.yaml" {
		capi.Autoscale, kamaji.Autoscale = []string{"spare=0:5"}, []string{"spare=1:5"}
	}
	gitOps.Fetch, capi.Fetch, kamaji.Fetch = emptyChart, emptyChart, emptyChart
	switch target {
	case targetCAPI:
		return CAPI(t.Context(), file, capi)
	case targetKamaji:
		return Kamaji(t.Context(), file, kamaji)
	}
	return GitOps(t.Context(), file, installedAs(file), gitOps)
}

// objectsIn returns the objects of a kind in one file of a tree.
func objectsIn(tree *Tree, name, kind string) (objects []object) {
	for _, document := range must.Value(decode(tree.Files[name])) {
		if o := document.(object); o["kind"] == kind {
			objects = append(objects, o)
		}
	}
	return objects
}

var base64Word = regexp.MustCompile(`[A-Za-z0-9+/]{8,}={0,2}`)

func leaks(data []byte) bool {
	return bytes.Contains(data, []byte("CANARY")) || slices.ContainsFunc(base64Word.FindAllString(string(data), -1), func(word string) bool {
		decoded, _ := base64.StdEncoding.DecodeString(word)
		return bytes.Contains(decoded, []byte("CANARY"))
	})
}

// The golden files are what an API server with the upstream CRDs has accepted; see docs/export.md.
func TestGolden(t *testing.T) {
	for _, name := range []string{"minimal", "full", "existing", "vip"} {
		for _, target := range targets {
			t.Run(name+"-"+target, func(t *testing.T) {
				t.Parallel()
				file := load(name)
				tree := must.Value(build(t, target, file))
				if diff := cmp.Diff(tree, must.Value(build(t, target, file))); diff != "" {
					t.Errorf("a second export differs:\n%s", diff)
				}
				var archive txtar.Archive
				memory := filesys.MakeFsInMemory()
				for _, name := range sortedKeys(tree.Files) {
					if leaks(tree.Files[name]) {
						t.Errorf("%s holds a secret", name)
					}
					if err := memory.WriteFile("/"+name, tree.Files[name]); err != nil {
						t.Fatal(err)
					}
					// What comes from the embedded charts is theirs to test.
					data := tree.Files[name]
					if parts := strings.Split(name, "/"); len(parts) > 2 && (parts[1] == ccm.ReleaseName || parts[1] == csi.ReleaseName) {
						data = nil
					}
					archive.Files = append(archive.Files, txtar.File{Name: name, Data: data})
				}
				for name := range tree.Files {
					if path.Base(name) != "kustomization.yaml" {
						continue
					}
					if built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(memory, path.Dir("/"+name)); err != nil || built.Size() == 0 {
						t.Errorf("%s builds nothing: %v", name, err)
					}
				}
				golden := filepath.Join("testdata", "golden", name+"-"+target+".txtar")
				if *update {
					if err := writeFile(golden, txtar.Format(&archive)); err != nil {
						t.Fatal(err)
					}
				}
				if diff := cmp.Diff(string(must.Value(os.ReadFile(golden))), string(txtar.Format(&archive))); diff != "" {
					t.Errorf("the export differs from %s, which -update rewrites:\n%s", golden, diff)
				}
			})
		}
	}
}

func TestBadOptions(t *testing.T) {
	file := load("minimal")
	gitOps := func(o GitOpsOptions) error {
		_, err := GitOps(t.Context(), file, installedAs(file), o)
		return err
	}
	shared := func(o ClusterOptions) error {
		_, err := CAPI(t.Context(), file, CAPIOptions{ClusterOptions: o})
		return err
	}
	kamaji := func(file *spec.Cluster, o KamajiOptions) error {
		_, err := Kamaji(t.Context(), file, o)
		return err
	}
	_, withRouter := CAPI(t.Context(), load("existing"), CAPIOptions{Router: "r"})
	alone := load("minimal")
	alone.Workers = nil
	for want, err := range map[string]error{
		"not an engine":           gitOps(GitOpsOptions{Engine: "fleet"}),
		"--repo is required":      gitOps(GitOpsOptions{Engine: targetArgo}),
		"need --repo":             gitOps(GitOpsOptions{Branch: "live"}),
		"holds a login":           gitOps(GitOpsOptions{Repo: "https://CANARY@git.example.com/fleet"}),
		"not the URL":             gitOps(GitOpsOptions{Repo: "CANARY/fleet"}),
		"leaves the repository":   gitOps(GitOpsOptions{Path: "a/../../b"}),
		"cannot name a branch":    gitOps(GitOpsOptions{Repo: "https://git.example.com/fleet", Branch: "a b"}),
		"is in none of":           gitOps(GitOpsOptions{Secrecy: Secrecy{Secret: []string{"ccm.values.typo"}}}),
		"--namespace":             shared(ClusterOptions{Namespace: "Ten ants"}),
		"is not POOL=MIN:MAX":     shared(ClusterOptions{Autoscale: []string{"general=5:2"}}),
		`Did you mean "general"?`: shared(ClusterOptions{Autoscale: []string{"generl=1:2"}}),
		"--router":                withRouter,
		"--host-secret":           kamaji(file, KamajiOptions{HostNamespace: "planes"}),
		"Add a pool":              kamaji(alone, KamajiOptions{}),
	} {
		if !problem.IsUsage(err) || !strings.Contains(err.Error(), want) || leaks([]byte(err.Error())) {
			t.Errorf("want a usage error with %q and no secret, got: %v", want, err)
		}
	}
}
