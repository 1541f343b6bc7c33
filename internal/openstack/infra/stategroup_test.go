package infra

import (
	"reflect"
	"testing"
)

func TestTheRecordsInTheTagsOfTheStateGroup(t *testing.T) {
	type records struct {
		Bootstrap               Bootstrap
		Versions                Versions
		Restore                 Restore
		Protected, OwnDiscovery bool
	}
	read := func(s *Observed) records {
		return records{s.Bootstrap(), s.RecordedVersions(), s.Restore(), s.Protected(), s.OwnDiscovery()}
	}
	if got := read(&Observed{}); !reflect.DeepEqual(got, records{}) {
		t.Errorf("without a state group: got %+v", got)
	}

	observed, _ := runningCluster()
	observed.SecurityGroups[0].Tags = []string{
		"bootstrap-on=a", "team=talos=v0", "bootstrap-on=b", "bootstrap-done", "talos=v1.13.9", "kubernetes=1.36.3", "contract=v1.13",
		"restore-of=abc", "restore-on=c", "deletion-protection", "own-discovery",
	}
	observed.SecurityGroups[1].Tags = []string{"bootstrap-on=not-the-state-group"}
	want := records{
		Bootstrap: Bootstrap{Chosen: []string{"a", "b"}, Done: true},
		Versions:  Versions{Talos: "v1.13.9", Kubernetes: "1.36.3", Contract: "v1.13"},
		Restore:   Restore{Snapshot: "abc", Chosen: "c"},
		Protected: true, OwnDiscovery: true,
	}
	if got := read(observed); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
