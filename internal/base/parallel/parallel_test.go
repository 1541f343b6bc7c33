package parallel

import (
	"slices"
	"sync"
	"testing"
)

func TestAllRunAtOnce(t *testing.T) {
	items, got := []int{1, 2, 3}, make([]int, 3)
	var started sync.WaitGroup
	started.Add(len(items))
	Each(items, All, func(i, item int) {
		started.Done()
		started.Wait()
		got[i] = item
	})
	if !slices.Equal(got, items) {
		t.Errorf("got %v, want %v", got, items)
	}
}

func TestALimitOfOneKeepsTheOrder(t *testing.T) {
	items := []int{1, 2, 3, 4, 5}
	var got []int
	Each(items, 1, func(_, item int) { got = append(got, item) })
	if !slices.Equal(got, items) {
		t.Errorf("got %v, want %v", got, items)
	}
}
