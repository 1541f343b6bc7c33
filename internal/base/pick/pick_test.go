package pick

import (
	"slices"
	"testing"
)

func TestFirstPointsIntoTheSlice(t *testing.T) {
	items := []int{1, 4, 6}
	if got := First(items, func(n int) bool { return n%2 == 0 }); got != &items[1] {
		t.Errorf("got %v, want the second item", got)
	}
	if got := First(items, func(n int) bool { return n > 6 }); got != nil {
		t.Errorf("got %d, want nil", *got)
	}
}

func TestDistinctLeavesItsInputAlone(t *testing.T) {
	items := []string{"b", "a", "b"}
	got := Distinct(items)
	if !slices.Equal(got, []string{"a", "b"}) || !slices.Equal(items, []string{"b", "a", "b"}) {
		t.Errorf("got %v, and the input is %v", got, items)
	}
}
