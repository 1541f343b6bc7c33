//go:build linux

package day2

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/configloader"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/store/userconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// adopt demands an adoption that writes nothing to any node, and builds and deletes no server.
func (s *site) adopt(flags string) (adoption api.Adoption) {
	s.Helper()
	s.journal.take()
	stdout, stderr := s.Exits(0, testenv.KubectlPlugin, strings.Fields("adopt --yes -o json "+flags)...)
	s.Must(json.Unmarshal([]byte(stdout), &adoption))
	for _, file := range adoption.Files {
		s.Logf("%s:\n%s", file.Path, file.Content)
	}
	s.Logf("notes: %q", adoption.Notes)
	s.says(stdout+stderr, "no:LS0tLS1CRUdJTi", "no:PRIVATE KEY")
	s.touchedNoNode()
	return adoption
}

func (s *site) touchedNoNode() {
	s.Helper()
	if writes := slices.DeleteFunc(s.journal.take(), func(e entry) bool { return e.what == "cloud" }); len(writes) > 0 {
		s.Errorf("nodes were changed: %v", writes)
	}
}

// amend edits the file that adopt wrote.
func (s *site) amend(oldAndNew ...string) {
	s.Helper()
	text := s.ReadFile("cluster.yaml")
	for pair := range slices.Chunk(oldAndNew, 2) {
		if !strings.Contains(text, pair[0]) {
			s.Fatalf("the file has no %q:\n%s", pair[0], text)
		}
		text = strings.Replace(text, pair[0], pair[1], 1)
	}
	s.WriteFile("cluster.yaml", text)
}

// consistsOf demands an empty plan, and that many servers, each with a Node in service. It returns their names.
func (s *site) consistsOf(count int) []string {
	s.Helper()
	names := slices.Sorted(maps.Values(s.holds("server")))
	if len(names) != count {
		s.Errorf("want %d servers, and there are %v", count, names)
	}
	s.settledAs(names)
	return names
}

// shopsBalancer returns the name and the ID of the load balancer that exposeForGood has led to.
func (s *site) shopsBalancer() string {
	s.Helper()
	found := s.Find(s.Simulator.Inventory(), "loadbalancer", "default/shop")
	return found.Name + " " + found.ID
}

func (s *site) writeReadersTalosconfig(name, endpoint string) {
	bundle := must.Get(state.SecretsIn(must.Get(configloader.NewFromFile(s.Path("by-hand/controlplane.yaml")))(s.T)))(s.T)
	to := userconfig.Cluster{Name: "day2", Secrets: bundle, TalosEndpoints: []string{endpoint}}
	s.WriteFile(name, string(must.Get(userconfig.GrantTalosconfig(to, userconfig.Roles{Names: []string{"os:reader"}, TTL: time.Hour}, time.Now()))(s.T).Config))
}

