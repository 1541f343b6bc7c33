package infra

import (
	"cmp"
	"net/netip"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Backend is what holds the private address of the Kubernetes API.
type Backend string

// The backends.
const (
	BackendLoadBalancer Backend = "loadBalancer"
	// BackendSharedIP is an address that Talos moves between the control planes.
	BackendSharedIP Backend = "sharedIP"
	// BackendNode is the first control plane itself, where neither of the others can be had.
	BackendNode Backend = "node"
	// BackendExternal is whatever an adopted cluster has that the cloud does not show, such as a proxy of the user's.
	BackendExternal Backend = "external"
)

// talosPath is where this machine reaches the Talos API.
type talosPath string

const (
	talosAtEndpoint talosPath = "endpoint"
	// talosAtFloating and talosAtFixed are the control planes' own addresses.
	talosAtFloating talosPath = "floating"
	talosAtFixed    talosPath = "fixed"
)

// ProviderOVN is the Octavia provider that keeps the client's address.
const ProviderOVN = "ovn"

// Endpoint is how the APIs are reached. It is recorded in the cloud and then sticks.
type Endpoint struct {
	Mode    spec.Mode
	Backend Backend
	// Provider is Octavia's, if the backend is a load balancer.
	Provider string
	// Adopted says that the endpoint is the user's, and is taken as it is.
	Adopted bool

	// Only an adopted one has these. nodePorts names the protocols in which the user's groups admit the subnet to NodePorts.
	talos     talosPath
	nodePorts string
}

// attributes are the endpoint's record, in the mark of the state group.
func (e Endpoint) attributes() []string {
	pairs := []string{"mode", string(e.Mode), "front", string(e.Backend), "provider", e.Provider}
	if e.Adopted {
		pairs = append(pairs, "adopted", "true", "talos", string(e.talos), "nodeports", e.nodePorts)
	}
	return pairs
}

func (e Endpoint) talosPath() talosPath {
	switch {
	case e.talos != "":
		return e.talos
	case e.Backend == BackendLoadBalancer:
		return talosAtEndpoint
	case e.Floating():
		return talosAtFloating
	}
	return talosAtFixed
}

// TalosName returns the name that every node's certificate has, given the private address. It is "" for
// an adopted cluster, whose certificates are only known to name the addresses that are dialled.
func (e Endpoint) TalosName(private string) string {
	if e.Adopted {
		return ""
	}
	return private
}

// Floating reports whether the APIs are behind floating IPs.
func (e Endpoint) Floating() bool { return e.Mode != spec.ModeDirect }

// Proxied reports whether connections reach the nodes from a load balancer's
// own address, so that only its listeners can tell who the client is.
func (e Endpoint) Proxied() bool {
	return e.Backend == BackendLoadBalancer && e.Provider != ProviderOVN
}

// Addresses are what certificates and machine configs are made from.
type Addresses struct {
	Subnet netip.Prefix
	// Private is the endpoint that the nodes use.
	Private netip.Addr
	// Public is the endpoint's floating IP, or Private if it has none.
	Public netip.Addr
}

// Endpoint returns the endpoint that the cluster was started with, if it was.
func (s *Observed) Endpoint() (Endpoint, bool) {
	stateGroup := s.securityGroup(roleNode)
	if stateGroup == nil {
		return Endpoint{}, false
	}
	_, attributes, _ := owner.Parse(stateGroup.Description)
	return Endpoint{
		Mode: spec.Mode(attributes["mode"]), Backend: Backend(attributes["front"]), Provider: attributes["provider"],
		Adopted: attributes["adopted"] != "", talos: talosPath(attributes["talos"]), nodePorts: attributes["nodeports"],
	}, true
}

// PrivateAddress returns the endpoint that the nodes use, or "" while there is no server.
func (s *Observed) PrivateAddress() string {
	return cmp.Or(s.tags().value(tagPrivate), s.sharedMetadata(metaPrivate))
}

// TalosAccess returns what Layout.TalosEndpoints gave when the servers were
// built, and the address of one control plane.
func (s *Observed) TalosAccess() (endpoints []string, node string) {
	endpoint, _ := s.Endpoint()
	for _, server := range ControlPlaneServers(s.Launched()) {
		node = cmp.Or(node, s.Address(server))
		address := s.Address(server)
		if endpoint.talosPath() == talosAtFloating {
			address = cmp.Or(server.FloatingIP(), address)
		}
		endpoints = append(endpoints, address)
	}
	if endpoint.talosPath() == talosAtEndpoint {
		endpoints = []string{s.PublicAddress()}
	}
	return endpoints, node
}

// AfterAddresses are the steps that fix the addresses of the endpoint and the control planes.
func AfterAddresses() []graph.Key {
	return []graph.Key{stepVIP, stepFloatingIPs, stepControlPlanePorts}
}

// Addresses may be called once the steps of AfterAddresses are done.
func (l *Layout) Addresses() Addresses {
	addresses := l.addresses
	if !l.desired.Endpoint.Floating() {
		addresses.Public = addresses.Private
	}
	return addresses
}

// AfterEndpoint are the steps after which the endpoint lets traffic through.
func AfterEndpoint() []graph.Key {
	return append(AfterAddresses(), stepRouter, stepInterface, stepEndpoint, stepLoadBalancer)
}

// TalosEndpoints returns the addresses at which this machine reaches the Talos API of those control planes.
// Talos's shared address is never one: it does not exist until etcd runs.
func (l *Layout) TalosEndpoints(controlPlanes []*Node) []string {
	path := l.desired.Endpoint.talosPath()
	if path == talosAtEndpoint {
		return []string{l.Addresses().Public.String()}
	}
	var endpoints []string
	for _, node := range controlPlanes {
		if path == talosAtFixed {
			endpoints = append(endpoints, node.Address)
		} else if node.FloatingIP != "" {
			endpoints = append(endpoints, node.FloatingIP)
		}
	}
	return endpoints
}

// TalosName is that of the endpoint. It may be called when Addresses may.
func (l *Layout) TalosName() string {
	return l.desired.Endpoint.TalosName(l.addresses.Private.String())
}

// exposedAPI is one of the two APIs, and who may reach it; nil is anyone.
type exposedAPI struct {
	name  string
	port  int
	allow []string
}

func (l *Layout) apis() []exposedAPI {
	endpoint := l.desired.Spec.Endpoint
	return []exposedAPI{{"kubernetes", firewall.PortKubernetes, endpoint.KubernetesAllow()}, {"talos", firewall.PortTalos, endpoint.TalosAllow()}}
}
