//go:build linux

package safety

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/openstack-talos/openstack-talos/hack/lab/talos"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// rotateCA runs the real talosctl. With stopAt, the nodes refuse that config and all later
// ones. It gives each of the two nodes three for each CA, the control plane first.
func (m team) rotateCA(args string, stopAt int32) (stdout string) {
	m.Helper()
	var configs atomic.Int32
	m.InterceptTalos(func(call talos.Call, next func() error) error {
		if call.Write && configs.Add(1) >= stopAt && stopAt > 0 {
			return status.Error(codes.Internal, "stopped here")
		}
		return next()
	})
	defer m.InterceptTalos(nil)
	stdout, stderr := m.run(int(min(stopAt, 1)), "talosctl", "rotate-ca --dry-run=false --with-docs=false --with-examples=false "+args)
	if stopAt > 0 && !strings.Contains(stderr, "stopped here") {
		m.Fatalf("rotate-ca failed by itself: %s", stderr)
	}
	return stdout
}

func (m team) keepPrinted(stdout string) {
	_, printed, _ := strings.Cut(stdout, "> Generating new talosconfig:\n")
	printed, _, _ = strings.Cut(printed, "\n>")
	m.WriteFile("printed", printed)
}

// topology gives the flags by which rotate-ca finds the nodes without the discovery service.
func topology(s cluster.Status) string {
	addresses := map[string]string{}
	for _, node := range s.Nodes {
		addresses[node.Pool] = node.Address
	}
	return fmt.Sprintf(" --control-plane-nodes %s --worker-nodes %s --k8s-endpoint %s",
		addresses["cp"], addresses["w"], strings.TrimPrefix(s.Endpoint.URL, "https://"))
}

// refuses runs a command that must change neither the nodes, the cloud nor the files.
func (m team) refuses(code int, args string, words ...string) {
	m.Helper()
	defer m.unchanged()()
	var writes atomic.Int32
	m.InterceptTalos(func(call talos.Call, next func() error) error {
		if call.Write {
			writes.Add(1)
		}
		return next()
	})
	defer m.InterceptTalos(nil)
	before := m.Simulator.Inventory().String()
	m.record(code, kubectlPlugin, args, words...)
	if writes.Load() > 0 || m.Simulator.Inventory().String() != before {
		m.Errorf("%s changed the nodes or the cloud", args)
	}
}

// adopt takes over the CAs, after which all must be as if they had always been the cluster's.
func (m team) adopt(talosconfig, names string) {
	m.Helper()
	former := m.ReadFile(state("secrets.yaml"))
	m.record(3, kubectlPlugin, "plan --exit-code -o wide --talosconfig "+talosconfig, "takes over the nodes' "+names)
	m.record(0, kubectlPlugin, "up --no-verify --yes --talosconfig "+talosconfig, "has new secrets")
	kept := must.Value(filepath.Glob(m.Path(state("deleted/*/secrets.yaml"))))
	if last := must.Value(filepath.Rel(m.WorkDir, kept[len(kept)-1])); m.ReadFile(last) != former || m.ReadFile(state("secrets.yaml")) == former {
		m.Error("the folder lacks the new secrets or the former ones")
	}
	m.record(0, kubectlPlugin, "plan --exit-code", "No changes")
	m.record(0, "talosctl", "etcd members", "demo-cp-")
	m.record(0, "kubectl", "get nodes", "demo-w-")
	if contexts := m.stdout("kubectl", "config get-contexts -o name") + m.stdout("talosctl", "config contexts"); strings.Contains(contexts, "demo-1") {
		m.Errorf("the user's contexts did not follow:\n%s", contexts)
	}
}

func (m team) testTalosCA() {
	onlyTalos := "--kubernetes=false" + topology(m.status())

	// Stopped while the new CA is merely accepted: the rotation is abandoned.
	m.rotateCA(onlyTalos, 2)
	m.refuses(1, "up --no-verify --yes", "nodes accept a CA", "--talosconfig")
	m.refuses(2, "up --no-verify --talosconfig talosconfig", "accepted CAs", "Pass --yes")
	same := m.unchanged()
	m.record(0, kubectlPlugin, "up --no-verify --yes --talosconfig talosconfig")
	same()

	// Stopped when only the control plane signs with it. The talosconfig is then only in what it printed.
	m.keepPrinted(m.rotateCA(onlyTalos, 4))
	m.WriteFile("cluster.yaml", strings.Replace(teamFile, "name: w, count: 1", "name: w, count: 2", 1))
	m.refuses(1, "up --no-verify --yes", "another Talos CA", "never pushed back")
	m.refuses(1, "up --no-verify --yes --talosconfig talosconfig", "no context of")
	m.refuses(1, "up --no-verify --yes --talosconfig printed", "the nodes differ in their Talos CA", "run it again")
	m.WriteFile("cluster.yaml", teamFile)

	s := m.status()
	if s.State != "degraded" || !strings.Contains(s.Reason, "another Talos CA") {
		m.Errorf("status says %s: %s", s.State, s.Reason)
	}
	m.rotateCA("--talosconfig printed -o rotated -n "+s.Nodes[0].Address+" "+onlyTalos, 0)
	m.adopt("rotated", "Talos CA")
	// The second rotation left the first CA among the accepted ones.
	if config := m.stdout("talosctl", "get machineconfig v1alpha1 -o yaml"); strings.Contains(config, "acceptedCAs") {
		m.Error("the control plane still accepts a former CA")
	}
}

func (m team) testMissedWorker() {
	tier.HeavyPart(m.T, m.heavy) // It replaces a node.
	s := m.status()
	m.keepPrinted(m.rotateCA("--kubernetes=false"+topology(s), 4))
	worker := s.Nodes[slices.IndexFunc(s.Nodes, func(node cluster.Node) bool { return node.Pool == "w" })]
	m.record(0, talosctlPlugin, "node replace --yes --talosconfig printed "+worker.Name, "has new secrets")
	m.refuses(1, "up --no-verify --yes", "nodes accept a CA")
	m.record(0, kubectlPlugin, "up --no-verify --yes --talosconfig talosconfig")
	m.record(0, kubectlPlugin, "plan --exit-code", "No changes")
}

func (m team) testBothCAs() {
	tier.HeavyPart(m.T, m.heavy) // It restarts the API server six times.
	nodes := topology(m.status())

	// Stopped before any node has dropped the old Kubernetes CA.
	m.rotateCA("--talos=false"+nodes, 5)
	m.refuses(1, "up --no-verify --yes", "another Kubernetes CA")
	m.refuses(1, "up --no-verify --yes --secrets secrets.yaml --state-dir elsewhere", "never pushed back")
	m.adopt("talosconfig", "Kubernetes CA")

	m.rotateCA("-o rotated"+nodes, 0)
	m.refuses(1, "up --no-verify --yes", "another Talos CA")
	m.adopt("rotated", "Talos CA and Kubernetes CA")
	// As the manual asks: the CCM and the CSI controller read the CA only as they start.
	// A static pod comes back under its name, and kubectl may then wait for it to go for ever.
	m.run(0, "kubectl", "delete pods -n kube-system --selector tier!=control-plane --timeout 2m")
	// A new node joins with the new CAs.
	m.WriteFile("cluster.yaml", strings.Replace(teamFile, "name: w, count: 1", "name: w, count: 2", 1))
	m.record(0, kubectlPlugin, "up", "is up")
}
