//go:build linux

package safety

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// rotate-ca decodes the nodes' configs, so they must not be newer than the lab's talosctl.
const teamFile = clusterFile + "talos: {version: v1.12.6}\nworkers: [{name: w, count: 1, flavor: m1.medium}]\n"

// team is a cluster with one control plane and one worker, and its administrator's desk.
type team struct{ *watched }

func TestATeamsCluster(t *testing.T) {
	tier.E2E(t)
	heavy := tier.AlsoHeavy(t)
	t.Parallel()
	w := &watched{desk: newDesk(t, labtest.Start(t, lab.Options{})), search: newSearch(), heavy: heavy}
	w.Environ["OS_CLOUD"] = "lab-password"
	w.Environ["OS_CLIENT_CONFIG_FILE"] = w.WriteFile("clouds.yaml", string(w.Simulator.CloudsYAML()))
	w.Simulator.Intercept(w.overhear("lab-password"))
	w.WriteFile("cluster.yaml", teamFile)
	w.WriteSecrets(testsecrets.New())
	w.record(0, kubectlPlugin, "up --no-verify --secrets secrets.yaml")
	w.run(0, kubectlPlugin, "verify-nodes")

	part := func(name string, run func(team)) {
		t.Run(name, func(inner *testing.T) {
			w.T = inner
			defer func() { w.T = t }()
			run(team{w})
		})
	}
	part("status", team.testStatus)
	part("kubeconfig", team.testKubeconfig)
	part("talosconfig", team.testTalosconfig)
	part("credential", team.testRotation)
	part("supplied credential", team.testSuppliedCredential)
	part("Talos CA", team.testTalosCA)
	part("join token", team.testJoinToken)
	part("missed worker", team.testMissedWorker)
	part("both CAs", team.testBothCAs)

	w.addLeftovers()
	w.Close()
	for place, text := range w.texts {
		// The state folder is in the clear here, and holds none of the cloud's secrets.
		if found := w.kindsIn(text); len(found) > 0 {
			t.Errorf("%s shows %q", place, found)
		}
	}
}

func (m team) stdout(program, args string) string {
	m.Helper()
	stdout, _ := m.run(0, program, args)
	return stdout
}

func (m team) decode(args string, into any) {
	m.Helper()
	stdout, stderr := m.run(0, kubectlPlugin, args+" -o json")
	m.add("the output of "+args, stdout+stderr)
	m.Must(json.Unmarshal([]byte(stdout), into))
}

func (m team) status() (status cluster.Status) {
	m.Helper()
	m.decode("status", &status)
	return status
}

// unchanged returns a check that the administrator's files are still as they are now.
func (m team) unchanged() func() {
	before := map[string]string{}
	for _, name := range []string{"kubeconfig", "talosconfig", state("kubeconfig"), state("talosconfig"), state("secrets.yaml")} {
		before[name] = m.ReadFile(name)
	}
	return func() {
		m.Helper()
		for name, text := range before {
			if m.ReadFile(name) != text {
				m.Errorf("%s has changed", name)
			}
		}
	}
}

func (m team) testStatus() {
	const day = 24 * time.Hour
	s := m.status()
	if s.State != "running" || !s.Etcd.Quorum || len(s.Etcd.Members) != 1 || !s.Etcd.Members[0].Leader || len(s.Drift.Changes) > 0 || s.Drift.Problem != "" {
		m.Errorf("got %s (%s), %+v and %+v", s.State, s.Reason, s.Etcd, s.Drift)
	}
	for _, node := range s.Nodes {
		if !strings.Contains(m.stdout("talosctl", "version --short -n "+node.Address), node.TalosVersion+"\n") || node.TalosVersion != s.TalosVersion {
			m.Errorf("%s does not run Talos %q", node.Name, node.TalosVersion)
		}
	}
	left := map[string]time.Duration{}
	for _, certificate := range s.Certificates {
		left[certificate.Name] = time.Until(certificate.Expires).Round(day) / day
	}
	for name, want := range map[string]time.Duration{
		"talosCA": 3650, "kubernetesCA": 3650, "etcdCA": 3650, "aggregatorCA": 3650, "kubeconfig": 365, "talosconfig": 365,
	} {
		if left[name] != want {
			m.Errorf("%s has %d days left, want %d", name, left[name], want)
		}
	}
	m.WriteFile("cluster.yaml", teamFile+"endpoint: {allow: [127.0.0.0/8]}\n")
	m.record(0, kubectlPlugin, "status", "1 of 1 members healthy, led by demo-cp-", `; see "`, "made for the cluster, never expires", "talosCA expires 20")
	m.WriteFile("cluster.yaml", teamFile+"kubernetes: {podCIDR: 10.50.0.0/16}\n")
	m.record(0, kubectlPlugin, "status", "unknown: ", "kubernetes.podCIDR")
	m.WriteFile("cluster.yaml", teamFile)
}

