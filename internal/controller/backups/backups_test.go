package backups

import (
	"testing"
	"time"
)

func TestThePauseGrowsWithTheFailuresToALimit(t *testing.T) {
	for failures, want := range map[int]time.Duration{1: 2 * time.Second, 4: 16 * time.Second, 9: 5 * time.Minute, 1000: 5 * time.Minute} {
		if got := retryPause(failures); got != want {
			t.Errorf("after %d failures: got %s, want %s", failures, got, want)
		}
	}
}
