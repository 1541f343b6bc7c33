package spec

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// check runs a property with a fixed seed, unless -rapid.seed gives another.
func check(t *testing.T, property func(t *rapid.T, load func(text []byte) (*Cluster, error))) {
	t.Helper()
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		if err := seed.Set("20260"); err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		property(t, func(text []byte) (*Cluster, error) {
			path := filepath.Join(dir, "cluster.yaml")
			if err := os.WriteFile(path, text, 0o600); err != nil {
				t.Fatal(err)
			}
			return Load(path)
		})
	})
}

func drawCluster(t *rapid.T) *Cluster {
	// Names that YAML would take for something else, and names of any shape.
	name := rapid.OneOf(
		rapid.SampledFrom([]string{"1.30", "007", "no", "null", "~", "1e3", "0x1F", "2024-01-02", "a: b", "#a", "*a", "<<", "[a]", "it's"}),
		rapid.StringMatching(`[!-~é日]([ -~é日]{0,10}[!-~])?`))
	machine := func() Machine {
		return Machine{
			Flavor: name.Draw(t, "flavor"), Zones: []string{name.Draw(t, "zone")},
			Disk:   GiB(rapid.SampledFrom([]int{0, 10, 40, 2048}).Draw(t, "disk")),
			Labels: map[string]string{"tier": rapid.StringMatching(`([0-9]\.[0-9]0|true|0[0-7])?`).Draw(t, "label")},
		}
	}
	c := &Cluster{
		Name: rapid.StringMatching(`[a-z][a-z0-9]{0,20}`).Draw(t, "name"), Cloud: name.Draw(t, "cloud"),
		Talos: Talos{Discovery: rapid.Ptr(rapid.Bool(), true).Draw(t, "discovery"), Patches: []Patch{
			{Path: "patches/sysctl.yaml", YAML: []byte("machine:\n  sysctls:\n    vm.max_map_count: \"262144\"\n")}, {YAML: []byte("debug: true\n")},
		}},
		Endpoint:     Endpoint{Allow: []string{fmt.Sprintf("203.0.113.%d/%d", rapid.Byte().Draw(t, "host"), rapid.IntRange(1, 32).Draw(t, "bits"))}},
		ControlPlane: ControlPlane{Machine: machine()},
	}
	for i := range rapid.IntRange(0, 3).Draw(t, "pools") {
		c.Workers = append(c.Workers, Pool{Name: fmt.Sprint(i), Count: rapid.Ptr(rapid.IntRange(0, 50), true).Draw(t, "count"), Machine: machine()})
	}
	return c
}

func TestAnyClusterSurvivesSaving(t *testing.T) {
	check(t, func(t *rapid.T, load func([]byte) (*Cluster, error)) {
		want := drawCluster(t)
		must := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		must(want.Validate())
		text, err := json.Marshal(want)
		must(err)
		if rapid.Bool().Draw(t, "as YAML") {
			var tree any
			must(json.Unmarshal(text, &tree))
			text, err = yaml.Marshal(tree)
			must(err)
		}
		saved := rapid.SampledFrom([]string{"", "\ufeff", "---\n", "\ufeff# é\n---\n"}).Draw(t, "start") + string(text)
		text = []byte(strings.ReplaceAll(saved, "\n", rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "line end")))
		if rapid.Bool().Draw(t, "as UTF-16") {
			text, err = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(text)
			must(err)
		}
		got, err := load(text)
		must(err)
		loaded := diff(want, got)
		must(got.Validate())
		if d := cmp.Or(loaded, diff(want, got)); d != "" {
			t.Fatal(d)
		}
	})
}

func TestAnyTextSurvivesFlattening(t *testing.T) {
	check(t, func(t *rapid.T, load func([]byte) (*Cluster, error)) {
		drawn := drawCluster(t)
		drawn.CCM.Values = map[string]any{"note": rapid.StringOf(rapid.RuneFrom([]rune("a #:-\n\n\té'"))).Draw(t, "note")}
		if err := drawn.Validate(); err != nil {
			t.Fatal(err)
		}
		text, _ := json.Marshal(drawn)
		want, err := load(text)
		if err != nil {
			t.Fatal(err)
		}
		// The file becomes the base of one that only repeats the name.
		if err := os.Rename(want.File(), filepath.Join(filepath.Dir(want.File()), "base.yaml")); err != nil {
			t.Fatal(err)
		}
		text = fmt.Appendf(nil, "extends: base.yaml\nname: %q", want.Name)
		for range 2 {
			got, err := load(text)
			if err != nil || diff(want, got) != "" {
				t.Fatalf("%v %s in\n%s", err, diff(want, got), text)
			}
			if text, _, err = got.Flatten(); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestAnyDamageLoadsOrIsLocated(t *testing.T) {
	clean := fullExample(t)
	check(t, func(t *rapid.T, load func([]byte) (*Cluster, error)) {
		lines := strings.Split(clean, "\n")
		for range rapid.IntRange(1, 3).Draw(t, "edits") {
			i := rapid.IntRange(0, len(lines)-1).Draw(t, "line")
			junk := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{
				"", "[]", "{}", "~", "[~]", "-1", "&a [*a]", "{<<: 1}", "''", "[[a]]", "{$patch: delete}",
			})).Draw(t, "junk")
			if key, _, ok := strings.Cut(lines[i], ":"); ok && rapid.Bool().Draw(t, "keep the key") {
				junk = key + ": " + junk
			}
			lines[i] = junk
		}
		c, err := load([]byte(strings.Join(lines, "\n")))
		if err == nil {
			if err := c.Validate(); err != nil {
				t.Fatalf("what was loaded is not valid: %v", err)
			}
			return
		}
		for _, part := range problem.Split(err) {
			if !problem.IsUsage(part) || !strings.Contains(part.Error(), "cluster.yaml") {
				t.Fatalf("not located: %v", part)
			}
		}
	})
}
