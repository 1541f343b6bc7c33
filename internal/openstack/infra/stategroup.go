package infra

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/attributestags"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// The group of all nodes is the cluster's state group. It is made before any other resource and
// deleted after all of them, so one list of security groups tells which clusters a project holds.
// Its mark records the endpoint. Its tags, a stored format, record what must outlive the servers.
const (
	// The bootstrap.
	tagChosen = "bootstrap-on="
	tagDone   = "bootstrap-done"

	// The versions, for a restore after all servers are gone.
	tagTalos      = "talos="
	tagKubernetes = "kubernetes="
	tagContract   = "contract="

	// An unfinished restore.
	tagRestore   = "restore-"
	tagRestoreOf = tagRestore + "of="
	tagRestoreOn = tagRestore + "on="

	// tagOwnDiscovery stays for as long as the cluster lasts.
	tagOwnDiscovery = "own-discovery"
	// tagProtected is here so that it holds for every copy of the file, and without any.
	tagProtected = "deletion-protection"
	// tagSerial records that this Octavia never finishes what is nested in a create call.
	tagSerial = "octavia-serial"
)

// tags are those of the state group.
type tags []string

func (s *Observed) tags() tags { return cmp.Or(s.securityGroup(roleNode), &groups.SecGroup{}).Tags }

// values returns the rest of each tag that starts with the prefix.
func (t tags) values(prefix string) (values []string) {
	for _, tag := range t {
		if value, ok := strings.CutPrefix(tag, prefix); ok {
			values = append(values, value)
		}
	}
	return values
}

// value returns the last of values, or "".
func (t tags) value(prefix string) string {
	if values := t.values(prefix); len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// retagStateGroup puts tags in the place of those with one of the prefixes, in one call.
func (l *Layout) retagStateGroup(ctx context.Context, tags []string, prefixes ...string) error {
	l.tagging.Lock()
	defer l.tagging.Unlock()
	held, err := attributestags.List(ctx, l.Network, "security-groups", l.nodeGroupID).Extract()
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(held, func(tag string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(tag, prefix) })
	})
	return attributestags.ReplaceAll(ctx, l.Network, "security-groups", l.nodeGroupID, attributestags.ReplaceAllOpts{Tags: append(others, tags...)}).Err
}

func (l *Layout) tagStateGroup(ctx context.Context, tag string) error {
	l.tagging.Lock()
	defer l.tagging.Unlock()
	return attributestags.Add(ctx, l.Network, "security-groups", l.nodeGroupID, tag).ExtractErr()
}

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
	held := s.tags()
	return Bootstrap{Chosen: held.values(tagChosen), Done: slices.Contains(held, tagDone)}
}

// RecordChosen must succeed before a server is told to start etcd.
func (l *Layout) RecordChosen(ctx context.Context, serverID string) error {
	return l.tagStateGroup(ctx, tagChosen+serverID)
}

// RecordDone notes that etcd has run, so that no later run starts an empty one.
func (l *Layout) RecordDone(ctx context.Context) error {
	if err := l.RecordVersions(ctx, l.desired.Versions); err != nil {
		return err
	}
	return l.tagStateGroup(ctx, tagDone)
}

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

// RecordedVersions returns the versions that the last finished upgrade, or else the bootstrap, left.
func (s *Observed) RecordedVersions() Versions {
	held := s.tags()
	return Versions{Talos: held.value(tagTalos), Kubernetes: held.value(tagKubernetes), Contract: held.value(tagContract)}
}

// RecordVersions replaces the versions in one call, and keeps every other tag.
func (l *Layout) RecordVersions(ctx context.Context, versions Versions) error {
	tags := []string{tagTalos + versions.Talos, tagKubernetes + versions.Kubernetes, tagContract + versions.Contract}
	return l.retagStateGroup(ctx, tags, tagTalos, tagKubernetes, tagContract)
}

// Protected reports whether the cloud records that the cluster must not be removed.
func (s *Observed) Protected() bool { return slices.Contains(s.tags(), tagProtected) }

// UnprotectCommand lifts the protection of a cluster that has it, without an `up`.
func (s *Observed) UnprotectCommand() string {
	return "openstack security group unset --tag " + tagProtected + " " + s.securityGroup(roleNode).ID
}

func (l *Layout) planProtection() {
	step := graph.Step{ID: graph.NewKey("deletion protection"), Resource: api.ResourceDeletionProtection, After: []graph.Key{stepStateGroup}}
	switch wanted, held := l.desired.Spec.DeletionProtection, l.observed.Protected(); {
	case wanted && !held:
		step.Action, step.Detail = graph.Create, "makes `down` refuse, from any copy of the file"
		l.add(step, func(ctx context.Context) error { return l.tagStateGroup(ctx, tagProtected) })
	case held && !wanted && !l.desired.KeepProtection:
		step.Action, step.Detail, step.Disruptive = graph.Delete, "the file does not set deletionProtection: true", true
		l.add(step, func(ctx context.Context) error {
			l.tagging.Lock()
			defer l.tagging.Unlock()
			return gone(attributestags.Delete(ctx, l.Network, "security-groups", l.nodeGroupID, tagProtected).ExtractErr())
		})
	}
}
