//go:build linux

package readers

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const (
	stateFolder = ".openstack-talos/demo/"
	runningFile = `talos:
  version: v1.13.9
  patches: [{machine: {env: {TOKEN: !env PATCH_TOKEN}}}]
kubernetes: {version: 1.35.2}
endpoint: {allow: [127.0.0.0/8]}
controlPlane: {count: 1, flavor: m1.medium}
workers:
  - {name: w, count: 1, flavor: m1.medium, labels: {tier: a}}
addons:
  - {name: readers, namespace: kube-system, kustomize: readers}
`
)

var keyless = []api.Part{api.PartState, api.PartMachineConfigs, api.PartReleases}

// pair is a cluster's administrator, and someone with a checkout and the role reader.
type pair struct {
	admin, reader *testenv.Env
	file          string
}

// edit gives both the first file with those replacements.
func (p pair) edit(replacements ...string) {
	for _, e := range []*testenv.Env{p.admin, p.reader} {
		e.WriteCluster("demo", strings.NewReplacer(replacements...).Replace(p.file))
	}
}

func TestAReaderOfARunningCluster(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	admin, key := new(testenv.New(t, lab.Options{})), newKey(t)
	admin.Simulator.KeepReadersFromWriting()
	admin.Environ["OS_CLOUD"], admin.Environ["SOPS_AGE_KEY"] = "lab-password", key.String()
	whole := pair{admin, newLogin(admin, "reader").on(blank(admin)), runningFile + "state: {ageRecipients: [" + key.Recipient().String() + "]}\n"}
	admin.Environ["PATCH_TOKEN"] = "only-for-the-administrator"
	for _, e := range []*testenv.Env{whole.admin, whole.reader} {
		e.Must(os.CopyFS(e.Path("readers"), os.DirFS(fleet+"/clusters/readers")))
	}
	whole.edit()
	admin.Stdout(plugin, "up", "--no-verify", "--secrets", admin.WriteSecrets(testsecrets.New()))

	for _, step := range []struct {
		name string
		run  func(pair)
	}{
		{"only the login", pair.onlyTheLogin}, {"edits", pair.edits}, {"refused edits", pair.refusedEdits},
		{"sealed state", pair.sealedState}, {"reader configs", pair.readerConfigs}, {"drift", pair.drift},
	} {
		admin.Step(step.name, func(t *testing.T) {
			p := pair{whole.admin.In(t), whole.reader.In(t), whole.file}
			p.edit()
			step.run(p)
		})
	}
}

func (p pair) onlyTheLogin() {
	r := p.reader
	plan := decode[api.Plan](r, "plan", "--exit-code")
	if len(plan.Changes)+len(plan.Faults) > 0 || plan.ID == "" {
		r.Errorf("got %+v", plan)
	}
	wantUnchecked(r, plan.Unchecked, append(keyless, api.PartLoadBalancer, api.PartKubernetes, api.PartTalos)...)
	text := r.Stdout(plugin, "plan")
	if wantWords(r, text, "Not compared:", "machine configs", "load-balancer_observer"); strings.Contains(text, "No changes") {
		r.Errorf("the plan vouches for what it has not seen:\n%s", text)
	}
	if status := decode[api.Status](r, "status"); status.State != api.StateUnknown || len(status.Nodes) != 2 || status.Etcd != nil || len(status.Unchecked) == 0 {
		r.Errorf("got %+v", status)
	}
	if r.Exists(".openstack-talos") || r.Exists("kubeconfig") {
		r.Error("a reader's commands wrote files")
	}
	r.Environ["PATCH_TOKEN"] = "guessed"
	r.Exits(1, plugin, "up", "--yes")
	delete(r.Environ, "PATCH_TOKEN")
	r.Simulator.LetMembersBalance()
}

