package infra

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// runningCluster is a control plane and a worker on a network of their own, with nothing to change.
func runningCluster() (*Observed, *Desired) {
	const cidr = "10.0.0.0/24"
	suffixes := 0
	desired := &Desired{
		Spec:     &spec.Cluster{Name: "demo", Network: spec.Network{CIDR: cidr}},
		Endpoint: Endpoint{Mode: spec.ModeDirect, Backend: BackendNode},
		NewSuffix: func() string {
			suffixes++
			return "new" + strconv.Itoa(suffixes)
		},
	}
	ours := owner.ID{Name: "demo", ClusterID: "0123456789ab"}
	observed := &Observed{
		Project:   Project{Session: &openstack.Session{}, Owner: ours},
		Networks:  []networks.Network{{ID: "network", Name: "demo", AdminStateUp: true, Subnets: []string{"subnet"}}},
		Subnets:   []subnets.Subnet{{ID: "subnet", NetworkID: "network", CIDR: cidr, EnableDHCP: true}},
		serverIDs: map[string]bool{},
	}
	for _, role := range []string{roleNode, roleControlPlane} {
		group := groups.SecGroup{ID: role, Name: "demo-" + role, Description: ours.With("role", role), Stateful: true}
		group.Rules = []rules.SecGroupRule{{ID: role + " egress", Direction: "egress", EtherType: "IPv4"}}
		for _, opening := range firewall.Policy(desired.Spec, firewall.Path{Subnet: cidr}) {
			if opening.To == role {
				group.Rules = append(group.Rules, storedRule(opening.Rule, ours.String()))
			}
		}
		observed.SecurityGroups = append(observed.SecurityGroups, group)
	}
	observed.SecurityGroups[0].Tags = []string{tagDone}
	for i, pool := range []string{spec.ControlPlanePool, "w"} {
		name := "demo-" + pool + "-old"
		desired.Pools = append(desired.Pools, &Pool{
			NodePool: spec.NodePool{Name: pool, ControlPlane: i == 0, Count: 1, Machine: spec.Machine{AntiAffinity: spec.AntiAffinityNone}},
			Image:    &Image{ID: "image"},
		})
		observed.serverIDs[name] = true
		observed.Servers = append(observed.Servers, Server{
			ID: name, Name: name, Status: statusActive, Metadata: map[string]string{metaPrefix + metaPool: pool, metaPrefix + metaPort: pool},
		})
		observed.Ports = append(observed.Ports, ports.Port{
			ID: pool, Name: name, NetworkID: "network", DeviceID: name, DeviceOwner: "compute:nova", AdminStateUp: true,
			SecurityGroups: []string{roleNode, roleControlPlane}[:2-i],
			FixedIPs:       []ports.IP{{SubnetID: "subnet", IPAddress: fmt.Sprint("10.0.0.", 10+i)}},
		})
	}
	return observed, desired
}

func storedRule(r firewall.Rule, description string) rules.SecGroupRule {
	stored := rules.SecGroupRule{
		ID: r.String(), Description: description, Direction: "ingress", EtherType: "IPv4",
		Protocol: r.Protocol, PortRangeMin: r.Low, PortRangeMax: r.High,
	}
	if r.Peer == roleNode || r.Peer == roleControlPlane {
		stored.RemoteGroupID = r.Peer
	} else {
		stored.RemoteIPPrefix = r.Peer
	}
	return stored
}

func changeLines(g *graph.Graph) []string {
	var lines []string
	for _, step := range g.Changes() {
		lines = append(lines, string(step.Action)+" "+step.Title())
	}
	return lines
}

