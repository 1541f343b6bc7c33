package graph

import "testing"

func TestNeedsIsThePeakAndNotTheSum(t *testing.T) {
	var g Graph
	cores := func(n int) map[string]int { return map[string]int{"cores": n} }
	// Two large servers give way to two small ones, each new one first.
	g.Add(Step{ID: NewKey("new 1"), Needs: cores(2)})
	g.Add(Step{ID: NewKey("old 1"), Needs: cores(-8), After: []Key{NewKey("new 1")}})
	g.Add(Step{ID: NewKey("new 2"), Also: NewKey("last"), Needs: cores(2), After: []Key{NewKey("old 1")}})
	g.Add(Step{ID: NewKey("old 2"), Needs: cores(-8), After: []Key{NewKey("last")}})
	if got := g.Needs()["cores"]; got != 2 {
		t.Errorf("the roll needs %d cores, want 2", got)
	}
	g.Add(Step{ID: NewKey("unrelated"), Needs: cores(3)})
	if got := g.Needs()["cores"]; got != 5 {
		t.Errorf("with a server that may come at any time it needs %d cores, want 5", got)
	}
}
