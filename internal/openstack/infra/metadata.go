package infra

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
)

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

func (s *Server) settings() map[string]string {
	settings := map[string]string{}
	for key, value := range s.Metadata {
		if field, ok := strings.CutPrefix(key, metaPrefix+metaSetting); ok {
			settings[field] = value
		}
	}
	return settings
}

func (l *Layout) serverMetadata(node *Node) map[string]string {
	addresses := l.Addresses()
	values := map[string]string{
		metaOwner: l.observed.Owner.String(), metaNode: node.Name, metaPool: node.Pool.Name, metaZone: node.Zone,
		metaPort: node.portID, metaImage: node.Pool.Image.ID, metaFloatingIP: node.FloatingIP,
		metaTalos: l.desired.Versions.Talos, metaKubernetes: l.desired.Versions.Kubernetes, metaContract: l.desired.Versions.Contract,
		metaPrivate: addresses.Private.String(), metaPublic: addresses.Public.String(),
	}
	if node.Pool.VolumeGiB > 0 {
		values[metaVolume] = strconv.Itoa(node.Pool.VolumeGiB)
	}
	for field, value := range node.Pool.Settings {
		values[metaSetting+field] = value
	}
	metadata := map[string]string{}
	for key, value := range values {
		if value != "" {
			metadata[metaPrefix+key] = value
		}
	}
	return metadata
}

// sharedMetadata returns a value that all the cluster's servers share, or "" while it has none.
func (s *Observed) sharedMetadata(key string) string {
	return first(s.Servers, func(server Server) bool { return !server.failed() }).metadata(key)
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
