package infra

import (
	"cmp"
	"context"
	"strings"
)

// The versions are in tags of the state group too, for a restore after all servers are gone.
const (
	tagTalos      = "talos="
	tagKubernetes = "kubernetes="
	tagContract   = "contract="
)

// Versions are what the nodes run.
type Versions struct {
	Talos, Kubernetes string
	// Contract is the layout of the machine configs.
	Contract string
}

// Versions returns what is on record. It is empty while the cluster has no server.
func (s *Observed) Versions() Versions {
	recorded := s.RecordedVersions()
	return Versions{
		Talos:      cmp.Or(recorded.Talos, s.sharedMetadata(metaTalos)),
		Kubernetes: cmp.Or(recorded.Kubernetes, s.sharedMetadata(metaKubernetes)),
		Contract:   cmp.Or(recorded.Contract, s.sharedMetadata(metaContract)),
	}
}

// NewNodeVersions returns what new nodes get: the decided versions, else those on record.
func (m Membership) NewNodeVersions(observed *Observed) Versions {
	versions := observed.Versions()
	versions.Talos = cmp.Or(m.Versions.Talos, versions.Talos)
	versions.Kubernetes = cmp.Or(m.Versions.Kubernetes, versions.Kubernetes)
	return versions
}

// RecordUpgrade notes what a node runs after an upgrade in place.
func (l *Layout) RecordUpgrade(ctx context.Context, node *Node, talos string) error {
	values := map[string]string{metaTalos: talos}
	for _, field := range []string{"extensions", "talos.extensions", "talos.tailscale"} {
		values[metaSetting+field] = node.Pool.Settings[field]
	}
	return l.observed.setMetadata(ctx, node.ServerID, values)
}

// RecordedVersions returns the versions that the last finished upgrade, or else the bootstrap, left.
func (s *Observed) RecordedVersions() Versions {
	var found Versions
	if stateGroup := s.securityGroup(roleNode); stateGroup != nil {
		for _, tag := range stateGroup.Tags {
			for prefix, field := range map[string]*string{tagTalos: &found.Talos, tagKubernetes: &found.Kubernetes, tagContract: &found.Contract} {
				if version, ok := strings.CutPrefix(tag, prefix); ok {
					*field = version
				}
			}
		}
	}
	return found
}

// RecordVersions replaces the versions in one call, and keeps every other tag.
func (l *Layout) RecordVersions(ctx context.Context, versions Versions) error {
	tags := []string{tagTalos + versions.Talos, tagKubernetes + versions.Kubernetes, tagContract + versions.Contract}
	return l.retagStateGroup(ctx, tags, tagTalos, tagKubernetes, tagContract)
}
