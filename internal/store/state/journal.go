package state

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"
)

// Journal is the writer of a run's log. It buffers the text until Keep is called, since a run that is refused must not
// create a folder. The zero value drops all text. It is safe for concurrent use.
type Journal struct {
	mu      sync.Mutex
	command string
	early   bytes.Buffer
	file    *os.File
}

// Begin starts a run's log. It reports false if one is under way.
func (j *Journal) Begin(command string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.command != "" {
		return false
	}
	j.command = command
	return true
}

func (j *Journal) Write(text []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case j.file != nil:
		return j.file.Write(text)
	case j.command != "":
		return j.early.Write(text)
	}
	return len(text), nil
}

// Keep moves the log into a state folder, unless it is in one already.
func (j *Journal) Keep(dir string) (err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.file != nil || j.command == "" {
		return nil
	}
	j.file, err = openLog(dir, j.command)
	if err == nil {
		_, err = j.early.WriteTo(j.file)
	}
	return err
}

// End closes the log, and returns its path, or "" if it was not kept.
func (j *Journal) End() (path string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.file != nil {
		path = j.file.Name()
		_ = j.file.Close() // A log that is cut short fails no run.
	}
	j.command, j.file, j.early = "", nil, bytes.Buffer{}
	return path
}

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
