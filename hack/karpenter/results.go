package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
)

// The ways in which a spec ends.
const (
	passed  = "passed"
	failed  = "failed"
	skipped = "skipped"
	notRun  = "not run"
)

// result is how a spec ended.
type result struct {
	Name, State, Reason string
	Took                time.Duration
	// Damage is what the lab found wrong after a spec that passed. The suite looks neither at the cloud nor at our pod.
	Damage string
}

func (r result) good() bool { return (r.State == passed || r.State == skipped) && r.Damage == "" }

// resultOf picks a spec's result from the report of a run that was focused on it.
func resultOf(one spec, reports []specReport) result {
	for _, report := range reports {
		// A suite that cannot start gives its reason in a node of its own, before the specs.
		if report.name() != one.name && (report.LeafNodeType == "It" || report.State == passed) {
			continue
		}
		state := failed
		if report.State == passed || report.State == skipped {
			state = report.State
		}
		return result{State: state, Reason: report.reason(), Took: report.RunTime}
	}
	return result{State: failed, Reason: "the report does not name it"}
}

func (s *suite) store(one spec, r result) error {
	r.Name = one.name
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(s.file(one, ".json"), text, 0o600)
}

// result returns a spec's last result.
func (s *suite) result(one spec) (r result) {
	text, err := os.ReadFile(s.file(one, ".json"))
	if err != nil || json.Unmarshal(text, &r) != nil || r.Name != one.name {
		return result{State: notRun}
	}
	return r
}

func (s *suite) print(w io.Writer, specs []spec) {
	counts := map[string]int{}
	for _, one := range slices.SortedFunc(slices.Values(specs), func(a, b spec) int { return cmp.Compare(a.id, b.id) }) {
		r := s.result(one)
		counts[r.State]++
		if r.State == notRun {
			continue
		}
		fmt.Fprintf(w, "%s %-7s %6s  %s\n", one.id, r.State, r.Took.Round(time.Second), one.name)
		if why := strings.TrimSpace(r.Reason + " " + r.Damage); why != "" {
			fmt.Fprintf(w, "    %s\n", why)
		}
	}
	fmt.Fprintf(w, "\nOf %d specs: %d passed, %d failed, %d skipped, %d not run.\n",
		len(specs), counts[passed], counts[failed], counts[skipped], counts[notRun])
}
