package graph

import "testing"

func TestNeedsIsThePeakAndNotTheSum(t *testing.T) {
	var g Graph
	cores := func(n int) map[string]int { return map[string]int{"cores": n} }
	// Two large servers give way to two small ones, each new one first.
	g.Add(Step{ID: "new 1", Needs: cores(2)})
	g.Add(Step{ID: "old 1", Needs: cores(-8), After: []string{"new 1"}})
	g.Add(Step{ID: "new 2", Also: "last", Needs: cores(2), After: []string{"old 1"}})
	g.Add(Step{ID: "old 2", Needs: cores(-8), After: []string{"last"}})
	if got := g.Needs()["cores"]; got != 2 {
		t.Errorf("the roll needs %d cores, want 2", got)
	}
	g.Add(Step{ID: "unrelated", Needs: cores(3)})
	if got := g.Needs()["cores"]; got != 5 {
		t.Errorf("with a server that may come at any time it needs %d cores, want 5", got)
	}
}