// edits holds the reader's plan against the administrator's.
func (p pair) edits() {
	for name, c := range map[string]struct {
		edit []string
		want string
	}{
		"cloud":            {[]string{"w, count: 1", "w, count: 2", "127.0.0.0/8", "127.0.0.0/9"}, "create server"},
		"flavor":           {[]string{"m1.medium, labels", "m1.large, labels"}, "replace node"},
		"versions":         {[]string{"v1.13.9", "v1.13.14", "1.35.2", "1.36.3"}, "upgrade node"},
		"patch and add-on": {[]string{"TOKEN: !env", "OTHER: !env", "name: readers", "name: viewers"}, "delete addon readers"},
	} {
		p.edit(c.edit...)
		got, want := changesOf(decode[api.Plan](p.reader, "plan").Changes), changesOf(decode[api.Plan](p.admin, "plan").Changes)
		if !slices.Equal(got, want) || !slices.ContainsFunc(got, func(change string) bool { return strings.HasPrefix(change, c.want) }) {
			p.reader.Errorf("%s: the reader plans %q and the administrator %q; want both with %q", name, got, want, c.want)
		}
	}
	p.edit("TOKEN: !env", "OTHER: !env")
	got, want := changesOf(decode[api.Plan](p.reader, "plan", "--pool", "w").Changes), changesOf(decode[api.Plan](p.admin, "plan", "--pool", "w").Changes)
	if !slices.Equal(got, want) || len(got) != 1 {
		p.reader.Errorf("for one pool, the reader plans %q and the administrator %q", got, want)
	}
	p.edit()
	rules := p.reader.ReadFile("readers/rbac.yaml")
	p.reader.WriteFile("readers/rbac.yaml", strings.Replace(rules, "pods, ", "", 1))
	stdout, _ := p.reader.Exits(3, plugin, "plan", "--exit-code")
	wantWords(p.reader, stdout, "add-on readers", "was edited")
	p.reader.WriteFile("readers/rbac.yaml", strings.ReplaceAll(rules, "\n", "\r\n"))
	p.reader.Exits(0, plugin, "plan", "--exit-code")

	p.edit("ageRecipients: [", "ageRecipients: ["+newKey(p.reader.T).Recipient().String()+", ")
	wantWords(p.reader, p.reader.Stdout(plugin, "plan"), "state.ageRecipients", "edits of the file cannot be seen")
}

func (p pair) refusedEdits() {
	for _, c := range [][3]string{
		{"1.35.2", "1.34.1", "downgrade"}, {"{version: 1.35.2}", "{version: 1.35.2, podCIDR: 10.200.0.0/16}", "another pod range"},
		{"env: {", "envy: {", "envy"}, {"m1.medium, labels", "m1.larg, labels", "Did you mean"},
	} {
		p.edit(c[0], c[1])
		code, _, stderr := p.reader.Try(plugin, "plan")
		if wantWords(p.reader, stderr, c[2]); code == 0 {
			p.reader.Errorf("%s is accepted", c[1])
		}
	}
}

func (p pair) sealedState() {
	for _, name := range []string{"state.json", "secrets.yaml.age"} {
		p.reader.WriteFile(stateFolder+name, p.admin.ReadFile(stateFolder+name))
	}
	wantWords(p.reader, p.reader.Stdout(plugin, "plan", "--exit-code"), "is encrypted")

	// An administrator's nightly job that has lost its key must not pass.
	job := new(p.admin.Elsewhere())
	job.WorkDir = p.admin.WorkDir
	delete(job.Environ, "SOPS_AGE_KEY")
	_, stderr := job.Exits(1, plugin, "plan", "--exit-code")
	wantWords(job, stderr, "only in part", "--allow-unchecked")
	job.Exits(0, plugin, "plan", "--exit-code", "--allow-unchecked")

	// With the key, a missing value is an error as ever.
	job.Environ["SOPS_AGE_KEY"], job.Environ["PATCH_TOKEN"] = p.admin.Environ["SOPS_AGE_KEY"], ""
	_, stderr = job.Exits(2, plugin, "plan")
	wantWords(job, stderr, "PATCH_TOKEN is not set")
}

func (p pair) readerConfigs() {
	r := p.reader
	r.WriteFile("kubeconfig", p.admin.Stdout(plugin, "kubeconfig", "--user", "stranger"))
	plan := decode[api.Plan](r, "plan", "--exit-code")
	wantUnchecked(r, plan.Unchecked, append(keyless, api.PartKubernetes, api.PartTalos)...)

	r.WriteFile("kubeconfig", p.admin.Stdout(plugin, "kubeconfig", "--user", "ci", "--group", "readers"))
	given := r.WriteFile("given", p.admin.Stdout(testenv.TalosctlPlugin, "talosconfig", "--roles", "os:reader"))
	wantUnchecked(r, decode[api.Plan](r, "plan", "--exit-code", "--talosconfig", given).Unchecked, keyless...)
	r.Must(os.Rename(given, r.Path("talosconfig")))
	status := decode[api.Status](r, "status")
	wantUnchecked(r, status.Unchecked, keyless...)
	if status.State != api.StateRunning || status.Etcd == nil || !status.Etcd.Quorum || status.Drift.Problem != "" || status.CCM == nil {
		r.Errorf("got %+v", status)
	}
}

