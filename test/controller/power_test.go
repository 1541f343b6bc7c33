//go:build linux

package controller

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestScaledNodesUnderBoundedRollsAndStop(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	pools := func(labels string) string {
		return "workers:\n- {name: db, count: 1, flavor: m1.small, taints: ['db:NoSchedule'], labels: " + labels + "}\n" +
			"- {name: web, count: 0, flavor: m1.small, autoscale: {max: 4}, labels: " + labels + "}"
	}
	r := newRig(t, quickRepair+"backup: {schedule: '"+farSchedule()+"', to: 'swift://backups/auto'}\n"+pools("{edition: a}"))
	r.deploy("web", 1, "800m")
	r.awaitPods("web", 1)
	scaled := r.awaitPool("web", 1)[0]

	r.step("only the pool that is named gets a new template", func(r *rig) {
		r.edit(pools("{edition: b}"))
		before := r.controllerSecrets()["template-web"].ResourceVersion
		for _, bounds := range []string{"--limit 5", "--pool db", "--pool web --limit 1"} {
			r.run("up --yes --no-verify " + bounds)
		}
		if r.controllerSecrets()["template-web"].ResourceVersion != before || r.awaitPool("db", 1)[0].Labels["edition"] != "b" {
			r.Error("the wrong pool has changed")
		}
		if printed := r.exits(2, "up --pool web"); !strings.Contains(printed, "replaces its 1 scaled node") {
			r.Errorf("the question is:\n%s", printed)
		}
		r.run("up --yes --no-verify --pool web")
		scaled = r.awaitReplacement("web", 1, scaled)
		r.awaitPods("web", 1)
		r.run("plan --exit-code")
	})
	r.step("the controller stays paused, also when it comes back before the workers", func(r *rig) {
		// starts counts a part's starts since the pause. The pod goes on with its log after a boot.
		starts := func(part string) int {
			log := r.controllerLog()
			return strings.Count(log[max(strings.LastIndex(log, "restarting, as"), 0):], "starting "+part)
		}
		if printed := r.run("stop --yes"); !strings.Contains(printed, "swift://backups/auto/auto_") {
			r.Errorf("the snapshot is not among the backups:\n%s", printed)
		}
		r.run("status")
		for id := range r.holds("server", "cp") {
			r.Must(r.Simulator.SetServerStatus(id, "ACTIVE", ""))
		}
		r.Eventually("the controller to be back", func() string {
			if starts("backups") < 2 {
				return "it is not"
			}
			return ""
		})
		if starts("scaling")+starts("repair") > 0 {
			r.Error("it scales or heals")
		}
		r.resize("web", 2)
	})
	r.step("start lets it go on", func(r *rig) {
		r.run("start")
		r.awaitPods("web", 2)
		if nodes := r.awaitPool("web", 2); !slices.ContainsFunc(nodes, func(node corev1.Node) bool { return node.UID == scaled.UID }) {
			r.Errorf("%s did not come back", scaled.Name)
		}
		r.run("plan --exit-code")
	})
}
