package infra

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// A server's metadata records what it was built from. The keys are a stored format.
const (
	factPrefix = "openstack-talos."

	factOwner      = "owner"
	factNode       = "node"
	factPool       = "pool"
	factZone       = "zone"
	factPort       = "port"
	factImage      = "image"
	factTalos      = "talos"
	factKubernetes = "kubernetes"
	factContract   = "contract"
	factPrivate    = "private-endpoint"
	factPublic     = "public-endpoint"
	factFloatingIP = "floating-ip"
	factVolume     = "volume-gib"
	factLeaving    = "leaving"
	factSetting    = "setting."
)

// HashedSetting starts a value of Pool.Settings that stands for a longer or secret one.
const HashedSetting = "hmac:"

// Server is what is read of a Nova server.
type Server struct {
	ID        string                   `json:"id"`
	Name      string                   `json:"name"`
	ProjectID string                   `json:"tenant_id"`
	Status    string                   `json:"status"`
	TaskState string                   `json:"OS-EXT-STS:task_state"`
	Zone      string                   `json:"OS-EXT-AZ:availability_zone"`
	Launch    launch                   `json:"OS-SRV-USG:launched_at"`
	Locked    bool                     `json:"locked"`
	Metadata  map[string]string        `json:"metadata"`
	Fault     struct{ Message string } `json:"fault"`
	Flavor    struct{ VCPUs, RAM int } `json:"flavor"`
	Volumes   []struct {
		ID                  string `json:"id"`
		DeleteOnTermination bool   `json:"delete_on_termination"`
	} `json:"os-extended-volumes:volumes_attached"`
}

// launch is Nova's launched_at. Only its null says that a server never ran: a cloud
// whose policy hides the field says nothing.
type launch struct{ never bool }

func (l *launch) UnmarshalJSON(text []byte) error {
	l.never = string(text) == "null"
	return nil
}

// NeverRan reports whether Nova vouches that the server has not run yet.
func (s *Server) NeverRan() bool { return s.Launch.never || s.Status == statusBuild }

// metadata is "" for a nil server.
func (s *Server) metadata(key string) string {
	if s == nil {
		return ""
	}
	return s.Metadata[factPrefix+key]
}

// NodeName is the name that the server was given, and that its host keeps if the server is renamed.
func (s *Server) NodeName() string { return cmp.Or(s.metadata(factNode), s.Name) }

// Pool is the name of the server's pool.
func (s *Server) Pool() string { return s.metadata(factPool) }

// Setting returns one field of cluster.yaml as the server was built with it.
func (s *Server) Setting(field string) string { return s.metadata(factSetting + field) }

// failed servers never ran, so they hold no data.
func (s *Server) failed() bool { return s.Status == statusError && s.NeverRan() }

func (s *Server) volumeGiB() int {
	size, _ := strconv.Atoi(s.metadata(factVolume))
	return size
}

// leaving servers are being deleted, though their status does not say so yet.
func (s *Server) leaving() bool { return s.TaskState == "deleting" }

func (s *Server) reason() string {
	if message := strings.TrimSpace(s.Fault.Message); message != "" {
		return ": " + message
	}
	return ""
}

func (s *Server) settings() map[string]string {
	settings := map[string]string{}
	for key, value := range s.Metadata {
		if field, ok := strings.CutPrefix(key, factPrefix+factSetting); ok {
			settings[field] = value
		}
	}
	return settings
}

func (l *Layout) serverFacts(node *Node) map[string]string {
	addresses := l.Addresses()
	facts := map[string]string{
		factOwner: l.observed.Owner.String(), factNode: node.Name, factPool: node.Pool.Name, factZone: node.Zone,
		factPort: node.portID, factImage: node.Pool.Image.ID, factFloatingIP: node.FloatingIP,
		factTalos: l.desired.Versions.Talos, factKubernetes: l.desired.Versions.Kubernetes, factContract: l.desired.Versions.Contract,
		factPrivate: addresses.Private.String(), factPublic: addresses.Public.String(),
	}
	if node.Pool.VolumeGiB > 0 {
		facts[factVolume] = strconv.Itoa(node.Pool.VolumeGiB)
	}
	for field, value := range node.Pool.Settings {
		facts[factSetting+field] = value
	}
	metadata := map[string]string{}
	for key, value := range facts {
		if value != "" {
			metadata[factPrefix+key] = value
		}
	}
	return metadata
}

// fact returns a fact that all the cluster's servers share, or "" while it has none.
func (s *Observed) fact(key string) string {
	return first(s.Servers, func(server Server) bool { return !server.failed() }).metadata(key)
}

// Address returns the fixed address of one of the cluster's servers, or "".
func (s *Observed) Address(server Server) string {
	for _, port := range s.Ports {
		if port.ID == server.metadata(factPort) {
			return ipv4Of(port).IPAddress
		}
	}
	return ""
}

// SubnetID returns the subnet that the nodes are on, or "" while there is no port.
func (s *Observed) SubnetID() string {
	if port := first(s.Ports, func(p ports.Port) bool { return portRole(p) == "" && ipv4Of(p).SubnetID != "" }); port != nil {
		return ipv4Of(*port).SubnetID
	}
	return ""
}

// TalosAccess returns what Layout.TalosEndpoints gave when the servers were
// built, and the address of one control plane.
func (s *Observed) TalosAccess() (endpoints []string, node string) {
	endpoint, _ := s.Endpoint()
	for _, server := range where(s.Launched(), func(server Server) bool { return server.Pool() == spec.ControlPlanePool }) {
		node = cmp.Or(node, s.Address(server))
		endpoints = append(endpoints, cmp.Or(server.metadata(factFloatingIP), s.Address(server)))
	}
	if endpoint.Backend == BackendLoadBalancer {
		endpoints = []string{s.PublicAddress()}
	}
	return endpoints, node
}

// AskedZone is the zone that the server was put into, or "" if Nova chose.
func (s *Server) AskedZone() string { return s.metadata(factZone) }

// TalosVersion is what the server was built with, or last upgraded to.
func (s *Server) TalosVersion() string { return s.metadata(factTalos) }

// FloatingIP is the address that the server has to itself, or "".
func (s *Server) FloatingIP() string { return s.metadata(factFloatingIP) }

// PrivateAddress returns the endpoint that the nodes use, or "" while there is no server.
func (s *Observed) PrivateAddress() string { return s.fact(factPrivate) }
