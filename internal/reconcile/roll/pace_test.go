package roll

import (
	"testing"

	"pgregory.net/rapid"
)

// The steps run in any order that their pairs allow. The pool must stay within
// its bounds, and the roll must reach its end.
func TestPaceKeepsThePoolWithinItsBounds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := pace{
			fresh: rapid.IntRange(0, 8).Draw(t, "fresh"), leaving: rapid.IntRange(1, 8).Draw(t, "leaving"),
			surge: rapid.IntRange(0, 3).Draw(t, "surge"), unavailable: rapid.IntRange(0, 3).Draw(t, "unavailable"),
		}
		if p.surge+p.unavailable == 0 {
			p.surge = 1
		}
		size := p.fresh // The nodes that stay count on both sides, and are left out.
		const waiting, running, done = 0, 1, 2
		building, removing := make([]int, p.fresh), make([]int, p.leaving)
		servers, serving := p.leaving, p.leaving
		for {
			var moves []func()
			for i, state := range building {
				if j := p.removalBefore(i); state == waiting && (j < 0 || removing[j] == done) {
					moves = append(moves, func() { building[i], servers = running, servers+1 })
				} else if state == running {
					moves = append(moves, func() { building[i], serving = done, serving+1 })
				}
			}
			for j, state := range removing {
				if i := p.joinBefore(j); state == waiting && (i < 0 || building[i] == done) {
					moves = append(moves, func() { removing[j], serving = running, serving-1 })
				} else if state == running {
					moves = append(moves, func() { removing[j], servers = done, servers-1 })
				}
			}
			if len(moves) == 0 {
				break
			}
			moves[rapid.IntRange(0, len(moves)-1).Draw(t, "move")]()
			if servers > max(size+p.surge, p.leaving) || serving < min(size-p.unavailable, p.leaving) {
				t.Fatalf("%+v: %d servers, %d serving", p, servers, serving)
			}
		}
		if servers != size || serving != size {
			t.Fatalf("%+v is stuck with %d servers, %d serving", p, servers, serving)
		}
	})
}
