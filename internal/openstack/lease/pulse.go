package lease

import (
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// A run's pulse is a local file that it keeps locked. The lock ends with the
// process, so a file that is there and not locked proves that the run is over.
// No file proves nothing: the run may be another machine's.

func pulsePath(run string) string { return filepath.Join(os.TempDir(), groupPrefix+run) }

// startPulse does without a file if it cannot lock one. A rerun then waits for the lease to expire.
func startPulse(run string) *flock.Flock {
	pulse := flock.New(pulsePath(run), flock.SetFlag(os.O_CREATE|os.O_EXCL|os.O_RDWR))
	if locked, _ := pulse.TryLock(); !locked {
		forgetPulse(run)
	}
	return pulse
}

func pulseStopped(run string) bool {
	// A shared lock, so that those who ask at once do not take each other for the run.
	pulse := flock.New(pulsePath(run), flock.SetFlag(os.O_RDONLY))
	defer func() { _ = pulse.Unlock() }()
	stopped, _ := pulse.TryRLock()
	return stopped
}

func forgetPulse(run string) { _ = os.Remove(pulsePath(run)) }
