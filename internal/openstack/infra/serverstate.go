package infra

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// Server is what is read of a Nova server.
type Server struct {
	ID        string                              `json:"id"`
	Name      string                              `json:"name"`
	ProjectID string                              `json:"tenant_id"`
	Status    string                              `json:"status"`
	TaskState string                              `json:"OS-EXT-STS:task_state"`
	Zone      string                              `json:"OS-EXT-AZ:availability_zone"`
	Launch    launch                              `json:"OS-SRV-USG:launched_at"`
	Created   time.Time                           `json:"created"`
	HostID    string                              `json:"hostId"`
	Locked    bool                                `json:"locked"`
	Metadata  map[string]string                   `json:"metadata"`
	Addresses map[string]any                      `json:"addresses"`
	Fault     struct{ Message string }            `json:"fault"`
	Flavor    struct{ VCPUs, RAM, Ephemeral int } `json:"flavor"`
	Volumes   []AttachedVolume                    `json:"os-extended-volumes:volumes_attached"`
}

// AttachedVolume is a volume as Nova lists it for a server.
type AttachedVolume struct {
	ID                  string `json:"id"`
	DeleteOnTermination bool   `json:"delete_on_termination"`
}

// launch is Nova's launched_at. Only its null says that a server never ran: a cloud
// whose policy hides the field says nothing.
type launch struct{ never bool }

func (l *launch) UnmarshalJSON(text []byte) error {
	l.never = string(text) == "null"
	return nil
}

// HasAddress reports whether Nova lists that address for the server, on any network.
func (s *Server) HasAddress(text string) bool {
	wanted, err := netip.ParseAddr(text)
	if err != nil {
		return false
	}
	for _, network := range s.Addresses {
		entries, _ := network.([]any)
		for _, entry := range entries {
			fields, _ := entry.(map[string]any)
			listed, _ := fields["addr"].(string)
			if address, _ := netip.ParseAddr(listed); address == wanted {
				return true
			}
		}
	}
	return false
}

// NeverRan reports whether Nova vouches that the server has not run yet.
func (s *Server) NeverRan() bool { return s.Launch.never || s.Status == statusBuild }

// failed servers never ran, so they hold no data.
func (s *Server) failed() bool { return s.Status == statusError && s.NeverRan() }

// useless servers will never run again.
func (s *Server) useless() bool { return s.failed() || s.Deleting() }

// Deleting reports whether the server is being deleted, though its status may not say so yet.
func (s *Server) Deleting() bool { return s.TaskState == "deleting" }

func (s *Server) reason() string {
	if message := strings.TrimSpace(s.Fault.Message); message != "" {
		return ": " + message
	}
	return ""
}

// Off reports whether Nova vouches that the server runs nothing of Talos. One in ERROR may.
func (s *Server) Off() bool { return s.failed() || openstack.ServerOff(s.Status) }

// Holds reports whether the volume is attached to the server.
func (s *Server) Holds(volumeID string) bool {
	return slices.ContainsFunc(s.Volumes, func(volume AttachedVolume) bool { return volume.ID == volumeID })
}

// DoomedVolumes lists the volumes that Nova deletes with the server, if its boot volume is not the only one.
func (s *Server) DoomedVolumes() (ids []string) {
	for _, volume := range s.Volumes {
		if volume.DeleteOnTermination {
			ids = append(ids, volume.ID)
		}
	}
	if len(ids) == 1 && s.volumeGiB() > 0 {
		return nil
	}
	return ids
}

// Markable reports whether Nova takes metadata for the server in its present state.
func (s *Server) Markable() bool {
	return !slices.Contains([]string{statusBuild, statusError, "SHELVED", "SHELVED_OFFLOADED", "RESCUE", "VERIFY_RESIZE", "SOFT_DELETED"}, s.Status)
}

// A server's metadata records what it was built from. The keys are a stored format.
const (
	metaPrefix = "openstack-talos."

	metaOwner      = "owner"
	metaNode       = "node"
	metaPool       = "pool"
	metaZone       = "zone"
	metaPort       = "port"
	metaImage      = "image"
	metaTalos      = "talos"
	metaKubernetes = "kubernetes"
	metaContract   = "contract"
	metaPrivate    = "private-endpoint"
	metaPublic     = "public-endpoint"
	metaFloatingIP = "floating-ip"
	metaVolume     = "volume-gib"
	metaLeaving    = "leaving"
	metaSetting    = "setting."

	// Only on servers that the controller built.
	metaClaim    = "claim"
	metaTemplate = "template"
	metaFlavorID = "flavor-id"
)

// HashedSetting starts a value of Pool.Settings that stands for a longer or secret one.
const HashedSetting = "hmac:"

// metadata is "" for a nil server.
func (s *Server) metadata(key string) string {
	if s == nil {
		return ""
	}
	return s.Metadata[metaPrefix+key]
}

// NodeName is the name that the server was given, and that its host keeps if the server is renamed.
func (s *Server) NodeName() string { return cmp.Or(s.metadata(metaNode), s.Name) }

// Pool is the name of the server's pool.
func (s *Server) Pool() string { return s.metadata(metaPool) }

// Setting returns one field of cluster.yaml as the server was built with it.
func (s *Server) Setting(field string) string { return s.metadata(metaSetting + field) }

func (s *Server) volumeGiB() int {
	size, _ := strconv.Atoi(s.metadata(metaVolume))
	return size
}

// sharedMetadata returns a value that all the cluster's servers share, or "" while it has none.
func (s *Observed) sharedMetadata(key string) string {
	viable := func(server Server) bool { return !server.failed() }
	return cmp.Or(pick.First(s.Servers, viable), pick.First(s.Scaled, viable)).metadata(key)
}

// AskedZone is the zone that the server was put into, or "" if Nova chose.
func (s *Server) AskedZone() string { return s.metadata(metaZone) }

// TalosVersion is what the server was built with, or last upgraded to.
func (s *Server) TalosVersion() string { return s.metadata(metaTalos) }

// FloatingIP is the address that the server has to itself, or "".
func (s *Server) FloatingIP() string { return s.metadata(metaFloatingIP) }

// setMetadata uses PUT, which can be repeated. An empty value reads as no value.
func (p Project) setMetadata(ctx context.Context, serverID string, values map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if err := servers.CreateMetadatum(ctx, p.Compute, serverID, servers.MetadatumOpts{metaPrefix + key: values[key]}).Err; err != nil {
			return err
		}
	}
	return nil
}

// RecordUpgrade notes what a node runs after an upgrade in place.
func (l *Layout) RecordUpgrade(ctx context.Context, node *Node, talos string) error {
	values := map[string]string{metaTalos: talos}
	for _, field := range []string{"extensions", "talos.extensions", "talos.tailscale"} {
		values[metaSetting+field] = node.Pool.Settings[field]
	}
	return l.setMetadata(ctx, node.ServerID, values)
}
