//go:build linux

package day2

import (
	"slices"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestOnePoolOrOneNodeFirst(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	pools := func(web, db string) fields {
		return fields{"workers": "[{name: web, " + web + "}, {name: db, " + db + "}]"}
	}
	s := emptySite(t, lab.Options{})
	s.edit(fields{"controlPlane": onePlane})
	s.edit(pools("count: 2, flavor: m1.small", "count: 1, flavor: m1.small"))
	s.refuses(1, up+" --limit 1", "does not run yet")
	s.run(up + " --secrets secrets.yaml")
	oldWeb, oldDB := s.pool("web"), s.pool("db")

	s.step("bad bounds", func(s *site) {
		s.refuses(2, up+" --pool wbe", `no pool "wbe"`, "Choose from: cp, db, web")
		s.refuses(2, up+" --pool=", "name a pool")
		s.refuses(2, up+" --limit 0", "1 or more")
	})
	const role = "node-role.kubernetes.io/db"
	s.edit(pools("count: 2, flavor: m1.medium", "count: 2, flavor: m1.small, labels: {"+role+": main, tier: data}"))
	s.edit(fields{"csi": "{enabled: false}"})
	s.step("one node of one pool", func(s *site) {
		s.refuses(0, "plan --pool cp --exit-code", "No changes within --pool cp", `replace +day2-web-\w+, day2-web`, "create in db +1 node")
		s.refuses(0, "plan --pool web --limit 1 --out plan.json", "Left for a later run", "no:csi")
		s.run("up --plan plan.json", `replace +`+oldWeb[1]+`$`, "Next: .* plan")
		if now := s.has("web", 2); slices.Contains(now, oldWeb[0]) || !slices.Contains(now, oldWeb[1]) {
			s.Errorf("the pool had %v, and has %v", oldWeb, now)
		}
		s.happened("create:web delete:web", "create", "delete")
		if labels := s.nodes()[s.has("db", 1)[0]].Labels; labels["tier"]+labels[role] != "" {
			s.Errorf("the other pool's node has the labels %v", labels)
		}
		s.exits(3, "plan --exit-code", oldWeb[1]+" +replace", oldDB[0]+" +live", `\+ server day2-db-`, "CSI")
	})
	s.step("the other pool", func(s *site) {
		s.run(up + " --pool db")
		s.has("db", 2)
		s.happened("create:db", "create", "delete")
		s.exits(3, "plan --exit-code", oldWeb[1]+" +replace", "no: live ", `no:\+ server day2-db-`, "CSI")
	})
	s.edit(fields{"workers": "[{name: web, count: 2, flavor: m1.medium}]"})
	s.step("half of a pool that is gone from the file", func(s *site) {
		s.run(up + " --pool db --limit 1")
		s.happened("delete:db", "create", "delete")
		s.exits(3, "plan --exit-code", s.has("db", 1)[0]+" +remove")
	})
}

func TestAnUpgradeInSmallSteps(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	s := newSite(t, lab.Options{}, fields{
		"talos": "{version: v1.12.6}", "kubernetes": "{version: 1.34.1}", "controlPlane": "{count: 3, flavor: m1.medium}", "workers": web(small)["workers"],
	})
	recorded := func(s *site, talos, kubernetes string) {
		s.Helper()
		if listed := s.listed(); listed.TalosVersion != talos || listed.KubernetesVersion != kubernetes {
			s.Errorf("Talos %s and Kubernetes %s are on record, want %s and %s", listed.TalosVersion, listed.KubernetesVersion, talos, kubernetes)
		}
	}
	moved := func(s *site, want ...string) {
		s.Helper()
		// A config names the components that its node has already too.
		if got := s.journal.moved("1.35.2"); !slices.Equal(got, want) {
			s.Errorf("these moved: %v, want %v", got, want)
		}
	}
	s.edit(fields{"talos": "{version: v1.13.9}", "kubernetes": "{version: 1.35.2}"})

	s.step("Talos", func(s *site) {
		s.refuses(1, up+" --pool web", "before any worker", "up --pool cp")
		s.run(up + " --limit 2")
		s.run(up + " --limit 2")
		s.happened("Upgrade:cp Upgrade:cp Upgrade:cp Upgrade:web", "Upgrade")
		moved(s)
		recorded(s, "v1.12.6", "1.34.1")
		s.refuses(1, up+" --pool cp", "once every node runs Talos v1.13.9", "up --pool web")
		s.run(up + " --pool web")
		moved(s)
		recorded(s, "v1.13.9", "1.34.1")
	})
	s.step("one API server", func(s *site) {
		s.run(up + " --limit 1")
		moved(s, "kube-apiserver:cp")
		s.refuses(1, up+" --pool web", "the control planes get Kubernetes 1.35.2 before any worker")
	})
	s.step("the control planes", func(s *site) {
		s.run(up + " --pool cp")
		recorded(s, "v1.13.9", "1.34.1")
		s.exits(3, "plan --exit-code", "kubelet .* on 2 of the nodes", "no:kube-apiserver")
	})
	s.step("the workers", func(s *site) {
		s.run(up + " --limit 1")
		moved(s, "kubelet:web")
		recorded(s, "v1.13.9", "1.34.1")
		s.run(up + " --limit 1")
		recorded(s, "v1.13.9", "1.35.2")
		s.exits(3, "plan --exit-code", "cloud controller manager", "no:kubelet")
		s.converge(nil)
	})
}
