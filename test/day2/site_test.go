//go:build linux

package day2

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
)

const up = "up --yes --no-verify"

func TestMain(m *testing.M) { testenv.Main(m) }

// fields maps the top-level keys of cluster.yaml to their YAML. An empty text leaves one out.
type fields map[string]string

// site is a user with a lab and a cluster named day2.
type site struct {
	testenv.Env
	cloud   *cloudview.Client
	file    fields
	journal *journal
	before  []string
}

// newSite builds the cluster.
func newSite(t *testing.T, opts lab.Options, file fields) *site {
	s := emptySite(t, opts)
	s.edit(file)
	s.run(up + " --secrets secrets.yaml")
	s.settled()
	s.journal.take()
	return s
}

func emptySite(t *testing.T, opts lab.Options) *site {
	s := &site{Env: testenv.New(t, opts), file: fields{}}
	s.cloud = s.Cloud("lab")
	s.journal, s.before = newJournal(s.Lab), s.inventory()
	s.WriteSecrets(testsecrets.New())
	t.Cleanup(func() {
		if t.Failed() && s.Simulator == nil {
			s.run("down --yes")
		}
	})
	return s
}

// step is a Step that starts with an empty journal.
func (s *site) step(name string, test func(*site)) {
	s.Step(name, func(t *testing.T) {
		sub := *s
		sub.T = t
		s.journal.take()
		test(&sub)
	})
}

func (s *site) edit(more fields) {
	maps.Copy(s.file, more)
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(s.file)) {
		if s.file[key] != "" {
			fmt.Fprintf(&text, "%s: %s\n", key, s.file[key])
		}
	}
	s.WriteCluster("day2", text.String())
}

// trying holds an edit only while check runs.
func (s *site) trying(edit fields, check func()) {
	undo := fields{}
	for key := range edit {
		undo[key] = s.file[key]
	}
	defer s.edit(undo)
	s.edit(edit)
	check()
}

// command picks the plugin that has the command.
func (s *site) command(line string) *exec.Cmd {
	args, plugin := strings.Fields(line), testenv.KubectlPlugin
	if slices.Contains([]string{"node", "provision", "machineconfig", "image"}, args[0]) {
		plugin = testenv.TalosctlPlugin
	}
	return s.Command(s.RunContext(), plugin, args...)
}

// exits demands an exit code, and returns all that was printed. It must match each
// pattern, or not match it if it starts with "no:".
func (s *site) exits(code int, line string, patterns ...string) string {
	s.Helper()
	cmd := s.command(line)
	out, err := cmd.CombinedOutput()
	if args := strings.Fields(line); args[0] != "machineconfig" {
		s.Logf("$ %s\n%s", line, out)
	}
	if cmd.ProcessState.ExitCode() != code {
		s.Fatalf("%s: want exit code %d, got: %v", line, code, err)
	}
	s.says(string(out), patterns...)
	return string(out)
}

func (s *site) run(line string, patterns ...string) string {
	s.Helper()
	return s.exits(0, line, patterns...)
}

func (s *site) says(text string, patterns ...string) {
	s.Helper()
	for _, pattern := range patterns {
		if absent, negated := strings.CutPrefix(pattern, "no:"); regexp.MustCompile("(?m)"+absent).MatchString(text) == negated {
			s.Errorf("want %q in:\n%.3000s", pattern, text)
		}
	}
}

// refuses demands a run that ends before its first write.
func (s *site) refuses(code int, line string, patterns ...string) {
	s.Helper()
	s.journal.take()
	s.exits(code, line, patterns...)
	if writes := s.journal.take(); len(writes) > 0 {
		s.Errorf("a refused run wrote: %v", writes)
	}
}

// interruptAt presses Ctrl-C once the run's progress holds the text.
func (s *site) interruptAt(text, line string) {
	s.Helper()
	cmd := s.command(line + " -o json")
	events := bufio.NewScanner(must.Get(cmd.StderrPipe())(s.T))
	s.Must(cmd.Start())
	var heard bytes.Buffer
	for pressed := false; events.Scan(); {
		fmt.Fprintln(&heard, events.Text())
		if !pressed && strings.Contains(events.Text(), text) {
			pressed = cmd.Process.Signal(os.Interrupt) == nil
		}
	}
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 130 {
		s.Fatalf("%s never said %q, and ended with %v:\n%s", line, text, err, &heard)
	}
}

