//go:build linux

package clouds

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func (s *site) onlyTheFileExists() {
	s.Helper()
	if entries := must.Get(os.ReadDir(s.WorkDir))(s.T); len(entries) != 1 {
		s.Errorf("want only cluster.yaml, got %v", entries)
	}
	for _, name := range []string{"KUBECONFIG", "TALOSCONFIG"} {
		if _, err := os.Stat(s.Environ[name]); err == nil {
			s.Errorf("%s was written", name)
		}
	}
}

func TestAllFindingsComeAtOnce(t *testing.T) {
	t.Parallel()
	s := cheapSite(t, "several-externals")
	first := s.send(s.user.Network, "POST security-groups {security_group: {name: twin}}").text("id")
	second := s.send(s.user.Network, "POST security-groups {security_group: {name: twin}}").text("id")
	s.send(s.admin.Compute, "PUT os-quota-sets/%s {quota_set: {instances: 1}}", s.user.ProjectID)
	s.set(oneWorker().with(fields{
		"talos.image": "talso", "controlPlane.flavor": "m1.medum", "controlPlane.zones": "[az11]", "controlPlane.volumeType": "__DEFAULT_",
		"workers[0].flavor": "m1.tiny", "workers[0].securityGroups": "[twin]", "workers[0].networks": "[storage]", "endpoint.provider": "amphor",
		"talos.patches": "[{machine: {type: worker}}]",
	}))
	always := []string{
		"talos.image: ", `controlPlane.flavor: this cloud has no flavor "m1.medum"` + "\n" + `  Did you mean "m1.medium"?`,
		"controlPlane.zones[0]: ", `Did you mean "az1"?`, "controlPlane.volumeType: ", `Did you mean "__DEFAULT__"?`,
		"workers[0].flavor: m1.tiny has 512 MiB of RAM", "workers[0].flavor: m1.tiny has a disk of 1 GiB",
		`workers[0].securityGroups[0]: 2 are named "twin"`, first, second, `workers[0].networks[0]: this cloud has no network "storage"`,
		"endpoint.provider: ", `Did you mean "amphora"?`, "talos.patches[0]: changes the machine type", "the quota of servers is short by 1",
	}
	s.refused(append(always, "network.external: this cloud has 2 external networks", "Choose from: public, public2.")...)
	s.set(fields{"network.external": "public2", "endpoint.floatingIP": "127.0.0.77"})
	s.refused(append(always, `endpoint.floatingIP: this cloud has no floating IP "127.0.0.77"`)...)
	s.onlyTheFileExists()
}

func TestAPlanWritesNothing(t *testing.T) {
	t.Parallel()
	s := cheapSite(t, "")
	s.until = cluster.Verified
	s.says(strings.Join(s.plan().Warnings, "\n"), "anyone may reach", "set network.nameservers")
	s.set(fields{"endpoint.allow": "[192.0.2.0/24]", "network.nameservers": "[192.0.2.53]"})
	s.says(strings.Join(s.plan().Warnings, "\n"), "no:anyone may reach", "no:nameservers")
	s.onlyTheFileExists()
	if slices.ContainsFunc(s.calls(""), isWrite) || s.Factory.Downloads() > 0 {
		t.Errorf("the plans downloaded an image or wrote: %v", s.calls(""))
	}
}

func TestWhatACloudLacksIsNamed(t *testing.T) {
	t.Parallel()
	type refusal struct {
		file fields
		says string
	}
	for shape, refusals := range map[string][]refusal{
		"no-octavia,no-cinder,existing-network": {
			{fields{"endpoint.mode": "loadBalancer"}, "endpoint.mode: loadBalancer needs Octavia"},
			{fields{"endpoint.provider": "ovn"}, "endpoint.provider: this cloud has no Octavia"},
			{fields{"controlPlane.disk": "20"}, "controlPlane.disk: a boot volume needs Cinder"},
			{fields{"controlPlane.volumeType": "fast"}, "controlPlane.volumeType: a boot volume needs Cinder"},
			{fields{"controlPlane.flavor": "m1.diskless"}, "controlPlane.flavor: m1.diskless must boot from a volume"},
			{fields{"network.existing": "team"}, "team-a (192.168.10.0/24)"},
			{fields{"network.existing": "taem"}, `Did you mean "team"?`},
			{fields{"network.existing": "team", "network.subnet": "team-a", "kubernetes.podCIDR": "192.168.0.0/16"}, "kubernetes.podCIDR: 192.168.0.0/16 overlaps"},
			{fields{"region": "Elsewhere"}, "RegionOne"},
		},
		"provider-network,old-microversions": {
			{nil, "Set network.existing. Choose from: provider."},
			{fields{"network.existing": "provider", "endpoint.mode": "vip"}, "endpoint.mode: vip needs a floating IP"},
			{fields{"network.existing": "provider", "network.external": "public"}, "network.external: this cloud has no routers"},
			{fields{"network.existing": "provider", "endpoint.floatingIP": "127.0.0.77"}, "endpoint.floatingIP: the endpoint's mode is direct"},
			{fields{"network.existing": "provider", "endpoint.allow": "[192.0.2.0/24]"}, "endpoint.allow: this Octavia is too old"},
			{fields{"controlPlane.volumeType": "__DEFAULT__"}, "controlPlane.volumeType: this Nova is too old"},
			{oneWorker().with(fields{"workers[0].count": "51", "workers[0].antiAffinity": "hard"}), "workers[0].antiAffinity: hard needs all 51 nodes"},
		},
	} {
		s := cheapSite(t, shape)
		for _, refusal := range refusals {
			s.run(refusal.says, func(s *site) {
				s.set(refusal.file)
				s.refused(refusal.says)
				s.onlyTheFileExists()
			})
		}
	}
}

func TestRoles(t *testing.T) {
	t.Parallel()
	s := cheapSite(t, "")
	s.becomeTenant("reader")
	s.refused("has only the role reader")
	s.becomeTenant("member")
	if endpoint := s.plan().Endpoint; endpoint.Mode != "vip" || !strings.Contains(endpoint.Reason, "load-balancer_member") {
		t.Errorf("without Octavia's role the endpoint is %+v", endpoint)
	}
}

func TestOctaviaThatIsBusyOrFails(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	s := cheapSite(t, "")
	s.Simulator.FailLoadBalancers(regexp.MustCompile("demo"))
	if _, err := s.tryUp(cluster.Active); err == nil || !strings.Contains(err.Error(), "Octavia put it in ERROR") {
		t.Fatalf("got %v", err)
	}
	s.Simulator.FailLoadBalancers(nil)
	s.up()
	s.set(fields{"endpoint.allow": "[192.0.2.0/24]"})
	for _, fault := range []simulator.Fault{simulator.Busy, simulator.Throttled} {
		s.set(fields{"endpoint.allowTalos": map[bool]string{true: "[198.51.100.0/24]"}[fault == simulator.Busy]})
		stop := s.Simulator.RandomFaults(simulator.Faults{Seed: 1, Rate: 0.4, UserAgent: buildinfo.UserAgent(), Kinds: []simulator.Fault{fault}})
		s.up()
		if stop()[fault] == 0 {
			t.Errorf("no call was %s", fault)
		}
	}
	s.has(2, s.user.LoadBalancer, "lbaas/listeners", "192.0.2.0/24")
}
