// Package firewall owns the policy of a cluster's security groups: which traffic its nodes admit, and from whom.
package firewall

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// The TCP ports of Kubernetes, Talos and etcd.
const (
	PortKubernetes = 6443
	PortKubelet    = 10250
	PortTalos      = 50000
	PortTrustd     = 50001
	PortEtcdClient = 2379
	PortEtcdPeer   = 2380
)

// PortVXLAN is IANA's UDP port for VXLAN. Calico uses it, and so does Talos's Flannel.
const PortVXLAN = 4789

// The range of NodePorts.
const (
	FirstNodePort = 30000
	LastNodePort  = 32767
)

// The peers that are not a range of the user's. The names of the two groups are stored in the cloud, as their roles.
const (
	Nodes         = "node"
	ControlPlanes = "controlplane"
	Anyone        = "0.0.0.0/0"
)

// Rule is a security group rule.
type Rule struct {
	Egress bool
	// Protocol is "" for all, and Low is 0 for all ports.
	Protocol  string
	Low, High int
	// Peer is a range, Nodes or ControlPlanes.
	Peer string
}

// TCP admits one port.
func TCP(port int, peer string) Rule { return ports("tcp", port, port, peer) }

// ports admits a range of ports.
func ports(protocol string, low, high int, peer string) Rule {
	return Rule{Protocol: protocol, Low: low, High: high, Peer: peer}
}

// Normal writes a rule as Neutron stores and compares it, where all ports are none.
func (r Rule) Normal() Rule {
	if r.Low == 1 && r.High == 65535 {
		r.Low, r.High = 0, 0
	}
	if prefix, err := netip.ParsePrefix(r.Peer); err == nil {
		r.Peer = prefix.Masked().String()
	}
	return r
}

func (r Rule) String() string {
	text := cmp.Or(r.Protocol, "all")
	if r.Low != 0 {
		text += fmt.Sprintf(" %d", r.Low)
	}
	if r.High != r.Low {
		text += fmt.Sprintf("-%d", r.High)
	}
	if r.Egress {
		return text + " to " + r.Peer
	}
	return text + " from " + r.Peer
}

// Purpose says why a rule is there.
type Purpose int

// The purposes.
const (
	TalosProxy Purpose = iota // control planes forward calls to the Talos API of the other nodes
	Kubelet
	Ping
	NodePorts
	KubernetesAPI
	TalosAPI
	Trustd
	Etcd
	CNI
	Custom // the file's network.rules
)

// Opening is a rule of the policy.
type Opening struct {
	Purpose Purpose
	// To is Nodes or ControlPlanes.
	To string
	Rule
}

// Path says how traffic from outside gets to the nodes.
type Path struct {
	// Subnet is the nodes' range.
	Subnet string
	// Balanced is set if a load balancer in that subnet stands before the two APIs.
	Balanced bool
	// Proxied is set if it hides the caller's address, and so holds the allow-lists itself.
	Proxied bool
}

// Policy returns all that the nodes of a cluster admit. It may hold a rule twice.
func Policy(file *spec.Cluster, path Path) []Opening {
	policy := []Opening{
		{TalosProxy, Nodes, TCP(PortTalos, ControlPlanes)},
		{Kubelet, Nodes, TCP(PortKubelet, Nodes)},
		{Ping, Nodes, Rule{Protocol: "icmp", Peer: Nodes}},
		// Amphorae and health monitors are in no group of ours.
		{NodePorts, Nodes, ports("tcp", FirstNodePort, LastNodePort, path.Subnet)},
		{NodePorts, Nodes, ports("udp", FirstNodePort, LastNodePort, path.Subnet)},
		{KubernetesAPI, ControlPlanes, TCP(PortKubernetes, Nodes)},
		{Trustd, ControlPlanes, TCP(PortTrustd, Nodes)},
		{Etcd, ControlPlanes, ports("tcp", PortEtcdClient, PortEtcdPeer, ControlPlanes)},
	}
	return slices.Concat(
		policy,
		forCNI(file.CNI.Name),
		forAPI(KubernetesAPI, PortKubernetes, file.Endpoint.KubernetesAllow(), path),
		forAPI(TalosAPI, PortTalos, file.Endpoint.TalosAllow(), path),
		custom(file),
	)
}

// forCNI returns what the nodes must admit from each other for a CNI.
func forCNI(name string) []Opening {
	between := func(protocol string, port int) Opening {
		return Opening{CNI, Nodes, ports(protocol, port, port, Nodes)}
	}
	switch name {
	case spec.CNICilium:
		return []Opening{between("udp", 8472), between("tcp", 4240), between("tcp", 4244)} // VXLAN, health checks, Hubble
	case spec.CNICalico:
		return []Opening{between("udp", PortVXLAN), between("tcp", 5473)} // Typha
	case spec.CNIKubeOVN:
		return []Opening{
			between("udp", 6081), // Geneve
			{CNI, ControlPlanes, ports("tcp", 6641, 6642, Nodes)},         // OVN's databases
			{CNI, ControlPlanes, ports("tcp", 6643, 6644, ControlPlanes)}, // their Raft
		}
	case spec.CNINone:
		return nil
	}
	return []Opening{between("udp", PortVXLAN)}
}

// forAPI opens one of the two APIs to an allow-list, or to anyone if that is nil.
func forAPI(purpose Purpose, port int, allow []string, path Path) []Opening {
	var peers []string
	if path.Balanced {
		peers = append(peers, path.Subnet)
	}
	switch {
	case path.Proxied:
	case allow == nil:
		peers = append(peers, Anyone)
	default:
		peers = append(peers, allow...)
	}
	return xslices.Map(peers, func(peer string) Opening { return Opening{purpose, ControlPlanes, TCP(port, peer)} })
}

func custom(file *spec.Cluster) []Opening {
	var openings []Opening
	for _, extra := range file.Network.Rules {
		low, high := extra.PortRange()
		for _, peer := range extra.From {
			if peer == spec.FromNodes {
				peer = Nodes
			}
			rule := ports(strings.TrimPrefix(extra.Protocol, "any"), low, high, peer)
			openings = append(openings, Opening{Custom, Nodes, rule})
		}
	}
	return openings
}
