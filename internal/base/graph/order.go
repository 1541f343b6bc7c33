package graph

import (
	"fmt"
	"slices"
)

// Needs returns the most of each quota that the steps hold at one time.
func (g *Graph) Needs() map[string]int {
	held, peak := map[string]int{}, map[string]int{}
	for _, step := range g.worstOrder() {
		for quota, amount := range step.Needs {
			held[quota] += amount
			peak[quota] = max(peak[quota], held[quota])
		}
	}
	return peak
}

// checkAcyclic fails if some steps would wait for each other for ever.
func (g *Graph) checkAcyclic() error {
	order := g.worstOrder()
	if len(order) == len(g.steps) {
		return nil
	}
	stuck := slices.IndexFunc(g.steps, func(step *Step) bool { return !slices.Contains(order, step) })
	return fmt.Errorf("internal error: the step %q waits for itself, or for one that does", g.steps[stuck].ID)
}

// worstOrder returns the steps that can ever start, in the order that takes the most quota:
// nothing is freed while a step that frees nothing can run.
func (g *Graph) worstOrder() (order []*Step) {
	waits, waiters := map[*Step]int{}, map[Key][]*Step{}
	done := map[Key]int{}
	var taking, freeing []*Step
	ready := func(step *Step) {
		for _, amount := range step.Needs {
			if amount < 0 {
				freeing = append(freeing, step)
				return
			}
		}
		taking = append(taking, step)
	}
	for _, step := range g.steps {
		for _, id := range step.After {
			if g.Has(id) {
				waits[step]++
				waiters[id] = append(waiters[id], step)
			}
		}
		if waits[step] == 0 {
			ready(step)
		}
	}

	for len(taking)+len(freeing) > 0 {
		var step *Step
		if len(taking) > 0 {
			step, taking = taking[0], taking[1:]
		} else {
			step, freeing = freeing[0], freeing[1:]
		}
		order = append(order, step)
		for _, id := range step.ids() {
			done[id]++
			if done[id] < len(g.byID[id]) {
				continue
			}
			for _, waiter := range waiters[id] {
				waits[waiter]--
				if waits[waiter] == 0 {
					ready(waiter)
				}
			}
		}
	}
	return order
}
