package main

import (
	"encoding/json"
	"testing"
)

func TestResultOf(t *testing.T) {
	const (
		other = `{"LeafNodeType": "It", "LeafNodeText": "another", "State": "skipped"}`
		ours  = `{"LeafNodeType": "It", "ContainerHierarchyTexts": ["Drift"], "LeafNodeText": "works", `
		where = `"Location": {"FileName": "/a/drift_test.go", "LineNumber": 7}`
	)
	for report, want := range map[string]result{
		`{"LeafNodeType": "BeforeSuite", "State": "passed"}, ` + other + `, ` + ours + `"State": "passed"}`: {State: passed},
		ours + `"State": "skipped", "Failure": {"Message": "only KWOK", ` + where + `}}`:                    {State: skipped, Reason: "only KWOK (drift_test.go:7)"},
		ours + `"State": "timedout", "Failure": {"Message": "A timeout", "ProgressReport": {"AdditionalReports": ["want\n 1"]}, ` + where + `}}`: {
			State: failed, Reason: "A timeout want 1 (drift_test.go:7)",
		},
		`{"LeafNodeType": "BeforeSuite", "State": "panicked", "Failure": {"ForwardedPanic": "no cluster", ` + where + `}}, ` + ours + `"State": "skipped"}`: {
			State: failed, Reason: "no cluster (drift_test.go:7)",
		},
		other: {State: failed, Reason: "the report does not name it"},
	} {
		var reports []specReport
		if err := json.Unmarshal([]byte("["+report+"]"), &reports); err != nil {
			t.Fatal(err)
		}
		if got := resultOf(spec{name: "Drift works"}, reports); got != want {
			t.Errorf("%s: got %+v, want %+v", report, got, want)
		}
	}
}
