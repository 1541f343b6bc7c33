package infra

import (
	"context"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/attributestags"
)

// The bootstrap is recorded in tags of the anchor, which outlives the servers.
const (
	tagChosen = "bootstrap-on="
	// The versions are there too, for a restore after all servers are gone.
	tagTalos, tagKubernetes, tagContract = "talos=", "kubernetes=", "contract="
	tagDone                              = "bootstrap-done"
)

// Bootstrap is the cloud's record of etcd's first start.
type Bootstrap struct {
	// Chosen holds the servers that may have been told to start etcd.
	Chosen []string
	Done   bool
}

// Begun reports whether a node may ever have been part of a running cluster.
func (b Bootstrap) Begun() bool { return b.Done || len(b.Chosen) > 0 }

// Bootstrap returns the record.
func (s *Observed) Bootstrap() Bootstrap {
	anchor := s.securityGroup(roleNode)
	if anchor == nil {
		return Bootstrap{}
	}
	record := Bootstrap{Done: slices.Contains(anchor.Tags, tagDone)}
	for _, tag := range anchor.Tags {
		if id, ok := strings.CutPrefix(tag, tagChosen); ok {
			record.Chosen = append(record.Chosen, id)
		}
	}
	return record
}

// RecordChosen must succeed before a server is told to start etcd.
func (l *Layout) RecordChosen(ctx context.Context, serverID string) error {
	return l.tagAnchor(ctx, tagChosen+serverID)
}

// RecordDone notes that etcd has run, so that no later run starts an empty one.
func (l *Layout) RecordDone(ctx context.Context) error {
	if err := l.RecordVersions(ctx, l.desired.Versions); err != nil {
		return err
	}
	return l.tagAnchor(ctx, tagDone)
}

// RecordedVersions returns the versions that the last finished upgrade, or else the bootstrap, left.
func (s *Observed) RecordedVersions() Versions {
	var found Versions
	if anchor := s.securityGroup(roleNode); anchor != nil {
		for _, tag := range anchor.Tags {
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
	return l.retagAnchor(ctx, tags, tagTalos, tagKubernetes, tagContract)
}

// retagAnchor puts tags in the place of those with one of the prefixes, in one call.
func (l *Layout) retagAnchor(ctx context.Context, tags []string, prefixes ...string) error {
	l.tagging.Lock()
	defer l.tagging.Unlock()
	held, err := attributestags.List(ctx, l.observed.Network, "security-groups", l.nodeGroupID).Extract()
	if err != nil {
		return err
	}
	others := where(held, func(tag string) bool {
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(tag, prefix) })
	})
	return attributestags.ReplaceAll(ctx, l.observed.Network, "security-groups", l.nodeGroupID, attributestags.ReplaceAllOpts{Tags: append(others, tags...)}).Err
}

func (l *Layout) tagAnchor(ctx context.Context, tag string) error {
	l.tagging.Lock()
	defer l.tagging.Unlock()
	return attributestags.Add(ctx, l.observed.Network, "security-groups", l.nodeGroupID, tag).ExtractErr()
}
