package firewall

import (
	"slices"
	"testing"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func TestPolicy(t *testing.T) {
	const subnet = "10.0.0.0/24"
	listed := spec.Cluster{Endpoint: spec.Endpoint{Allow: []string{"192.0.2.0/24"}}}
	custom := spec.Cluster{Network: spec.Network{Rules: []spec.Rule{
		{Protocol: "any", From: []string{spec.FromNodes}},
		{Protocol: "udp", Ports: "53", From: []string{"192.0.2.0/24"}},
	}}}
	for name, c := range map[string]struct {
		file    spec.Cluster
		path    Path
		purpose Purpose
		want    []string
	}{
		"no list": {spec.Cluster{}, Path{}, TalosAPI, []string{"controlplane: tcp 50000 from 0.0.0.0/0"}},
		"a list":  {listed, Path{}, TalosAPI, []string{"controlplane: tcp 50000 from 192.0.2.0/24"}},
		"a load balancer that keeps the caller's address": {
			listed, Path{Subnet: subnet, Balanced: true}, TalosAPI,
			[]string{"controlplane: tcp 50000 from " + subnet, "controlplane: tcp 50000 from 192.0.2.0/24"},
		},
		"a proxy": {
			listed, Path{Subnet: subnet, Balanced: true, Proxied: true}, KubernetesAPI,
			[]string{"controlplane: tcp 6443 from node", "controlplane: tcp 6443 from " + subnet},
		},
		"etcd":   {listed, Path{}, Etcd, []string{"controlplane: tcp 2379-2380 from controlplane"}},
		"no CNI": {spec.Cluster{CNI: spec.CNI{Name: spec.CNINone}}, Path{}, CNI, nil},
		"Kube-OVN": {
			spec.Cluster{CNI: spec.CNI{Name: spec.CNIKubeOVN}}, Path{}, CNI,
			[]string{"node: udp 6081 from node", "controlplane: tcp 6641-6642 from node", "controlplane: tcp 6643-6644 from controlplane"},
		},
		"the file's rules": {custom, Path{}, Custom, []string{"node: all from node", "node: udp 53 from 192.0.2.0/24"}},
	} {
		var got []string
		for _, opening := range Policy(&c.file, c.path) {
			if opening.Purpose == c.purpose {
				got = append(got, opening.To+": "+opening.String())
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestNormal(t *testing.T) {
	for given, want := range map[Rule]Rule{
		{Protocol: "tcp", Low: 1, High: 65535, Peer: Nodes}: {Protocol: "tcp", Peer: Nodes},
		TCP(1, "192.0.2.7/24"):                              TCP(1, "192.0.2.0/24"),
	} {
		if got := given.Normal(); got != want {
			t.Errorf("%s: got %s, want %s", given, got, want)
		}
	}
}
