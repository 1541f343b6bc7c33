//go:build linux

package compat

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// How often down makes these calls depends on how long the cloud takes.
var pollsOfDown = []string{
	"GET nova /v2.1/servers/detail", "GET octavia /v2/lbaas/loadbalancers/<id>", "GET cinder /v3/<project>/volumes/detail",
	"PUT neutron /v2.0/security-groups/<id>", // renews the lease
}

// checkCalls runs a command, and fails if it makes an OpenStack call more often than testdata/calls/NAME.txt allows.
func (r *rig) checkCalls(t *testing.T, name string, code int, args ...string) {
	t.Helper()
	n := &normalizer{names: strings.NewReplacer(r.Simulator.ProjectID(), "<project>")}
	earlier := len(r.Simulator.Calls())
	r.run(t, code, kubectlPlugin, args...)
	counts := map[string]int{}
	for _, call := range r.Simulator.Calls()[earlier:] {
		pattern := n.text(call.String())
		poll := args[0] == "down" && slices.Contains(pollsOfDown, pattern)
		// The lab, the CCM and the CSI driver call the cloud too.
		if strings.HasPrefix(call.UserAgent, "openstack-talos/") && !poll {
			counts[pattern]++
		}
	}
	if len(counts) == 0 {
		t.Fatalf("no call of %s was seen", args[0])
	}

	path := filepath.Join("testdata", "calls", name+".txt")
	if *update {
		var lines []string
		for _, pattern := range slices.Sorted(maps.Keys(counts)) {
			lines = append(lines, fmt.Sprintf("%s: %d", pattern, counts[pattern]))
		}
		writeLines(t, path, lines)
	}
	allowed := map[string]int{}
	for _, line := range readLines(t, path) {
		pattern, number, _ := strings.Cut(line, ": ")
		count, err := strconv.Atoi(number)
		must.Succeed(t, err)
		allowed[pattern] = count
	}
	for pattern, count := range counts {
		if count > allowed[pattern] {
			t.Errorf("%s calls %s %d times, and %s allows %d", args[0], pattern, count, path, allowed[pattern])
		}
	}
}

// TestCallsWithoutKubernetes counts for a cluster that has its servers, and no etcd yet.
func TestCallsWithoutKubernetes(t *testing.T) {
	t.Parallel()
	r := newRig(t, lab.Options{NoKubernetes: true})
	r.setFile(t, pinned+"controlPlane: {count: 3, flavor: m1.medium}\nworkers: [{name: web, count: 2, flavor: m1.small, disk: 20}]\n")
	r.output(t, talosctlPlugin, "provision", "--wait=cloud", "--secrets", "secrets.yaml")
	must.Succeed(t, r.Sync(t.Context()))
	r.checkCalls(t, "servers-plan", 0, "plan")
	r.checkCalls(t, "servers-status", 0, "status")
	r.checkCalls(t, "servers-doctor", 1, "doctor")
	r.checkCalls(t, "servers-down", 0, "down", "--yes")
}
