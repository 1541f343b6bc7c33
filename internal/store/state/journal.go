package state

import (
	"bytes"
	"os"
	"sync"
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
