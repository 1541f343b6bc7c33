//go:build linux

package readers

import (
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// Two clusters that extend one base file are planned by a reader, and applied from fresh clones that hold only the
// cloud login and an age key. The commands are those of the example's pipelines.
func TestAFleetFromGit(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	e, key := new(testenv.New(t, lab.Options{})), newKey(t)
	e.Simulator.KeepReadersFromWriting()
	reader, member := newLogin(e, "reader"), newLogin(e)
	repository := newForge(e, map[string]string{
		"OS_AUTH_URL": reader.authURL, "READER_ID": reader.id, "READER_SECRET": reader.secret,
		"MEMBER_ID": member.id, "MEMBER_SECRET": member.secret, "SOPS_AGE_KEY": key.String(),
	})
	repository.commit("clusters/base.yaml", "age1replace-me", key.Recipient().String())
	both := []string{"staging", "prod"}
	administrator := func(f *forge) *testenv.Env {
		clone := member.on(f.clone())
		clone.Environ["SOPS_AGE_KEY"] = key.String()
		return clone
	}
	file := func(cluster string) string { return "--filename=clusters/" + cluster + "/cluster.yaml" }

	e.Step("GitHub builds them", func(t *testing.T) {
		f := repository.in(t)
		f.commit("clusters/base.yaml", "m1.medium", "m1.mediun")
		f.expect(1, f.github, "pull_request", "plan", "prod")
		wantWords(f.Env, f.ReadFile("comments.md"), "prod: cannot be applied", "m1.mediun")
		f.commit("clusters/base.yaml", "m1.mediun", "m1.medium")

		f.expect(0, f.github, "pull_request", "plan", both...)
		wantWords(f.Env, f.ReadFile("comments.md"), "staging", "prod", "readers", "secrets")
		f.expect(0, f.github, "push", "plan", both...)
		wantWords(f.Env, f.expect(0, f.github, "push", "apply", both...), "Cluster staging is up", "Cluster prod is up")
		wantWords(f.Env, f.expect(0, f.github, "schedule", "drift", both...), "Not compared:", "staging-general-", "prod-general-")
	})

	e.Step("GitLab applies an edit of the base", func(t *testing.T) {
		f := repository.in(t)
		f.commit("clusters/base.yaml", "addons:", "talos: {patches: [{machine: {nodeLabels: {fleet: shop}}}]}\naddons:")
		f.commit("clusters/base.yaml", "general, count: 1", "general, count: 2")
		f.expect(3, f.gitlab, "schedule", "drift", both...)
		wantWords(f.Env, f.expect(0, f.gitlab, "push", "plan", both...), "patches or settings were edited")

		// A plan is for the commit that it was made of.
		f.commit("clusters/base.yaml", "fleet: shop", "fleet: other")
		f.expect(1, f.gitlab, "push", "apply", "staging")
		f.commit("clusters/base.yaml", "fleet: other", "fleet: shop")

		f.expect(0, f.gitlab, "push", "apply", both...)
		f.expect(0, f.gitlab, "schedule", "drift", both...)
		for _, cluster := range both {
			admin := administrator(f)
			if plan := decode[api.Plan](admin, "plan", "--exit-code", file(cluster)); len(plan.Unchecked) > 0 {
				t.Errorf("a fresh clone with the key leaves %+v unchecked", plan.Unchecked)
			}
			admin.Stdout(plugin, "kubeconfig", file(cluster))
			if labelled := strings.Fields(admin.Stdout("kubectl", "get", "nodes", "-l", "fleet=shop", "-o", "name")); len(labelled) != 3 {
				t.Errorf("%s has the patch on %q, want on three nodes", cluster, labelled)
			}
		}
	})

	e.Step("a reader's config serves only its own cluster", func(t *testing.T) {
		f := repository.in(t)
		admin := administrator(f)
		f.settings["READER_KUBECONFIG"] = admin.Stdout(plugin, "kubeconfig", file("prod"), "--user", "ci", "--group", "readers")
		f.settings["READER_TALOSCONFIG"] = admin.Stdout(testenv.TalosctlPlugin, "talosconfig", file("prod"), "--roles", "os:reader")
		wantWords(f.Env, f.expect(0, f.github, "schedule", "drift", "prod"), "running", "1 of 1 members healthy")
		wantWords(f.Env, f.expect(0, f.github, "schedule", "drift", "staging"), "unknown", "has no context of this cluster")
	})
}
