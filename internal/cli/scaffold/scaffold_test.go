package scaffold_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/cli/scaffold"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

func survey(t *testing.T, shape string, intercept simulator.Interceptor) *scaffold.Inventory {
	t.Helper()
	lab, err := simulator.Start(simulator.Options{Shape: shape})
	if err != nil {
		t.Fatal(err)
	}
	defer lab.Close()
	if intercept != nil {
		lab.Intercept(intercept)
	}
	session := simulated.LogIn(t, simulated.CloudsFile(t, lab), "lab")
	inventory, err := scaffold.Survey(t.Context(), session)
	if err != nil || len(lab.Writes()) > 0 {
		t.Fatalf("%v, with the writes %v", err, lab.Writes())
	}
	return inventory
}

func opts(change func(*scaffold.Options)) scaffold.Options {
	w := scaffold.Options{Name: "demo", ControlPlanes: 3, Workers: 2}
	if change != nil {
		change(&w)
	}
	return w
}

// written returns the file as the other commands read it.
func written(folder string, inventory *scaffold.Inventory, w scaffold.Options) (*spec.Cluster, error) {
	config, err := inventory.Choose(w)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(folder, "cluster.yaml")
	if err := config.Write(path); err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(path) }()
	return spec.Load(path)
}

func summary(c *spec.Cluster) string {
	text := fmt.Sprintf("external=%s existing=%s allow=%v", c.Network.External, c.Network.Existing, c.Endpoint.Allow)
	for _, pool := range c.Pools() {
		text += fmt.Sprintf(" %d*%s/%d%v", pool.Count, pool.Flavor, pool.Disk, pool.Zones)
	}
	return text
}

func TestEveryShape(t *testing.T) {
	const usual = "external=public existing= allow=[] 3*m1.medium/0[] 2*m1.medium/0[]"
	differing := map[string]string{
		"provider-network": "external= existing=provider allow=[] 3*m1.medium/0[] 2*m1.medium/0[]",
		"zero-disk":        "external=public existing= allow=[] 3*m1.diskless/20[] 2*m1.diskless/20[]",
	}
	for _, shape := range simulator.Shapes() {
		t.Run(shape.Name, func(t *testing.T) {
			inventory, w := survey(t, shape.Name, nil), opts(nil)
			if shape.Name == "several-externals" {
				if _, err := inventory.Choose(w); !problem.IsUsage(err) || !strings.Contains(err.Error(), "public, public2\n  Choose one with --external.") {
					t.Errorf("got %v", err)
				}
				w.External = "public"
			}
			got, err := written(t.TempDir(), inventory, w)
			if err != nil {
				t.Fatal(err)
			}
			if want := cmp.Or(differing[shape.Name], usual); summary(got) != want {
				t.Errorf("got  %s\nwant %s", summary(got), want)
			}
			if got.Talos.Version != catalog.DefaultTalos || got.Kubernetes.Version != catalog.DefaultKubernetes(catalog.DefaultTalos) {
				t.Errorf("pinned %q and %q", got.Talos.Version, got.Kubernetes.Version)
			}
			if fitting := inventory.Fitting(scaffold.Worker()); fitting[len(fitting)-1].Special != "resources:VGPU" {
				t.Errorf("the GPU flavor is not known as one: %+v", fitting)
			}
		})
	}
}

func TestWishes(t *testing.T) {
	type w = scaffold.Options
	inventory := survey(t, "existing-network", nil)
	for want, change := range map[string]func(*w){
		"external= existing=team allow=[] 1*m1.medium/0[]": func(w *w) { w.Network, w.ControlPlanes, w.Workers = "team", 1, 0 },
		"external=public existing= allow=[203.0.113.7/32 198.51.100.0/24] 3*m1.large/50[az2] 2*m1.small/50[az2]": func(w *w) {
			w.External, w.ControlPlaneFlavor, w.WorkerFlavor = inventory.External[0].ID, "m1.large", "m1.small"
			w.Disk, w.Zones, w.Allow = 50, []string{"az2"}, []string{"203.0.113.7, 198.51.100.0/24", "203.0.113.7/32"}
		},
	} {
		if got, err := written(t.TempDir(), inventory, opts(change)); err != nil {
			t.Error(err)
		} else if summary(got) != want {
			t.Errorf("got  %s\nwant %s", summary(got), want)
		}
	}
	for want, change := range map[string]func(*w){
		`Did you mean "m1.large"?`:           func(w *w) { w.WorkerFlavor = "m1.larg" },
		"a control plane needs 2 vCPU":       func(w *w) { w.ControlPlaneFlavor = "m1.small" },
		`no external network "team"`:         func(w *w) { w.External = "team" },
		`no usable network "public"`:         func(w *w) { w.Network = "public" },
		`no zone "north"`:                    func(w *w) { w.Zones = []string{"north"} },
		`Try "my-cluster"`:                   func(w *w) { w.Name = "My Cluster" },
		"must be 1, 3, 5 or 7":               func(w *w) { w.ControlPlanes = 2 },
		"needs a control plane":              func(w *w) { w.ControlPlanes = 0 },
		"not an address":                     func(w *w) { w.Allow = []string{"office"} },
		"Write 203.0.113.0/24 for the range": func(w *w) { w.Allow = []string{"203.0.113.7/24"} },
	} {
		if _, err := inventory.Choose(opts(change)); !problem.IsUsage(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v\nwant a usage error with %q", err, want)
		}
	}
}

