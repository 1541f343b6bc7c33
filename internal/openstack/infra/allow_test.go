package infra

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"

	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func TestEditsOfAnAllowListThatRulesEnforce(t *testing.T) {
	const subnet = "10.0.0.0/24"
	ours := owner.ID{Name: "demo", ClusterID: "0123456789ab"}
	for name, c := range map[string]struct{ was, is, want string }{
		"no list":            {firewall.Anyone, "", ""},
		"the same list":      {"192.0.2.0/24 198.51.100.0/24", "198.51.100.0/24 192.0.2.0/24", ""},
		"a first list":       {firewall.Anyone, "192.0.2.0/24", "[0.0.0.0/0] → [192.0.2.0/24] narrows: true"},
		"a wider range":      {"192.0.2.0/25", "192.0.2.0/24", "[192.0.2.0/25] → [192.0.2.0/24] narrows: false"},
		"a narrower range":   {"192.0.2.0/24", "192.0.2.0/25", "[192.0.2.0/24] → [192.0.2.0/25] narrows: true"},
		"the list is absent": {"192.0.2.0/24", "", "[192.0.2.0/24] → [0.0.0.0/0] narrows: false"},
	} {
		group := groups.SecGroup{ID: "planes", Description: ours.With("role", roleControlPlane)}
		admit := func(peer, description string) {
			group.Rules = append(group.Rules, rules.SecGroupRule{
				Direction: "ingress", Protocol: "tcp", PortRangeMin: firewall.PortTalos, PortRangeMax: firewall.PortTalos, RemoteIPPrefix: peer, Description: description,
			})
		}
		for peer := range strings.FieldsSeq(c.was + " " + subnet) {
			admit(peer, ours.String())
		}
		admit("203.0.113.0/24", "someone else's")
		file := &spec.Cluster{}
		if c.is != "" {
			file.Endpoint.Allow = strings.Fields(c.is)
		}
		l := &Layout{
			changes:   newChanges(&Observed{Project: Project{Owner: ours}, SecurityGroups: []groups.SecGroup{group}}, nil),
			desired:   &Desired{Spec: file, Endpoint: Endpoint{Backend: BackendLoadBalancer, Provider: ProviderOVN}},
			addresses: Addresses{Subnet: netip.MustParsePrefix(subnet)},
		}
		got := ""
		for _, edit := range l.AllowEdits() {
			got += fmt.Sprintf("%v → %v narrows: %t", edit.Was, edit.Is, edit.Narrows())
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
