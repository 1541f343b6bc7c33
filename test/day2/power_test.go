//go:build linux

package day2

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// listed returns the project's one cluster, as a user without its file sees it.
func (s *site) listed() api.Listed {
	s.Helper()
	stranger := s.Elsewhere()
	var clusters []api.Listed
	s.Must(json.Unmarshal([]byte(stranger.Stdout(testenv.KubectlPlugin, "list", "-o", "json")), &clusters))
	i := slices.IndexFunc(clusters, func(c api.Listed) bool { return c.Cluster == "day2" })
	if i < 0 {
		s.Fatalf("the project has %+v", clusters)
	}
	return clusters[i]
}

// stopAndStart needs a control plane on a local disk, and one worker on a volume of 10 GiB.
func (s *site) stopAndStart() {
	before := s.inventory()
	s.refuses(2, "stop", "shelve 2 servers", "Pass --yes")
	s.run("stop --yes", "is stopped", `snapshots/before-stop-\S+\.snapshot`, `1 volume, 10 GiB`, `1 image`, `1 load balancer`, `1 floating IP`, `1 router`, `no:\d servers? `)

	s.run("status", `State: +stopped`, `Next: .* start`, `day2-web-\w+ +SHELVED_OFFLOADED`)
	s.run("list", `day2 +\w{12} +stopped +1 +1 +v1\.`)
	s.exits(1, "doctor", `it is stopped \[ClusterStopped\]`, "no:ServerDown")
	for _, line := range []string{"plan", up, "node replace --yes " + s.pool("web")[0], "verify -f cluster.yaml"} {
		s.refuses(1, line, "the cluster day2 is stopped", "start")
	}
	s.refuses(1, "plan -o json", `"code":"ClusterStopped"`)
	s.refuses(0, "stop", "is stopped", "1 volume", "no:snapshot")

	s.run("start", "2 Ready")
	if now := s.inventory(); !slices.Equal(now, before) {
		s.Errorf("the project held %q, and now holds %q", before, now)
	}
	if listed := s.listed(); listed.State != api.StateRunning {
		s.Errorf("it is listed as %+v", listed)
	}
	s.settled()
	s.refuses(0, "start")
	s.run("verify-nodes")

	s.run("stop --yes")
	s.down()
}

func oneOfEach() fields {
	return fields{"controlPlane": onePlane, "workers": web("count: 1, flavor: m1.small, disk: 10")["workers"]}
}

func TestBoundedRollsAndThenStopAndStart(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	s := newSite(t, lab.Options{}, oneOfEach())
	s.edit(fields{"talos": "{patches: [{machine: {sysctls: {vm.swappiness: '7'}}}]}"})
	s.refuses(2, up+" --pool wbe", `no pool "wbe"`, "Choose from: cp, web")
	s.run(up+" --pool web", `live +day2-cp-`)
	s.happened("ApplyConfiguration:web", "ApplyConfiguration")
	s.exits(3, "plan --exit-code", `day2-cp-\w+ +live`, `no:day2-web-\w+ +live`)
	s.run(up + " --limit 1")
	s.happened("ApplyConfiguration:web ApplyConfiguration:cp", "ApplyConfiguration")
	s.stopAndStart()
}

func TestRealOpenStackStopAndStart(t *testing.T) {
	tier.Heavy(t)
	t.Setenv("OPENSTACK_LAB_DIR", filepath.Dir(tier.OpenStack(t)))
	newSite(t, lab.Options{Cloud: lab.OpenStack}, oneOfEach()).stopAndStart()
}

func TestStopAndStartWhenThingsGoWrong(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	s := newSite(t, lab.Options{}, fields{"controlPlane": "{count: 3, flavor: m1.medium}", "workers": oneOfEach()["workers"]})

	s.step("a cluster that does not answer is stopped only by force", func(s *site) {
		for _, name := range s.pool("cp") {
			s.Must(s.Simulator.SetServerStatus(name, "SHUTOFF", ""))
		}
		s.exits(1, "stop --yes", "no snapshot of etcd was taken", "--force", "Nothing was changed")
		s.run("stop --yes --force", "no snapshot of etcd was taken", "is stopped")
	})
	s.step("without room for the control planes it stays stopped", func(s *site) {
		s.Simulator.FillHosts(func(string, string) bool { return true })
		s.exits(1, "start", "day2-cp-.*no host in its zone has room")
		s.run("status", `State: +stopped`)
	})
	s.step("without room for a worker it runs, and the worker can be replaced", func(s *site) {
		s.Simulator.FillHosts(func(flavor, _ string) bool { return flavor == "m1.small" })
		s.exits(1, "start", "day2-web-.*no host in its zone has room", "3 Ready")
		if listed := s.listed(); listed.State != api.StateDegraded || !strings.Contains(listed.Reason, "SHELVED") {
			s.Errorf("it is listed as %+v", listed)
		}
		s.Simulator.FillHosts(nil)
		s.run("node replace --yes " + s.pool("web")[0])
		s.settled()
	})
	s.step("control planes that are lost meanwhile come back from the snapshot", func(s *site) {
		s.run("stop --yes")
		for _, name := range s.pool("cp") {
			s.send(s.cloud.Compute, "DELETE", "servers/"+s.serverID(name), "")
		}
		s.Eventually("them to be gone", func() string { return strings.Join(s.pool("cp"), " ") })
		s.exits(1, "start", "all the cluster's control planes are gone", "etcd restore")
		snapshots := must.Get(filepath.Glob(s.Path(".openstack-talos/day2/snapshots/before-stop-*")))(s.T)
		s.Stdout(testenv.TalosctlPlugin, "etcd", "restore", "--yes", snapshots[0])
		s.settled()
	})
	s.down()
}
