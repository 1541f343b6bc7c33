package review

import (
	"encoding/json"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func change(resource api.Resource, operation api.Operation, name, detail string, disruptive bool) api.Change {
	return api.Change{
		Action: "update", Kind: string(resource), Name: name, Detail: detail, Disruptive: disruptive, Resource: resource, Operation: operation, Subject: name,
	}
}

func samplePlan() *api.Plan {
	return &api.Plan{
		Cluster: "demo",
		Changes: []api.Change{
			change(api.ResourceNode, api.OperationReboot, "a", "its config changes", true),
			change(api.ResourceAddon, api.OperationUpdate, "shop", "update Secret tls", false),
			change(api.ResourceSecurityGroupRules, api.OperationCreate, "demo-node", "tcp 80", false),
		},
		Nodes:    []api.NodeChange{{Node: "a", Action: api.NodeReboot, Diff: []string{"- x: 1", "+ x: 2"}}, {Node: "b", Action: api.NodeNone}},
		Releases: []api.ReleaseChange{{Name: "shop", Diff: []string{"update Secret tls", "  - sum: 1", "  + sum: 2"}}},
		Losses:   []api.Loss{{Cause: "removing c", Effect: api.Destroys, Kind: "volume", Names: []string{"v"}, Next: "Not in JSON."}},
	}
}

func savedOf(plan *api.Plan) *api.SavedPlan {
	return &api.SavedPlan{
		APIVersion: api.SavedPlanAPIVersion, Kind: api.SavedPlanKind, PluginVersion: buildinfo.Version(),
		Plan: plan, Inputs: map[string]string{}, Servers: map[string]string{},
	}
}

func TestWhatASavedPlanAdmits(t *testing.T) {
	const applies, refused, onlyWithFlag = "applies", "is refused", "takes the flag"
	add := func(c api.Change) func(*api.Plan) { return func(p *api.Plan) { p.Changes = append(p.Changes, c) } }
	for _, c := range []struct {
		name string
		edit func(*api.Plan)
		// exact is the outcome for an administrator's plan, and blind for one that could read neither configs nor releases.
		exact, blind, says string
	}{
		{"nothing", func(*api.Plan) {}, applies, applies, ""},
		{"another order", func(p *api.Plan) { slices.Reverse(p.Changes) }, applies, applies, ""},
		{"quotas and warnings", func(p *api.Plan) { p.Quotas, p.Warnings = []api.Quota{{Need: 1}}, []string{"w"} }, applies, applies, ""},
		{"a value that the chart generates", func(p *api.Plan) { p.Releases[0].Diff[2] = "  + sum: 3" }, applies, applies, ""},
		{"a release that was upgraded", func(p *api.Plan) { p.Releases[0].Diff[1] = "  - sum: 0" }, refused, applies, "now `- sum: 0`"},
		{"a longer diff", func(p *api.Plan) { p.Nodes[0].Diff = append(p.Nodes[0].Diff, "- y: 1") }, refused, applies, "config of a would change otherwise: now `- y: 1`"},
		{"a shorter diff", func(p *api.Plan) { p.Nodes[0].Diff = p.Nodes[0].Diff[1:] }, refused, applies, "no longer `- x: 1`"},
		{"no reboot", func(p *api.Plan) { p.Changes[0] = change(api.ResourceNode, api.OperationUpdate, "a", "live", false) }, refused, applies, "new: update node a (live)"},
		{"a replacement", func(p *api.Plan) { p.Changes[0].Operation = api.OperationReplace }, refused, onlyWithFlag, "node a"},
		{"an edit by talosctl is undone", func(p *api.Plan) { p.Nodes[0].Undoes = true }, refused, onlyWithFlag, "node a"},
		{"another node", add(change(api.ResourceNode, api.OperationUpdate, "b", "", false)), refused, onlyWithFlag, "new: update node b"},
		{"a change twice", add(samplePlan().Changes[1]), refused, onlyWithFlag, "shop"},
		{"a change turns disruptive", func(p *api.Plan) { p.Changes[1].Disruptive = true }, refused, onlyWithFlag, "shop"},
		{"a greater loss", func(p *api.Plan) { p.Losses[0].Names = []string{"v", "w"} }, refused, onlyWithFlag, "destroys the volumes v, w"},
		{"a release is done", func(p *api.Plan) { p.Changes = slices.Delete(p.Changes, 1, 2) }, refused, applies, "no longer: update addon shop"},
		{"the rules are done", func(p *api.Plan) { p.Changes = p.Changes[:2] }, refused, refused, "no longer: "},
		{"more rules", func(p *api.Plan) { p.Changes[2].Detail += ", tcp 22" }, refused, refused, "tcp 22"},
		{"a router", add(change(api.ResourceRouter, api.OperationCreate, "demo", "", false)), refused, refused, "router demo"},
	} {
		t.Run(c.name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "plan.json")
			must.Succeed(t, Write(path, savedOf(samplePlan())))
			saved, now := must.Get(Read(path))(t), samplePlan()
			c.edit(now)
			for _, want := range []string{c.exact, c.blind} {
				_, err := Unlisted(saved, &infra.Observed{}, now, false)
				unlisted, withFlag := Unlisted(saved, &infra.Observed{}, now, true)
				got := map[[2]bool]string{{true, true}: applies, {false, true}: onlyWithFlag, {false, false}: refused}[[2]bool{err == nil, withFlag == nil}]
				if got != want || err != nil && (!errors.Is(err, ErrStale) || !strings.Contains(err.Error(), c.says)) {
					t.Errorf("with %d parts unchecked it %s; want that it %s, saying %q: %v", len(saved.Plan.Unchecked), got, want, c.says, err)
				}
				if withFlag == nil && (unlisted != nil && len(unlisted.Changes)+len(unlisted.Losses) == 1) != (want == onlyWithFlag) {
					t.Errorf("the user would be asked about %+v", unlisted)
				}
				if unlisted != nil && len(unlisted.Losses) > 0 && !unlisted.Disruptive() {
					t.Error("nobody would be asked about a loss that the plan does not list")
				}
				saved.Plan.Unchecked = []api.Unchecked{{Part: api.PartMachineConfigs}, {Part: api.PartReleases}}
			}
		})
	}
}

func TestOnlyTheSameChangesPassInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func() (changes []api.Change, counts map[string]int) {
		counts = map[string]int{}
		for range random.IntN(4) {
			name := string(rune('a' + random.IntN(2)))
			changes, counts[name] = append(changes, change(api.ResourceServer, api.OperationCreate, name, "", false)), counts[name]+1
		}
		return changes, counts
	}
	for range 500 {
		saved, listed := draw()
		now, wanted := draw()
		_, err := Unlisted(savedOf(&api.Plan{Changes: saved}), &infra.Observed{}, &api.Plan{Changes: now}, true)
		if (err == nil) != maps.Equal(listed, wanted) {
			t.Fatalf("saved %v, now %v: %v", listed, wanted, err)
		}
	}
}

func TestASecondPassAddsNothing(t *testing.T) {
	record := &api.Plan{Changes: []api.Change{change(api.ResourceRecord, api.OperationUpdate, "versions", "", false)}}
	must.Succeed(t, errors.Join(CheckSecondPass(record, false), CheckSecondPass(samplePlan(), true)))
	must.Fail(t, CheckSecondPass(samplePlan(), false), "its changes are made", "update node a")
}

func TestTheFileIsReadAsPeopleSaveIt(t *testing.T) {
	path, want := filepath.Join(t.TempDir(), "plan.json"), savedOf(&api.Plan{Cluster: "demo", Warnings: []string{"<a> → ü"}})
	must.Succeed(t, Write(path, want))
	clean := string(must.Get(os.ReadFile(path))(t))
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	for _, text := range []string{clean, "\ufeff" + crlf, must.Get(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf))(t)} {
		must.Succeed(t, errors.Join(os.WriteFile(path, []byte(text), 0o600), CheckWrite(path)))
		if got := must.Get(Read(path))(t); !reflect.DeepEqual(got, want) {
			t.Errorf("read %+v", got)
		}
	}
	for text, says := range map[string]string{
		"name: demo\n":       "is not a saved plan",
		"[]":                 "is not a saved plan",
		clean[:len(clean)/2]: "cut short",
		clean + clean:        "damaged",
		strings.Replace(clean, `"inputs": {}`, `"inputs": 1`, 1): "is damaged",
		string(must.Get(json.Marshal(samplePlan()))(t)):          "what `plan -o json` prints",
		strings.Repeat(" ", 5<<20):                               "larger than the limit",
	} {
		must.Succeed(t, os.WriteFile(path, []byte(text), 0o600))
		_, err := Read(path)
		if must.Fail(t, err, says, "plan --out"); !problem.IsUsage(err) {
			t.Errorf("%v is no usage error", err)
		}
		must.Fail(t, CheckWrite(path), "left as it is")
	}
	must.Fail(t, CheckWrite(filepath.Dir(path)), "is none")
	must.Fail(t, CheckWrite(filepath.Join(path, "plan.json")), "no folder")
	must.Fail(t, Write(path, savedOf(&api.Plan{Warnings: []string{strings.Repeat("a", 5<<20)}})), "larger")
}

