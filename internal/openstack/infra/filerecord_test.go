package infra

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestFileRecordInTags(t *testing.T) {
	record := FileRecord{}
	for i := 0; record.Fits(); i++ {
		held := append(record.tags(), tagDone, tagTalos+"v1.13.9")
		// Neutron keeps no order.
		slices.Reverse(held)
		if got := held.fileRecord(); !maps.Equal(got, record) {
			t.Fatalf("got %v from %q, want %v", got, held, record)
		}
		if slices.ContainsFunc(held, func(tag string) bool { return len(tag) > 60 || strings.ContainsAny(tag, ",/") }) {
			t.Fatalf("Neutron would refuse one of %q", held)
		}
		record[fmt.Sprintf("addon:monitoring:exporter-%d", i)] = fmt.Sprintf("%08x", i)
	}
	if len(record) < 40 {
		t.Errorf("only %d add-ons fit", len(record))
	}
}
