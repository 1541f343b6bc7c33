package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

const (
	keptLogs        = 30
	timestampFormat = "20060102T150405.000Z"
)

var (
	logName = regexp.MustCompile(`^\d{8}T\d{6}\.\d{3}Z-[\w-]*\.log$`)
	notWord = regexp.MustCompile(`\W+`)
)

// openLog starts the log of one run in a state folder, which need not exist
// yet, and removes the oldest logs.
func openLog(dir, command string) (*os.File, error) {
	logs := &Store{Dir: filepath.Join(dir, logsDir)}
	if err := os.MkdirAll(logs.Dir, 0o700); err != nil {
		return nil, fmt.Errorf("start the run log: %w", err)
	}
	entries, err := os.ReadDir(logs.Dir)
	if err == nil && len(entries) == 0 {
		err = logs.makePrivate(false)
	}
	if err != nil {
		return nil, fmt.Errorf("start the run log: %w", err)
	}
	entries = slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return !logName.MatchString(entry.Name()) })
	for _, old := range entries[:max(0, len(entries)-keptLogs+1)] {
		_ = os.Remove(logs.Path(old.Name()))
	}
	for at := time.Now().UTC(); ; at = at.Add(time.Millisecond) {
		name := at.Format(timestampFormat) + "-" + notWord.ReplaceAllString(command, "-") + ".log"
		file, err := os.OpenFile(logs.Path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600)
		if !errors.Is(err, fs.ErrExist) {
			return file, err
		}
	}
}