// Each control plane here has a real etcd member and an API server of its own.
func TestAnAdoptedClusterIsUpgradedAndLosesNoWrite(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	s := emptySite(t, lab.Options{OwnMembers: true})
	s.Environ["OS_CLOUD"] = "lab-password" // which can make credentials
	untouched := s.Simulator.Inventory().Only("server", "loadbalancer", "application_credential")
	s.BuildByHand(testenv.ByHand{Name: "day2", ControlPlanes: 3, Workers: 1, Talos: "v1.12.6", Kubernetes: "1.34.1"})
	s.run("ccm install")
	s.exposeForGood()
	balancer := s.shopsBalancer()
	writer := s.startWriter()

	s.step("it is adopted", func(s *site) {
		if pending := s.adopt("").Pending; len(pending) > 0 {
			s.Errorf("up would make the changes %v", pending)
		}
		s.consistsOf(4)
		s.run("status", `^day2-cp3 +ACTIVE +yes`)
		s.lostNothing(writer)
	})

	s.step("Talos and Kubernetes are upgraded", func(s *site) {
		s.amend("version: v1.12.6", "version: v1.13.9")
		s.run(up)
		s.amend("version: 1.34.1", "version: 1.35.2")
		s.run(up)
		s.happened("", "create", "delete")
		s.consistsOf(4)
		s.runs("v1.13.9", "1.35.2")
		s.lostNothing(writer)
	})

	s.step("a control plane is replaced", func(s *site) {
		s.run("node replace --yes day2-cp1")
		if entries := s.journal.only("still balanced", "delete"); !slices.Equal(entries, []entry{{"delete", "day2-cp1"}}) {
			s.Errorf("this happened: %v", entries)
		}
		planes := slices.DeleteFunc(s.consistsOf(4), func(name string) bool { return !strings.HasPrefix(name, "day2-cp") })
		s.leaderOf(planes)
		s.balancesTo(3)
		s.runs("v1.13.9", "1.35.2")
		s.lostNothing(writer)
	})

	s.step("the workers are scaled and replaced", func(s *site) {
		s.amend("    count: 1\n", "    count: 2\n")
		s.run(up)
		s.consistsOf(5)
		s.run("node replace --yes day2-w1")
		if names := s.consistsOf(5); slices.Contains(names, "day2-w1") {
			s.Errorf("the nodes are %v", names)
		}
	})

	s.step("it passes verify", func(s *site) {
		s.run("verify", `^nodes +passed +5 nodes`, `^load-balancer +passed`)
		if now := s.shopsBalancer(); now != balancer {
			s.Errorf("the Service had the load balancer %s, and now has %s", balancer, now)
		}
		s.lostNothing(writer)
		if code, stdout, stderr := s.Try(testenv.KubectlPlugin, "doctor"); code != 0 {
			s.Errorf("doctor ends with %d:\n%s%s", code, stdout, stderr)
		}
	})

	s.step("down takes the CCM's credential and load balancers too", func(s *site) {
		s.run("down --yes --delete-adopted")
		if left := s.Simulator.Inventory().Only("server", "loadbalancer", "application_credential"); !slices.Equal(left, untouched) {
			s.Errorf("the project held:\n%s\nand holds:\n%s", untouched, left)
		}
	})
}

func TestAdoptAndUndo(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	const password = "hunter2-of-the-registry"
	s := emptySite(t, lab.Options{})
	s.Environ["OS_CLOUD"] = "lab-password"
	// `ccm install` picks its image by the version of the lab's API server, and `up` by the config's, so the two must agree.
	made := s.BuildByHand(testenv.ByHand{Name: "day2", ControlPlanes: 1, Workers: 1, Talos: "v1.13.9", Kubernetes: "1.34.1", Flags: []string{
		"--config-patch", `{machine: {sysctls: {vm.max_map_count: "262144"}, registries: {config: {registry.example.org: {auth: {username: me, password: ` + password + `}}}}}}`,
	}})
	s.run("ccm install --set cloudConfig.loadBalancer.monitor-delay=7s --set logVerbosityLevel=3")
	s.exposeForGood()
	balancer := s.shopsBalancer()
	var before simulator.Inventory

	s.step("bad input changes nothing", func(s *site) {
		s.refuses(2, "adopt", "day2-w1 +workers", "no terminal", "no:"+password)
		jump := testenv.StartBastion(s.T)
		s.refuses(0, "adopt --dry-run --socks5 "+jump.URL, "^cluster.yaml:$", "socks5: "+jump.URL, "vm.max_map_count", "holds secrets", "no:"+password)
		for _, port := range []uint16{6443, 50000} {
			if _, carried := jump.Targets.Load(port); !carried {
				s.Errorf("the bastion carried nothing to port %d", port)
			}
		}
		s.refuses(2, "adopt --yes --name Day_2", `Try "day-2"`)
		s.refuses(2, "adopt --yes --talosconfig nothing", "needs the cluster's talosconfig")
		s.refuses(2, "adopt --yes --talos-context other", `no context "other"`)
		s.refuses(2, "adopt --yes --socks5 socks5://me:hunter3@127.0.0.1:1080", "has a login", "no:hunter3")
		s.writeReadersTalosconfig("reader", made.Endpoint.String())
		s.refuses(1, "adopt --yes --talosconfig reader", "os:admin")
		s.WriteFile("cluster.yaml", "mine")
		s.refuses(2, "adopt --yes", "cluster.yaml exists already")
		if s.ReadFile("cluster.yaml") != "mine" || s.Exists("patches") || s.Exists(".openstack-talos") {
			s.Error("a refused run wrote files")
		}
		s.Must(os.Remove(s.Path("cluster.yaml")))
	})

	s.step("it is adopted as it runs", func(s *site) {
		before = s.Simulator.Inventory()
		adoption := s.adopt("")
		for _, file := range adoption.Files {
			info := must.Get(os.Stat(s.Path(file.Path)))(s.T)
			if strings.Contains(s.ReadFile(file.Path), password) && (!file.Secret || info.Mode().Perm() != 0o600) {
				s.Errorf("%s has the password, and the mode %s", file.Path, info.Mode())
			}
		}
		s.says(s.ReadFile("cluster.yaml"), "^adopted: true", "monitor-delay: 7s", "logVerbosityLevel: 3", "no:application-credential")
		s.consistsOf(2)
		s.refuses(0, "adopt", "adopted already")
		s.Must(os.Mkdir(s.Path("again"), 0o700))
		s.refuses(1, "adopt --yes -f again/cluster.yaml", "managed by this plugin already")
		s.refuses(1, "adopt --yes -f again/cluster.yaml --name other", "belong to the cluster day2")
	})

	s.step("undo leaves the cloud as it was", func(s *site) {
		s.refuses(2, "adopt --undo", "no terminal")
		s.run("adopt --undo --yes", "no longer managed")
		s.touchedNoNode()
		if now := s.Simulator.Inventory(); !slices.Equal(now, before) {
			s.Errorf("the project held:\n%+v\nand holds:\n%+v", before, now)
		}
		s.refuses(1, up, "no finished adoption")
		s.refuses(0, "adopt --undo --yes", "holds no adoption")
	})

	s.step("adopted again, it scales and gets volumes", func(s *site) {
		s.adopt("")
		s.amend("    count: 1\n", "    count: 2\n", "enabled: false", "enabled: true")
		s.run("up --yes", `^nodes +passed +3 nodes`, `^load-balancer +passed`, `^volume +passed`)
		for _, name := range s.consistsOf(3) {
			s.says(string(must.Get(s.command("machineconfig "+name).Output())(s.T)), "vm.max_map_count")
		}
		if now := s.shopsBalancer(); now != balancer {
			s.Errorf("the Service had the load balancer %s, and now has %s", balancer, now)
		}
	})
}

