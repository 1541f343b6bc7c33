// Package shim owns the small scripts that give talosctl the plugin dispatch it lacks.
package shim

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// NameVariable carries the name that the user typed from a script to the plugin.
const NameVariable = "OPENSTACK_TALOS_COMMAND"

// Installation is what Install did, and how it stands on PATH.
type Installation struct {
	Dir     string   `json:"dir"`
	Written []string `json:"written"`
	// Kept are files that someone else put where an optional script would go.
	Kept []string `json:"kept,omitempty"`
	// Talosctl is the real one, or "" if none is on PATH.
	Talosctl string `json:"talosctl,omitempty"`
	// Active is true if typing "talosctl" now reaches a shim.
	Active bool `json:"active"`
}

// Install writes the scripts into dir, or into a folder of its choice if dir
// is empty. It replaces only scripts of its own.
func (h Host) Install(dir string) (*Installation, error) {
	if dir == "" {
		dir = h.defaultDir()
	}
	if dir == "" {
		return nil, problem.Usage("there is no home folder to put the shim in").Next("Name a folder with --dir.")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if path := filepath.Join(dir, "talosctl"); foreign(path) {
		return nil, problem.Usage("%s is not our shim, and is never overwritten", path).
			Next("Give --dir a folder that comes before it on PATH. Nothing was changed.")
	}
	done := &Installation{Dir: dir}
	for _, script := range scripts(h.Plugin) {
		path := filepath.Join(dir, script.name)
		switch {
		case SameFile(path, h.Plugin):
		case foreign(path):
			done.Kept = append(done.Kept, path)
		default:
			if err := write(path, script.text); err != nil {
				return nil, problem.New("writing the shim: %w", err).Next("Give --dir a folder that you can write to.")
			}
			done.Written = append(done.Written, path)
		}
	}
	for _, path := range h.talosctls() {
		if !ours(path) {
			done.Talosctl = path
			break
		}
		done.Active = true
	}
	return done, nil
}

// Uninstall removes our scripts from dir, or if dir is empty from every folder
// on PATH and every one that Install may have chosen. It returns what it removed.
func (h Host) Uninstall(dir string) ([]string, error) {
	dirs := []string{dir}
	if dir == "" {
		dirs = slices.Concat(h.Path, h.usualDirs(), []string{h.ownDir()})
	}
	removed := []string{}
	var errs []error
	for _, dir := range dirs {
		for _, script := range scripts("") {
			if path := filepath.Join(dir, script.name); dir != "" && ours(path) {
				if err := os.Remove(path); err != nil {
					errs = append(errs, fmt.Errorf("removing the shim: %w", err))
					continue
				}
				removed = append(removed, path)
			}
		}
	}
	return removed, errors.Join(errs...)
}

// ours reports whether path is, or links to, one of our scripts.
func ours(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, len(header))
	_, err = io.ReadFull(file, start)
	return err == nil && string(start) == header
}

// foreign reports whether something else is at path, if only a dangling link.
func foreign(path string) bool {
	_, err := os.Lstat(path)
	return err == nil && !ours(path)
}

// write replaces a script in one step, since a shell may be reading the old one.
func write(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".shim-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.WriteString(text)
	if err := errors.Join(err, file.Chmod(0o755), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
