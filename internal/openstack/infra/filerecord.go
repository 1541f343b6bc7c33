package infra

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The record of the file is one text, cut into numbered tags of the state group.
const (
	tagFile = "file-"
	// An older Neutron takes 60 characters in a tag, and a newer one 50 tags on a resource.
	fileTagText  = 60 - len(tagFile+"00=")
	mostFileTags = 30
)

// FileRecord holds a digest of each part of the file, as of the last run that applied all of it.
// Names and digests hold no underscore and no equals sign.
type FileRecord map[string]string

// FileRecord returns the record, which is empty if there is none.
func (s *Observed) FileRecord() FileRecord { return s.tags().fileRecord() }

func (t tags) fileRecord() FileRecord {
	var text strings.Builder
	for _, piece := range slices.Sorted(slices.Values(t.values(tagFile))) {
		_, piece, _ = strings.Cut(piece, "=")
		text.WriteString(piece)
	}
	record := FileRecord{}
	for entry := range strings.SplitSeq(text.String(), "_") {
		if name, digest, ok := strings.Cut(entry, "="); ok {
			record[name] = digest
		}
	}
	return record
}

func (r FileRecord) tags() (all tags) {
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(r)) {
		entries = append(entries, name+"="+r[name])
	}
	for piece := range slices.Chunk([]byte(strings.Join(entries, "_")), fileTagText) {
		all = append(all, fmt.Sprintf("%s%02d=%s", tagFile, len(all), piece))
	}
	return all
}

// Fits reports whether the record leaves room for the state group's other tags.
func (r FileRecord) Fits() bool { return len(r.tags()) <= mostFileTags }

// RecordFile replaces the record in one call. An empty one removes it.
func (l *Layout) RecordFile(ctx context.Context, record FileRecord) error {
	return l.retagStateGroup(ctx, record.tags(), tagFile)
}
