package reconcile

import (
	"net/netip"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

// configure makes the machine config of one node, new or running.
func (b *basis) configure(subject roll.Subject, addresses infra.Addresses) ([]byte, error) {
	in, err := b.configInput(subject, addresses)
	if err != nil {
		return nil, err
	}
	text, err := machineconfig.ForNode(in, subject.Pool, subject.Name)
	if err != nil {
		return nil, err
	}
	return machineconfig.Sign(text, b.Secrets)
}

func (b *basis) configInput(subject roll.Subject, addresses infra.Addresses) (in machineconfig.Input, err error) {
	desired := b.resolved.Desired
	in = machineconfig.Input{
		Cluster: b.file, Secrets: b.Secrets, Components: subject.Components,
		Contract: desired.Versions.Contract, TalosVersion: subject.Talos, KubernetesVersion: desired.Versions.Kubernetes,
		Endpoint: addresses.Private, NodeSubnet: addresses.Subnet, SANs: []string{addresses.Public.String(), subject.FloatingIP},
		SharedVIP: desired.Endpoint.Backend == infra.BackendSharedIP, ProjectID: b.Observed.ProjectID, StaticNetworks: b.resolved.StaticNetworks,
		EndpointURL: b.Observed.EndpointURL(), Running: subject.Running,
		// A node needs its auth key only to join, and keys expire.
		TailscaleKey: machineconfig.TailscaleKeyOf(subject.Running),
	}
	if in.TailscaleKey == "" {
		in.TailscaleKey, err = b.tailscaleKey()
	}
	return in, err
}

// newSubject describes a node that is built with the desired versions.
func (b *basis) newSubject(node *infra.Node) roll.Subject {
	return roll.Subject{Name: node.Name, FloatingIP: node.FloatingIP, Pool: node.Pool.NodePool, Talos: b.resolved.Desired.Versions.Talos}
}

// userData makes what a new server boots with.
func (b *basis) userData(node *infra.Node, addresses infra.Addresses) ([]byte, error) {
	subject := b.newSubject(node)
	if b.running() {
		subject.Components = b.decision.Components
	}
	config, err := b.configure(subject, addresses)
	if err != nil {
		return nil, err
	}
	if config, err = machineconfig.First(b.file, b.Secrets, node.Name, config); err != nil {
		return nil, err
	}
	return machineconfig.UserData(config)
}

// observedAddresses are those that the run starts from. One that the cloud lacks is the zero Addr.
func (b *basis) observedAddresses() infra.Addresses {
	addresses := infra.Addresses{Subnet: b.resolved.Desired.Subnet()}
	addresses.Private, _ = netip.ParseAddr(b.Observed.PrivateAddress())
	addresses.Public, _ = netip.ParseAddr(b.Observed.PublicAddress())
	return addresses
}
