package graph

// Needs returns the most of each quota that the steps hold at one time. It takes
// the worst order: nothing is freed while a step that frees nothing can run.
func (g *Graph) Needs() map[string]int {
	waits, waiters := map[*Step]int{}, map[Key][]*Step{}
	left := map[Key]int{}
	for id, steps := range g.byID {
		left[id] = len(steps)
	}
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

	held, peak := map[string]int{}, map[string]int{}
	for len(taking)+len(freeing) > 0 {
		var step *Step
		if len(taking) > 0 {
			step, taking = taking[0], taking[1:]
		} else {
			step, freeing = freeing[0], freeing[1:]
		}
		for quota, amount := range step.Needs {
			held[quota] += amount
			peak[quota] = max(peak[quota], held[quota])
		}
		for _, id := range step.ids() {
			left[id]--
			if left[id] > 0 {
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
	return peak
}
