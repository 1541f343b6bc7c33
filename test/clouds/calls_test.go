//go:build linux

package clouds

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
)

// tally counts calls by method, service and path, with ID for each ID.
type tally map[string]int

var anID = regexp.MustCompile(`[0-9a-f]{32}|[0-9a-f]{8}-[0-9a-f-]{27}`)

// How often these are made depends on how long the cloud takes.
var polls = []string{
	"GET nova /v2.1/servers/detail", "GET octavia /v2/lbaas/loadbalancers/ID", "GET cinder /v3/ID/volumes/detail",
	"PUT neutron /v2.0/security-groups/ID", // renews the lease
}

// count returns the calls of a command, without the polls.
func (s *site) count(command func()) tally {
	s.Simulator.ResetCalls()
	command()
	counts := tally{}
	for _, call := range s.calls() {
		if name := anID.ReplaceAllString(call.String(), "ID"); !slices.Contains(polls, name) {
			counts[name]++
		}
	}
	return counts
}

// costs expects exactly those calls, given as sorted lines of a call and its count.
func (s *site) costs(title string, command func(), lines string) {
	s.Helper()
	var got []string
	for name, count := range s.count(command) {
		got = append(got, fmt.Sprintf("%s: %d", name, count))
	}
	slices.Sort(got)
	if diff := cmp.Diff(strings.Split(strings.TrimSpace(lines), "\n"), got); diff != "" {
		s.Errorf("the calls of %s (-want +got):\n%s\nnow:\n%s", title, diff, strings.Join(got, "\n"))
	}
}

// sixNodes is the cluster of hack/bench.
func sixNodes(t *testing.T, shape string) *site {
	t.Parallel()
	s := newSite(t, lab.Options{Shape: shape, NoKubernetes: true, CloudOnly: true})
	s.set(oneWorker().with(fields{"controlPlane.count": "3", "controlPlane.disk": "10", "workers[0].count": "3", "workers[0].disk": "10"}))
	return s
}

func TestEachCommandMakesExactlyTheseCalls(t *testing.T) {
	s := sixNodes(t, "")
	s.up() // It leaves the image in Glance.
	s.down()
	s.secrets = "" // A first run makes its own, and has less to look for.
	for _, command := range []struct {
		name string
		run  func()
	}{{"provision", s.up}, {"plan", s.settled}, {"down", s.down}} {
		s.costs(command.name, command.run, string(must.Get(os.ReadFile("testdata/"+command.name+".calls"))(t)))
	}
}

func TestOtherPeoplesPortsAndServersCostNoCalls(t *testing.T) {
	s := sixNodes(t, "small-pages")
	s.up()
	pages := func() (tally, int) {
		counts := s.count(s.settled)
		return counts, len(s.calls())
	}
	network := s.send(s.user.Network, "POST networks {network: {name: theirs}}").text("id")
	s.send(s.user.Network, "POST subnets {subnet: {network_id: %s, ip_version: 4, cidr: 192.168.0.0/24}}", network)
	alone, before := pages()
	flavor, image := s.has(1, s.user.Compute, "flavors/detail", `"m1.medium"`).text("id"), s.has(1, s.user.Image, "images").text("id")
	for range 8 {
		s.send(s.user.Compute, "POST servers {server: {name: demo-theirs, flavorRef: '%s', imageRef: %s, networks: [{uuid: %s}]}}", flavor, image, network)
		s.send(s.user.Network, "POST ports {port: {network_id: %s}}", network)
	}
	if crowded, after := pages(); after != before {
		t.Errorf("plan made %d calls, and now makes %d:\n%s", before, after, cmp.Diff(alone, crowded))
	}
}

func TestTimingsFoldLargeGroups(t *testing.T) {
	s := sixNodes(t, "")
	s.set(fields{"workers[0].count": "20"})
	s.up()
	text := s.Stdout(testenv.KubectlPlugin, "down", "--yes", "--timings")
	s.says(text, "CRITICAL PATH", "With -o wide, ", "The run took ", "Cluster demo is gone.")
	// The node security group waits for all else, and the audit for it.
	for _, step := range []string{"security group demo-node", "audit"} {
		if !regexp.MustCompile(`(?m)^` + step + ` +[0-9.]+s +[0-9.]+s +\*$`).MatchString(text) {
			t.Errorf("%s is not on the critical path:\n%s", step, text)
		}
	}
	if shown := strings.Count(text, "\nserver demo-"); shown > 1 {
		t.Errorf("%d servers are shown:\n%s", shown, text)
	}
}
