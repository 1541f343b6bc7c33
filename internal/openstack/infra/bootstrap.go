package infra

import (
	"context"
	"slices"
	"strings"
)

// The bootstrap is recorded in tags of the state group, which outlives the servers.
const (
	tagChosen = "bootstrap-on="
	tagDone   = "bootstrap-done"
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
	stateGroup := s.securityGroup(roleNode)
	if stateGroup == nil {
		return Bootstrap{}
	}
	record := Bootstrap{Done: slices.Contains(stateGroup.Tags, tagDone)}
	for _, tag := range stateGroup.Tags {
		if id, ok := strings.CutPrefix(tag, tagChosen); ok {
			record.Chosen = append(record.Chosen, id)
		}
	}
	return record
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