func TestEveryEditOfTheInputsIsNamed(t *testing.T) {
	files := map[string]string{
		"base.yaml": "apiVersion: openstack-talos/v1\nkind: Cluster\ncontrolPlane: {flavor: small}\ntalos: {patches: [all.yaml]}\n",
		"all.yaml":  "machine:\n  env: {A: one, TOKEN: !env PLAN_TOKEN}\n",
		"prod/cluster.yaml": "extends: [../base.yaml]\nname: demo\nworkers: [{name: web, flavor: small, patches: [web.yaml]}]\n" +
			"addons: [{name: shop, chart: ./chart, kustomize: ./overlay, values: {word: hello, key: !env PLAN_TOKEN}}]\n",
		"prod/web.yaml":                   "machine: {sysctls: {a: one}}\n",
		"prod/chart/Chart.yaml":           "{apiVersion: v2, name: shop, version: 1.0.0}\n",
		"prod/overlay/kustomization.yaml": "namePrefix: a\n",
	}
	load := func(loader func(string) (*spec.Cluster, error), edit func(name, text string) string) *spec.Cluster {
		root := t.TempDir()
		for name, text := range files {
			path := filepath.Join(root, name)
			must.Succeed(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(edit(name, text)), 0o600)))
		}
		return must.Get(loader(filepath.Join(root, "prod/cluster.yaml")))(t)
	}
	saved := savedOf(samplePlan())
	saved.Inputs = must.Get(Inputs(t.Context(), load(spec.LoadLenient, func(_, text string) string { return text }), ""))(t)

	t.Setenv("PLAN_TOKEN", "only the job that applies has it")
	windows := load(spec.Load, func(name, text string) string {
		if !strings.Contains(name, "chart/") && !strings.Contains(name, "overlay/") {
			text += "# A comment.\n"
		}
		return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
	})
	must.Succeed(t, CheckFile(t.Context(), saved, windows))

	for _, c := range [][4]string{
		{"base.yaml", "small", "large", "in controlPlane\n"},
		{"all.yaml", "one", "two", "in ../all.yaml\n"},
		{"all.yaml", "PLAN_TOKEN", "PATH", "in ../all.yaml\n"},
		{"prod/web.yaml", "one", "two", "in web.yaml\n"},
		{"prod/cluster.yaml", "hello", "bye", "in addons\n"},
		{"prod/cluster.yaml", "demo", "demo\ndeletionProtection: true", "in deletionProtection\n"},
		{"prod/cluster.yaml", "demo", "other", "for the cluster demo, and the file is that of other"},
		{"prod/chart/Chart.yaml", "1.0.0", "1.0.1", "in ./chart\n"},
		{"prod/overlay/kustomization.yaml", ": a", ": b", "in ./overlay\n"},
	} {
		edited := load(spec.Load, func(name, text string) string {
			if name == c[0] {
				return strings.Replace(text, c[1], c[2], 1)
			}
			return text
		})
		must.Fail(t, CheckFile(t.Context(), saved, edited), c[3])
	}

	saved.Plan = nil
	must.Fail(t, CheckFile(t.Context(), saved, windows), "incomplete")
	saved.PluginVersion = "v0.0.1"
	must.Fail(t, CheckFile(t.Context(), saved, windows), "version v0.0.1 of the plugin")
}

func TestAnotherClusterMayUploadThePlansImage(t *testing.T) {
	uploading := samplePlan()
	uploading.Changes = append(uploading.Changes, change(api.ResourceImage, api.OperationCreate, "talos", "", false))
	if _, err := Unlisted(savedOf(uploading), &infra.Observed{}, samplePlan(), false); err != nil {
		t.Error(err)
	}
	_, err := Unlisted(savedOf(samplePlan()), &infra.Observed{}, uploading, false)
	must.Fail(t, err, "new: update image talos")
}