func (m team) testKubeconfig() {
	defer m.unchanged()()
	m.WriteFile("brief", m.stdout(kubectlPlugin, "kubeconfig --user dev --group readers --ttl 1s"))
	m.record(0, kubectlPlugin, "kubeconfig dev --user dev --group readers --group a,b --ttl 2h", "dev@demo is in dev", "lasts until")
	if mode := must.Value(os.Stat(m.Path("dev"))).Mode(); mode != 0o600 {
		m.Errorf("the file has mode %s", mode)
	}
	m.record(0, "kubectl", "--kubeconfig dev auth whoami -o json", `"username": "dev"`, `"a,b"`, `"readers"`)
	m.record(1, "kubectl", "--kubeconfig dev get pods", `User "dev" cannot list`)
	m.run(0, "kubectl", "create role pods --verb=list --resource=pods")
	m.run(0, "kubectl", "create rolebinding pods --role=pods --group=readers")
	m.run(0, "kubectl", "--kubeconfig dev get pods")
	m.record(1, "kubectl", "--kubeconfig dev get secret cloud-config -n kube-system", "Forbidden")

	var own cluster.Status
	m.decode("status --kubeconfig brief", &own)
	time.Sleep(time.Until(own.Certificates[1].Expires.Add(time.Second)))
	m.record(1, "kubectl", "--kubeconfig brief get pods", "You must be logged in")
	m.decode("status --kubeconfig dev", &own)
	if left := time.Until(own.Certificates[1].Expires); left.Round(time.Hour) != 2*time.Hour {
		m.Errorf("the certificate has %s left", left)
	}

	for args, words := range map[string]string{
		"kubeconfig --user dev": "is never merged", "--group readers": "--group needs --user", "--ttl 1h": "--ttl needs --user",
		"--user=": "is not a name", "--user admin": "administrator's own name", "--user dev --group system:masters": "Kubernetes reserves",
		"--user system:node:a": "Kubernetes reserves", "--user dev --ttl 0": "out of range", "--user dev --ttl 9000h": "out of range",
	} {
		m.record(2, kubectlPlugin, "kubeconfig "+args, words)
	}
}

func (m team) testTalosconfig() {
	defer m.unchanged()()
	m.WriteFile("brief", m.stdout(talosctlPlugin, "talosconfig --roles os:reader --ttl 1s"))
	ended := time.Now().Add(2 * time.Second)
	m.WriteFile("reader", m.stdout(talosctlPlugin, "talosconfig --roles os:reader --ttl 1h"))
	m.record(0, "talosctl", "--talosconfig reader config info", "demo-reader", "os:reader")
	m.record(0, "talosctl", "--talosconfig reader etcd members", "demo-cp-")
	for _, args := range []string{"get machineconfig", "kubeconfig -", "service kubelet restart"} {
		m.record(1, "talosctl", "--talosconfig reader "+args, "not authorized")
	}
	time.Sleep(time.Until(ended))
	m.run(1, "talosctl", "--talosconfig brief etcd members")

	if _, stderr := m.run(0, talosctlPlugin, "talosconfig --roles os:reader,os:admin"); !strings.Contains(stderr, "outlasts --ttl") {
		m.Errorf("no warning for os:admin: %s", stderr)
	}
	for args, words := range map[string]string{"--roles reader": "Choose from: ", "--roles=": "names no role", "--ttl 1h": "--ttl needs --roles"} {
		m.record(2, talosctlPlugin, "talosconfig "+args, words)
	}
}