func TestFlavorsOfOtherClouds(t *testing.T) {
	flavor := func(name string, vcpus, ram, disk int, specs string) string {
		return fmt.Sprintf(`{"id": "id%d", "name": %q, "vcpus": %d, "ram": %d, "disk": %d, "extra_specs": {%s}}`, ram, name, vcpus, ram, disk, specs)
	}
	large := flavor("large", 8, 16384, 80, "")
	for name, c := range map[string]struct {
		shape   string
		flavors []string
		want    string
	}{
		"I/O limits are ordinary": {"", []string{large, flavor("d2-4", 2, 4000, 50, `"quota:disk_read_iops_sec": "9", "trait:CUSTOM_GPU": "forbidden"`)}, "3*d2-4/0"},
		"GPUs, metal and Windows": {"", []string{
			large, flavor("a", 2, 4096, 40, `"pci_passthrough:alias": "t4:1"`),
			flavor("b", 2, 4097, 40, `"resources:CUSTOM_BM": "1"`), flavor("win-b2-7", 2, 7000, 50, ""),
		}, "3*large/0"},
		"one name twice":        {"", []string{flavor("m", 2, 4096, 40, ""), flavor("m", 4, 8192, 40, "")}, "3*id4096/0"},
		"only small ones":       {"", []string{flavor("xs", 1, 2048, 20, ""), flavor("s", 2, 2048, 5, "")}, "3*s/20"},
		"no disk and no Cinder": {"no-cinder", []string{large, flavor("m", 2, 4096, 0, "")}, "3*large/0"},
		"only special ones":     {"", []string{flavor("gpu.1", 8, 16384, 80, "")}, "gpu.1 (gpu)\n  Choose one with --control-plane-flavor."},
		"none fits":             {"", []string{flavor("xs", 1, 512, 20, "")}, "none of this cloud's 1 flavors fits"},
	} {
		t.Run(name, func(t *testing.T) {
			inventory := survey(t, c.shape, func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
				reply := proceed()
				if strings.HasSuffix(call.Path, "/flavors/detail") {
					reply.Body = []byte(`{"flavors": [` + strings.Join(c.flavors, ",") + `]}`)
				}
				return reply
			})
			cluster, err := written(t.TempDir(), inventory, opts(nil))
			got := fmt.Sprint(err)
			if err == nil {
				got = summary(cluster)
			}
			if !strings.Contains(got, c.want) {
				t.Errorf("got %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestNamesStayText(t *testing.T) {
	folder := t.TempDir()
	names := rapid.OneOf(
		rapid.SampledFrom([]string{"no", "null", "~", "1.30", "010", "1e3", "a: b", "a #b", "*a", "[a", "a,b", `"`, `\n`, "2024-01-01", "a\u2028b", "a\ufeffb"}),
		rapid.StringN(1, 20, -1).Filter(func(s string) bool { return strings.TrimSpace(s) == s && !strings.ContainsFunc(s, unicode.IsControl) }),
	)
	rapid.Check(t, func(t *rapid.T) {
		name := names.Draw(t, "name")
		resource := scaffold.Resource{ID: "id", Name: name, Ref: name}
		inventory := &scaffold.Inventory{
			Routers: true, External: []scaffold.Resource{resource},
			Flavors: []scaffold.Flavor{{Resource: resource, VCPUs: 2, RAM: 4096, Disk: 20}},
		}
		got, err := written(folder, inventory, opts(func(w *scaffold.Options) { w.Cloud, w.Region, w.Zones = name, name, []string{name} }))
		if err != nil {
			t.Fatal(err)
		}
		for _, value := range []string{got.Cloud, got.Region, got.Network.External, got.ControlPlane.Flavor, got.Workers[0].Zones[0]} {
			if value != name {
				t.Fatalf("wrote %q and read %q", name, value)
			}
		}
	})
}