func (s *site) planIsEmpty() {
	s.Helper()
	var out []byte
	var err error
	// The pods of a node that has just booted may still be starting.
	s.Eventually("the cluster's own pods", func() string {
		out, err = s.command("plan --exit-code").CombinedOutput()
		if bytes.Contains(out, []byte("kubectl get pods")) && !bytes.Contains(out, []byte("Apply with")) {
			return string(out)
		}
		return ""
	})
	s.says(string(out), `^No changes\.$`, "no:cannot be read")
	if err != nil {
		s.Fatalf("plan --exit-code: %v\n%s", err, out)
	}
}

// settled demands an empty plan, a Node for each server and no other, and no cordon.
func (s *site) settled() {
	s.Helper()
	s.settledAs(s.pool(""))
}

func (s *site) settledAs(servers []string) {
	s.Helper()
	s.planIsEmpty()
	nodes := s.nodes()
	if names := slices.Sorted(maps.Keys(nodes)); !slices.Equal(names, servers) {
		s.Errorf("the Nodes are %v, and the servers %v", names, servers)
	}
	for name, node := range nodes {
		if node.Spec.Unschedulable {
			s.Errorf("%s is cordoned", name)
		}
	}
}

// converge applies an edit.
func (s *site) converge(edit fields) {
	s.Helper()
	s.edit(edit)
	s.run(up)
	s.settled()
}

func (s *site) down() {
	s.Helper()
	s.run("down --yes")
	if now := s.inventory(); !slices.Equal(now, s.before) {
		s.Errorf("the project held %q, and now holds %q", s.before, now)
	}
}

func (s *site) inventory() []string { return must.Get(s.cloud.Inventory(context.Background()))(s.T) }

// holds maps the IDs of the resources of one kind that came with the cluster to their names.
func (s *site) holds(kind string) map[string]string {
	found := map[string]string{}
	for _, line := range s.inventory() {
		if words := append(strings.SplitN(line, " ", 3), ""); words[0] == kind && !slices.Contains(s.before, line) {
			found[words[1]] = words[2]
		}
	}
	return found
}

// named lists the resources of a kind that are named after a node of the pool, or of any for "".
func (s *site) named(kind, pool string) []string {
	node := regexp.MustCompile(`^day2-` + pool + `\w*-\w{5}(@|$)`)
	return slices.DeleteFunc(slices.Sorted(maps.Values(s.holds(kind))), func(name string) bool { return !node.MatchString(name) })
}

func (s *site) pool(name string) []string { return s.named("server", name) }

// has demands that many servers in a pool, each with its port and no more.
func (s *site) has(pool string, count int) []string {
	s.Helper()
	servers := s.pool(pool)
	if ports := s.named("port", pool); len(servers) != count || len(ports) != count {
		s.Fatalf("want %d nodes in the pool %s, and there are the servers %v and the ports %v", count, pool, servers, ports)
	}
	return servers
}

// replaced demands that a pool has as many servers as before, and none of the same.
func (s *site) replaced(pool string, old []string) {
	s.Helper()
	for _, name := range s.has(pool, len(old)) {
		if slices.Contains(old, name) {
			s.Errorf("%s is still there", name)
		}
	}
}

func (s *site) serverID(name string) string {
	s.Helper()
	for id, found := range s.holds("server") {
		if found == name {
			return id
		}
	}
	s.Fatalf("there is no server %s", name)
	return ""
}

// balancesTo demands that many members behind each of the endpoint's two ports.
func (s *site) balancesTo(count int) {
	s.Helper()
	type pool struct {
		Name    string
		Members []json.RawMessage
	}
	pools := must.Get(cloudview.List[pool](s.Context(), s.cloud.LoadBalancer, "lbaas/pools", "pools"))(s.T)
	pools = slices.DeleteFunc(pools, func(p pool) bool { return !strings.HasPrefix(p.Name, "day2-") || len(p.Members) != count })
	if len(pools) != 2 {
		s.Errorf("%d of the endpoint's two pools have %d members", len(pools), count)
	}
}