func TestPlan(t *testing.T) {
	ssh := firewall.TCP(22, firewall.Anyone)
	for name, c := range map[string]struct {
		edit             func(*Observed, *Desired)
		want             []string
		refusal, warning string
	}{
		"nothing differs": {edit: func(*Observed, *Desired) {}},
		"nothing exists": {
			edit: func(o *Observed, _ *Desired) { *o = Observed{Project: o.Project} },
			want: []string{
				"create security group demo-node", "create security group demo-controlplane", "create network demo", "create subnet demo",
				"create rules of demo-node", "create rules of demo-controlplane", "create ports of demo-cp-new1", "create ports of demo-w-new2",
				"create server demo-cp-new1", "create server demo-w-new2",
			},
		},
		"a pool grows": {
			edit: func(_ *Observed, d *Desired) { d.Pools[1].Count = 2 },
			want: []string{"create ports of demo-w-new1", "create server demo-w-new1"},
		},
		"a pool shrinks, which is left to the roll": {edit: func(_ *Observed, d *Desired) { d.Pools[1].Count = 0 }},
		"a pool shrinks before the bootstrap": {
			edit:    func(o *Observed, d *Desired) { o.SecurityGroups[0].Tags, d.Pools[1].Count = nil, 0 },
			refusal: "the pool has 1 servers, and the file says 0",
		},
		"a server is replaced": {
			edit: func(_ *Observed, d *Desired) { d.Membership.ToRemove = map[string]bool{"demo-w-old": true} },
			want: []string{"create ports of demo-w-new1", "create server demo-w-new1"},
		},
		"a server that has run is in ERROR": {
			edit:    func(o *Observed, _ *Desired) { o.Servers[1].Status = statusError },
			warning: "it may hold data",
		},
		"all control planes are gone": {
			edit:    func(o *Observed, _ *Desired) { o.Servers, o.Ports = o.Servers[1:], o.Ports[1:] },
			refusal: "would start an empty etcd",
		},
		"the range was edited": {
			edit:    func(_ *Observed, d *Desired) { d.Spec.Network.CIDR = "10.1.0.0/24" },
			refusal: "the subnet is 10.0.0.0/24, and the file says 10.1.0.0/24",
		},
		"the network was disabled": {
			edit: func(o *Observed, _ *Desired) { o.Networks[0].AdminStateUp = false },
			want: []string{"update network demo"},
		},
		"a second network bears the mark": {
			edit: func(o *Observed, _ *Desired) {
				o.Networks = slices.Insert(o.Networks, 0, networks.Network{ID: "copy", Name: "copy"})
			},
			want: []string{"delete network copy"},
		},
		"a rule has left the file": {
			edit: func(o *Observed, _ *Desired) {
				o.SecurityGroups[0].Rules = append(o.SecurityGroups[0].Rules, storedRule(ssh, o.Owner.String()))
			},
			want: []string{"delete rule of demo-node: tcp 22 from 0.0.0.0/0"},
		},
		"someone added a rule": {
			edit: func(o *Observed, _ *Desired) {
				o.SecurityGroups[0].Rules = append(o.SecurityGroups[0].Rules, storedRule(ssh, ""))
			},
			warning: "it stays: tcp 22 from 0.0.0.0/0",
		},
		"the protection has left the file": {
			edit: func(o *Observed, _ *Desired) { o.SecurityGroups[0].Tags = []string{tagDone, tagProtected} },
			want: []string{"delete deletion protection"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			observed, desired := runningCluster()
			c.edit(observed, desired)
			var g graph.Graph
			layout, err := Plan(&g, observed, desired)
			if (err != nil) != (c.refusal != "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
				t.Fatalf("got the refusal %v, want %q", err, c.refusal)
			}
			if got := changeLines(&g); err == nil && !slices.Equal(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
			if got := strings.Join(layout.Warnings, "\n"); (got != "") != (c.warning != "") || !strings.Contains(got, c.warning) {
				t.Errorf("got the warnings %q, want %q", got, c.warning)
			}
		})
	}
}

func TestAStepSaysWhichRulesAreMissing(t *testing.T) {
	for lost, want := range map[string]struct{ egress, etcd bool }{
		"node egress":                     {egress: true},
		"tcp 2379-2380 from controlplane": {etcd: true},
		"icmp from node":                  {},
	} {
		observed, desired := runningCluster()
		for i, group := range observed.SecurityGroups {
			observed.SecurityGroups[i].Rules = xslices.Filter(group.Rules, func(r rules.SecGroupRule) bool { return r.ID != lost })
		}
		var g graph.Graph
		_, err := Plan(&g, observed, desired)
		if err != nil || len(g.Steps()) != 1 {
			t.Fatalf("without %s: %q, %v", lost, changeLines(&g), err)
		}
		step := g.Steps()[0]
		missing, _ := step.Effect.(MissingRules)
		if step.Resource != api.ResourceSecurityGroupRules || len(missing) != 1 || missing.Egress() != want.egress || missing.TCP(firewall.PortEtcdClient) != want.etcd {
			t.Errorf("without %s: %s lacks %v", lost, step.Resource, step.Effect)
		}
	}
}

func TestNewNodesAreSpreadOverZones(t *testing.T) {
	observed, desired := runningCluster()
	observed.Servers[1].Metadata[metaPrefix+metaZone] = "a"
	desired.Pools[1].Count, desired.Pools[1].Zones = 6, []string{"a", "b", "c"}
	layout, err := Plan(&graph.Graph{}, observed, desired)
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]int{}
	for _, node := range layout.Nodes[1:] {
		got[node.Zone]++
	}
	if !maps.Equal(got, map[string]int{"a": 2, "b": 2, "c": 2}) {
		t.Errorf("got %v", got)
	}
}

func TestTheStateGroupIsDeletedAfterEveryOtherStep(t *testing.T) {
	observed, _ := runningCluster()
	var g graph.Graph
	g.Add(graph.Step{Kind: "a caller's step without a key"})
	PlanTeardown(&g, &Surroundings{Observed: observed}, TeardownOptions{})
	steps := g.Steps()
	last := steps[len(steps)-1]
	if last.Title() != "security group demo-node" || !slices.Contains(changeLines(&g), "delete server demo-w-old") {
		t.Fatalf("got %q", changeLines(&g))
	}
	for _, step := range steps[:len(steps)-1] {
		if !slices.Contains(last.After, step.ID) {
			t.Errorf("it does not wait for %s", step.Title())
		}
	}
}
