package graph

import (
	"context"
	"log/slog"
	"slices"
)

// Log writes a debug record for each step, with the steps that it waits for.
// It names a step by its action and title, as one subject can have several steps.
func (g *Graph) Log(ctx context.Context, log *slog.Logger) {
	name := func(step *Step) string { return string(step.Action) + " " + step.Title() }
	for _, step := range g.steps {
		after := []string{}
		for _, id := range step.After {
			for _, before := range g.byID[id] {
				after = append(after, name(before))
			}
		}
		slices.Sort(after)
		log.DebugContext(ctx, "planned step",
			"step", name(step), "detail", step.Detail, "disruptive", step.Disruptive, "after", slices.Compact(after))
	}
}