func TestAnotherToolsCCMIsLeftAlone(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	s := emptySite(t, lab.Options{})
	s.BuildByHand(testenv.ByHand{Name: "day2", ControlPlanes: 1, Workers: 1, Talos: "v1.13.9"})
	s.WriteFile("ccm.yaml", s.Stdout(testenv.KubectlPlugin, "ccm", "render", "--show-secrets", "--cluster-name", "kubernetes"))
	s.Stdout("kubectl", "apply", "-f", "ccm.yaml")
	s.exposeForGood()
	balancer := s.shopsBalancer()

	s.step("a silent node is refused", func(s *site) {
		s.Must(s.Fault(fault.NodeHung, "day2-w1"))
		defer s.ClearFaults()
		s.refuses(1, "adopt --yes", "day2-w1 does not answer")
	})

	s.step("while it runs", func(s *site) {
		s.Eventually("the node", func() string {
			_, _, stderr := s.Try("talosctl", "version", "--nodes", s.nodes()["day2-w1"].Status.Addresses[0].Address)
			return stderr
		})
		s.says(strings.Join(s.adopt("").Notes, "\n"), "the CCM is left alone")
		s.amend("    count: 1\n", "    count: 2\n")
		s.run("up --yes", `^nodes +passed +3 nodes`, `^load-balancer +passed`)
		s.consistsOf(3)
		s.run("ccm status -o json", `"ours": false`, `"clusterName": "kubernetes"`)
	})

	s.step("ours takes its place, with its name and load balancers", func(s *site) {
		s.amend("external: true", "external: false")
		s.refuses(1, up, "installed another way")
		s.Stdout("kubectl", "delete", "-f", "ccm.yaml", "--cascade=foreground")
		s.run("up --yes", `^load-balancer +passed`)
		s.run("ccm status -o json", `"ours": true`, `"clusterName": "kubernetes"`)
		if now := s.shopsBalancer(); now != balancer {
			s.Errorf("the Service had the load balancer %s, and now has %s", balancer, now)
		}
	})
}