func (p pair) drift() {
	r := p.reader
	r.Stdout(plugin, "plan", "--out", "earlier.json")
	p.edit("tier: a", "tier: b")
	r.Exits(3, plugin, "plan", "--exit-code", "--out", "plan.json")
	// The reader has foreseen all, though it lacks the patch's secret.
	p.admin.Stdout(plugin, "up", "--no-verify", "--plan", r.Path("plan.json"))
	r.Exits(0, plugin, "plan", "--exit-code")

	// The pipeline of an earlier commit, run late, must not take the edit back.
	p.edit()
	_, stderr := p.admin.Exits(1, plugin, "up", "--no-verify", "--plan", r.Path("earlier.json"), "--allow-unchecked")
	wantWords(r, stderr, "another run of `up`")
	p.edit("tier: a", "tier: b")

	nodes := decode[api.Status](r, "status").Nodes
	worker := nodes[slices.IndexFunc(nodes, func(node api.Node) bool { return node.Pool == "w" })]
	r.Must(r.Simulator.SetServerStatus(worker.ServerID, "SHUTOFF", ""))
	r.Must(os.Remove(r.Path("kubeconfig")))
	r.Must(os.Remove(r.Path("talosconfig")))
	stdout, _ := r.Exits(3, plugin, "plan", "--exit-code")
	wantWords(r, stdout, worker.Name+": its server is SHUTOFF")
	if status := decode[api.Status](r, "status"); status.State != api.StateDegraded {
		r.Errorf("got %+v", status)
	}
}

func TestAReaderOfANewCluster(t *testing.T) {
	t.Parallel()
	admin := new(testenv.New(t, lab.Options{NoKubernetes: true}))
	admin.Environ["OS_CLOUD"] = "lab-password"
	key := newKey(t)
	reader := newLogin(admin, "reader").on(blank(admin))
	admin.Environ["SOPS_AGE_KEY"] = key.String()
	// Talos refuses the reader's stand-in for this value.
	admin.Environ["RESOLVER"] = "192.0.2.53"
	p := pair{admin, reader, `controlPlane: {count: 1, flavor: m1.medium, labels: {tier: a}}
talos: {patches: [{apiVersion: v1alpha1, kind: ResolverConfig, nameservers: [{address: !env RESOLVER}]}]}
state: {url: swift://clusters, ageRecipients: [` + key.Recipient().String() + "]}\n"}
	p.edit()
	admin.Simulator.ResetCalls()
	plan := decode[api.Plan](reader, "plan")
	wantUnchecked(reader, plan.Unchecked, api.PartState, api.PartLoadBalancer)
	wantWords(reader, strings.Join(plan.Warnings, "\n"), "talos.patches[0], which Talos refuses here")
	if writes := admin.Simulator.Writes(); len(writes) > 0 {
		t.Errorf("a reader wrote %v", writes)
	}
	if got, want := changesOf(plan.Changes), changesOf(decode[api.Plan](admin, "plan").Changes); !slices.Equal(got, want) {
		t.Errorf("the reader plans %q, and the administrator %q", got, want)
	}
	if status := decode[api.Status](reader, "status"); status.State != api.StateAbsent {
		t.Errorf("got %+v", status)
	}

	// A pipeline whose first run was cut short plans again.
	admin.Stdout(testenv.TalosctlPlugin, "provision", "--wait=cloud", "--no-merge", "--secrets", admin.WriteSecrets(testsecrets.New()))
	if got, want := changesOf(decode[api.Plan](reader, "plan").Changes), changesOf(decode[api.Plan](admin, "plan").Changes); !slices.Equal(got, want) {
		t.Errorf("of the rest, the reader plans %q, and the administrator %q", got, want)
	}
	if status := decode[api.Status](reader, "status"); status.State != api.StateIncomplete || len(status.Nodes) != 1 {
		t.Errorf("got %+v", status)
	}
}
