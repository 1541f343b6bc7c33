//go:build linux

package reliability

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// killEverywhere runs a flow again and again, killed before and then after each write that it
// has not been killed at, until a run gets through. It returns those writes.
func (w *world) killEverywhere(f flow) (writes []string) {
	w.Helper()
	tried := map[stop]bool{}
	// TestSweep has the lease's writes.
	for _, call := range []string{"POST neutron /v2.0/security-groups", "PUT neutron /v2.0/security-groups/ID", "DELETE neutron /v2.0/security-groups/ID"} {
		tried[stop{write{call, 0}, false}], tried[stop{write{call, 0}, true}] = true, true
	}
	ofLease := maps.Clone(tried)
	for {
		g := &gate{tried: tried}
		dead, err := w.kill(g, f)
		w.Must(err)
		if !dead {
			break
		}
		w.Log("killed", g.at)
	}
	for at := range tried {
		if !ofLease[at] && !slices.Contains(writes, at.call) {
			writes = append(writes, at.call)
		}
	}
	w.Logf("%d kills at %d writes", len(tried)-len(ofLease), len(writes))
	return writes
}

// mustBeWhole demands what an undisturbed roll leaves: an empty plan, and a Node in service for each server, and no more.
func (w *world) mustBeWhole(servers int, versions string) {
	w.Helper()
	plan, err := w.Open(nil).Plan(w.Context(), w.upOptions(cluster.Installed))
	w.Must(err)
	if len(plan.Changes) > 0 || w.EtcdClusters(w.name) != 1 {
		w.Errorf("%d etcd clusters, and the plan is:\n%s", w.EtcdClusters(w.name), describe(plan.Changes))
	}
	nodes, err := w.Kube().CoreV1().Nodes().List(w.Context(), metav1.ListOptions{})
	w.Must(err)
	for _, node := range nodes.Items {
		w.find("server", node.Name)
		if info := node.Status.NodeInfo; node.Spec.Unschedulable || info.OSImage+" "+info.KubeletVersion != versions {
			w.Errorf("%s runs %s %s; cordoned: %t", node.Name, info.OSImage, info.KubeletVersion, node.Spec.Unschedulable)
		}
	}
	ports := slices.DeleteFunc(w.inventory().Only("port"), func(port simulator.Item) bool {
		return strings.Count(port.Name, "-") != 2 || !strings.HasPrefix(port.Name, "demo-")
	})
	if now := w.census(); len(nodes.Items) != servers || now["server"] != servers || now["volume"] != servers || len(ports) != servers {
		w.Errorf("want %d nodes, and there are %d Nodes and:\n%s", servers, len(nodes.Items), w.inventory().Without("security_group_rule"))
	}
}

// The kills pile up on one cluster, as each flow needs Kubernetes.
func TestSweepOfRolls(t *testing.T) {
	tier.E2E(t)
	heavy := tier.AlsoHeavy(t)
	l := labtest.Start(t, lab.Options{})
	t.Parallel()
	now := struct {
		talos, kubernetes, flavor, worker string
		planes, workers                   int
	}{"v1.12.6", "1.34.1", "m1.medium", "flavor: m1.small", 1, 1}
	file := func() string {
		return fmt.Sprintf("talos: {version: %s}\nkubernetes: {version: %s}\ncontrolPlane: {count: %d, flavor: %s, disk: 10}\nworkers: [{name: general, count: %d, disk: 10, %s}]\n",
			now.talos, now.kubernetes, now.planes, now.flavor, now.workers, now.worker)
	}
	w, install := inLab(t, l, "demo", file()), upTo(cluster.Installed)
	w.run(install)

	const create, remove = "POST nova /v2.1/servers", "DELETE nova /v2.1/servers/ID"
	for i, roll := range []struct {
		name string
		edit func()
		// among are writes that the kills must have come to.
		among []string
	}{
		{"a control plane is replaced", func() { now.flavor = "m1.large" }, []string{create, "PUT octavia", "talos Reset", remove}},
		{"the cluster grows", func() { now.planes, now.workers = 3, 2 }, []string{create, "PUT octavia"}},
		{"workers are replaced", func() { now.worker = "flavor: m1.medium" }, []string{create, remove}},
		{"workers reboot", func() { now.worker += ", patches: [{machine: {env: {A: b}}}]" }, []string{"talos ApplyConfiguration", "talos Reboot"}},
		{"Talos is upgraded", func() { now.talos = "v1.13.9" }, []string{"talos Upgrade on demo-cp", "talos Upgrade on demo-general"}},
		{"the cluster shrinks", func() { now.planes, now.workers = 1, 1 }, []string{"talos Reset", remove}},
		{"Kubernetes is upgraded", func() { now.kubernetes = "1.35.2" }, []string{
			"talos ImagePull", "talos ApplyConfiguration", "PUT neutron /v2.0/security-groups/ID/tags",
		}},
	} {
		if i > 0 && !heavy {
			t.Log("make test-heavy adds the other rolls")
			break
		}
		t.Log(roll.name)
		roll.edit()
		w.edit(file())
		writes := w.killEverywhere(install)
		for _, call := range roll.among {
			if !slices.ContainsFunc(writes, func(write string) bool { return strings.HasPrefix(write, call) }) {
				t.Errorf("no kill came at %s, only at %q", call, writes)
			}
		}
		w.settle()
		w.mustBeWhole(now.planes+now.workers, "Talos ("+now.talos+") v"+now.kubernetes)
		if t.Failed() {
			return
		}
	}
	thenDown(w, nil)
}
