package spec

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

const (
	header       = "apiVersion: openstack-talos/v1\nkind: Cluster\nname: demo\n"
	controlPlane = "controlPlane: {flavor: m1.medium}\n"
	minimal      = header + controlPlane
)

func fullExample(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("testdata/full.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// load reads text as cluster.yaml in a copy of testdata, with further files as name and text.
func load(t *testing.T, text string, files ...string) (*Cluster, error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	files = append(files, "cluster.yaml", text)
	for i := 0; i < len(files); i += 2 {
		if err := os.WriteFile(filepath.Join(dir, files[i]), []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Load(filepath.Join(dir, "cluster.yaml"))
}

func mustLoad(t *testing.T, text string, files ...string) *Cluster {
	t.Helper()
	c, err := load(t, text, files...)
	if err != nil {
		t.Fatalf("%v\nin\n%s", err, text)
	}
	return c
}

func diff(want, got any) string { return cmp.Diff(want, got, cmpopts.IgnoreUnexported(Cluster{})) }

func TestDefaults(t *testing.T) {
	want := &Cluster{
		APIVersion: APIVersion, Kind: Kind, Name: "demo",
		Talos:        Talos{Architecture: "amd64"},
		Kubernetes:   Kubernetes{PodCIDR: "10.244.0.0/16", ServiceCIDR: "10.96.0.0/12"},
		Network:      Network{CIDR: "10.0.0.0/24"},
		Endpoint:     Endpoint{Mode: ModeAuto},
		ControlPlane: ControlPlane{Count: 3, Machine: Machine{Flavor: "m1.medium", AntiAffinity: "soft", Upgrade: UpgradeInPlace}},
		Workers:      []Pool{{Name: "a", Count: new(1), MaxSurge: new(1), Machine: Machine{Flavor: "b", AntiAffinity: "soft", Upgrade: UpgradeInPlace}}},
		CNI:          CNI{Name: CNIFlannel},
	}
	if d := diff(want, mustLoad(t, minimal+"workers: [{name: a, flavor: b}]")); d != "" {
		t.Error(d)
	}
	built := &Cluster{Name: "demo", ControlPlane: ControlPlane{Machine: Machine{Flavor: "m1.medium"}}, Workers: []Pool{{Name: "a", Machine: Machine{Flavor: "b"}}}}
	if err := built.Validate(); err != nil || diff(want, built) != "" {
		t.Error(err, diff(want, built))
	}
	if c := mustLoad(t, minimal+"network: {existing: shared}"); c.Network.CIDR != "" {
		t.Errorf("an existing network got the range %s", c.Network.CIDR)
	}
}

func TestAccessors(t *testing.T) {
	c := mustLoad(t, fullExample(t))
	pools := c.Pools()
	from, to := c.Network.Rules[0].PortRange()
	got := []any{
		fmt.Sprint(pools[0].Name, pools[0].Field, pools[0].ControlPlane, pools[0].Count, pools[2].Field, pools[2].Count),
		c.Extensions(pools[2]), c.Endpoint.KubernetesAllow(), c.Endpoint.TalosAllow(), Endpoint{}.TalosAllow() == nil, from, to,
		filepath.Base(c.Locate("workers[0].flavor")), filepath.Base(c.Locate("workers[1].zones[0]")), new(Cluster).Locate("name"),
		c.Resolve("x") == filepath.Join(filepath.Dir(c.File()), "x"), c.Resolve(""),
		c.SchedulableControlPlanes(), mustLoad(t, minimal+"workers: [{name: a, flavor: b, count: 0}]").SchedulableControlPlanes(),
	}
	want := []any{
		"cpcontrolPlanetrue 3workers[1]1",
		[]string{"siderolabs/nvidia-container-toolkit-lts", "siderolabs/qemu-guest-agent", "siderolabs/tailscale"},
		[]string{"203.0.113.0/24"}, []string{"203.0.113.7/32"}, true, 51820, 51820,
		"cluster.yaml:51: workers[0].flavor", "cluster.yaml:54: workers[1].zones[0]", "name",
		true, "", false, true,
	}
	if d := diff(want, got); d != "" {
		t.Error(d)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := fullExample(t)
	want := mustLoad(t, clean)
	for _, edit := range [][]string{
		{"\n", "\r\n"},
		{"apiVersion", "\ufeff---\napiVersion"},
		{"create-monitor: true\n", "create-monitor: yes\n---\n# the end\n"},
		{"v1.13.9", "1.13.9", "1.36.3", "v1.36.3"},
		{"disk: 40", "disk: 40Gi", "disk: 20", "disk: 20 GB"},
		{"mode: loadBalancer", "mode: LOADBALANCER", "udp", "UDP", "NoSchedule", "noschedule", "kind: Cluster", "kind: cluster", "[nodes", "[Nodes"},
		{"count: 3", `count: "3"`, "discovery: false", "discovery: No", `"1.10"`, "1.10"},
		{"203.0.113.7/32", "203.0.113.7, 203.0.113.7/32", "10.0.0.0/24", "10.0.0.1/24", "k8s.example.com", "K8s.Example.com."},
		{"name: demo\n", "name: demo\nx-big: &big {flavor: m1.large, count: 9, disk: 40}\n", "    flavor: m1.large\n    disk: 40\n", "    <<: *big\n"},
	} {
		edited := strings.NewReplacer(edit...).Replace(clean)
		if edited == clean {
			t.Fatalf("%q changes nothing", edit)
		}
		if d := diff(want, mustLoad(t, edited)); d != "" {
			t.Errorf("%q: %s", edit, d)
		}
	}
}

func TestNumbersKeepTheirSpelling(t *testing.T) {
	c := mustLoad(t, header+"controlPlane: {flavor: 007, zones: [1.10, no]}\nccm: {values: {tag: 1.30, pin: 0123, count: 2, ratio: 0.5, text: '2', gone: null}}")
	want := []any{"007", []string{"1.10", "no"}, map[string]any{"tag": "1.30", "pin": "0123", "count": int64(2), "ratio": 0.5, "text": "2", "gone": nil}}
	if d := diff(want, []any{c.ControlPlane.Flavor, c.ControlPlane.Zones, c.CCM.Values}); d != "" {
		t.Error(d)
	}
}

func TestPatchForms(t *testing.T) {
	const want = "machine:\n  nodeLabels:\n    a: b\n  nodeAnnotations:\n    a: b\n"
	c := mustLoad(t, minimal+`talos:
  patches:
    - windows.yaml
    - "@anchors.yaml"
    - {machine: {nodeLabels: &l {a: b}, nodeAnnotations: *l}}
    - |
      machine:
        nodeLabels:
          a: b
        nodeAnnotations:
          a: b
`, "windows.yaml", "\ufeff"+strings.ReplaceAll(want, "\n", "\r\n"), "anchors.yaml", "---\nmachine:\n  nodeLabels: &l {a: b}\n  nodeAnnotations: {<<: *l}\n")
	for i, patch := range c.Talos.Patches {
		if string(patch.YAML) != want {
			t.Errorf("patch %d is %q", i, patch.YAML)
		}
	}
}

func TestAllErrorsComeAtOnce(t *testing.T) {
	t.Chdir(t.TempDir())
	text := header + "endpoint:\n  mode: loadbalncer\ncontrolPlane:\n  flavour: m1\n  count: three\nworkers:\n  - name: a\n"
	if err := os.WriteFile("cluster.yaml", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Load("cluster.yaml")
	want := `cluster.yaml:5: endpoint.mode: "loadbalncer" is not one of auto, loadBalancer, vip, direct
  Did you mean "loadBalancer"?
cluster.yaml:7: controlPlane.flavour: unknown field
  Did you mean "flavor"?
cluster.yaml:8: controlPlane.count: "three" is not a whole number
  Write up to nine digits, such as 3.
cluster.yaml:10: workers[0].flavor: is required
  ` + "`openstack flavor list` shows the choices."
	if d := diff(want, fmt.Sprint(err)); d != "" || !problem.IsUsage(err) || len(problem.Split(err)) != 4 {
		t.Errorf("usage %v, %d parts\n%s", problem.IsUsage(err), len(problem.Split(err)), d)
	}
}

func TestOnlyAMissingClusterFileIsErrNotExist(t *testing.T) {
	_, err := Load(filepath.Join(t.TempDir(), "cluster.yaml"))
	if !errors.Is(err, fs.ErrNotExist) || !problem.IsUsage(err) || !strings.Contains(err.Error(), "openstack-talos init") {
		t.Errorf("a missing file gave %v", err)
	}
	if _, err := load(t, minimal+"talos: {patches: [none.yaml]}"); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing patch gave %v", err)
	}
}

func TestUnreadableFiles(t *testing.T) {
	bomb := "x-0: &a0 [x, x]\n"
	for i := 1; i < 40; i++ {
		bomb += fmt.Sprintf("x-%d: &a%d [*a%d, *a%[3]d]\n", i, i, i-1)
	}
	for _, c := range [][2]string{
		{"# nothing\n", "cluster.yaml: the file is empty"},
		{"clouds: {a: {auth: {}}}", "cluster.yaml:1: this is not a cluster file"},
		{minimal + "---\n" + minimal, "cluster.yaml:6: a second document"},
		{minimal + "name: other", `cluster.yaml:5: "name" is set twice, first on line 3`},
		{minimal + "talos:\n\tversion: v1.13.9", "cluster.yaml:6: not valid YAML: the line is indented with a tab"},
		{"```yaml\n" + minimal + "```", "cluster.yaml:1: not valid YAML: it starts with a Markdown fence"},
		{strings.Replace(minimal, " ", "\u00a0", 1), "cluster.yaml:1: not valid YAML: a no-break space"},
		{minimal + "cloud: [a", "not valid YAML"},
		{minimal + "cloud: {{ cloud }}", "cluster.yaml:5: a key must be plain text"},
		{minimal + "cloud: !env CLOUD", "cluster.yaml:5: cloud: !env can stand only for a single value within values or a patch"},
		{minimal + "cloud: !other CLOUD", `cluster.yaml:5: a value starts with "!"`},
		{header + "controlPlane:\n\u00a0\u00a0flavor: a", "cluster.yaml:5: not valid YAML: the line is indented with a tab or a no-break space"},
		{minimal + "cloud: *nowhere", "cluster.yaml:5: not valid YAML: an alias has no anchor"},
		{minimal + "x-loop: &loop [*loop]", "deeper than the limit of 64"},
		{minimal + "x-deep: " + strings.Repeat("[", 20000), "deeper than the limit of 64"},
		{minimal + bomb, "beyond the limit of 100000 values"},
		{minimal + "x-a: &a " + strings.Repeat("a", 1<<20) + "\nx-b: [*a, *a, *a, *a]", "or 4 MiB"},
		{minimal + strings.Repeat("#", 4<<20), "larger than the limit of 4 MiB"},
		{minimal + "endpoint: {allow: [" + strings.Repeat("x,", 80) + "]}", "30 more errors are not shown"},
	} {
		if _, err := load(t, c[0]); err == nil || !strings.Contains(err.Error(), c[1]) || !problem.IsUsage(err) {
			t.Errorf("got %.300v, want %q", err, c[1])
		}
	}
}
