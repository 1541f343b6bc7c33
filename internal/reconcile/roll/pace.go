package roll

// pace keeps a pool within maxSurge above and maxUnavailable below its size. Each
// new node is paired with the removal that makes room for it, and each removal
// with the new node that makes up for it. The pairs are distinct, so the bounds
// hold in whatever order the steps finish.
type pace struct {
	fresh, leaving, surge, unavailable int
}

// removalBefore returns the removal that new node i waits for, or a negative number.
func (p pace) removalBefore(i int) int { return p.leaving - p.fresh + i - p.surge }

// joinBefore returns the new node that removal j waits for, or a negative number.
func (p pace) joinBefore(j int) int { return p.fresh - p.leaving + j - p.unavailable }
