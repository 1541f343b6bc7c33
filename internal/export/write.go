package export

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/atomicfile"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// RecordFile lists what an export wrote. Only that may later be replaced or deleted.
const RecordFile = ".openstack-talos-export.json"

type record struct {
	Version int    `json:"version"`
	Target  string `json:"target"`
	Cluster string `json:"cluster"`
	// Files holds each file's SHA-256: while an export is under way, the old one and the new.
	Files map[string][]string `json:"files"`
}

// Written says what Write did.
type Written struct {
	Files []string `json:"files"`
	// Removed were in the last export and are not in this one.
	Removed []string `json:"removed,omitempty"`
}

// sum returns a file's SHA-256. It ignores the line endings that Git changes in a checkout on Windows.
func sum(data []byte) string {
	return fmt.Sprintf("%x", sha256.Sum256(bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))))
}

// Write puts the tree into a folder. It replaces and deletes only files that are
// as an earlier export left them, and changes nothing if any other is in the way.
func (t *Tree) Write(dir string) (Written, error) {
	if _, err := os.Stat(filepath.Join(dir, "flux-system")); err == nil {
		return Written{}, problem.Usage("%s holds flux-system, which Flux would delete once a kustomization.yaml there leaves it out", dir).
			Next("Export into a folder of its own. Nothing was changed.")
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return Written{}, problem.Usage("--output-dir: %w", err)
	}
	unlock, err := atomicfile.Lock(dir)
	if err != nil {
		return Written{}, err
	}
	defer unlock()
	old, err := t.readRecord(dir)
	if err != nil {
		return Written{}, err
	}

	result, next := Written{Files: sortedKeys(t.Files)}, old
	next.Files = map[string][]string{}
	var writes []string
	var errs []error
	for _, name := range pick.Distinct(append(sortedKeys(old.Files), result.Files...)) {
		data, wanted := t.Files[name]
		found, err := sumOf(dir, name)
		sums, recorded := old.Files[name]
		switch {
		case err != nil:
			errs = append(errs, err)
		case wanted && found == sum(data):
			if recorded {
				next.Files[name] = []string{found}
			}
		case found != "" && !slices.Contains(sums, found):
			how := "was not written by an export"
			if recorded {
				how = "was edited since it was exported"
			}
			errs = append(errs, problem.Usage("%s %s", filepath.Join(dir, name), how).
				Next("Move it away, or choose another --output-dir. Nothing was changed."))
		case wanted:
			writes, next.Files[name], old.Files[name] = append(writes, name), []string{sum(data)}, append(sums, sum(data))
		case found != "":
			result.Removed = append(result.Removed, name)
		}
	}
	if len(errs) > 0 {
		return Written{}, errors.Join(errs...)
	}

	// After a kill, the next run must know both the old files and the new for ours.
	if err := old.write(dir); err != nil {
		return Written{}, err
	}
	for _, name := range writes {
		if err := writeFile(filepath.Join(dir, name), t.Files[name]); err != nil {
			return Written{}, err
		}
	}
	for _, name := range result.Removed {
		if err := os.Remove(filepath.Join(dir, name)); err != nil {
			return Written{}, err
		}
		// Remove leaves a folder that still holds anything.
		for parent := path.Dir(name); parent != "." && os.Remove(filepath.Join(dir, parent)) == nil; {
			parent = path.Dir(parent)
		}
	}
	return result, next.write(dir)
}

func (t *Tree) readRecord(dir string) (record, error) {
	file, r := filepath.Join(dir, RecordFile), record{}
	if found, err := sumOf(dir, RecordFile); found == "" {
		return record{1, t.Target, t.Cluster, map[string][]string{}}, err
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return r, err
	}
	if json.Unmarshal(text, &r) != nil || r.Version != 1 || r.Files == nil {
		return r, problem.Usage("%s is damaged, or is from a newer plugin", file).Next("Restore it, or export into an empty folder.")
	}
	if r.Target != t.Target || r.Cluster != t.Cluster {
		return r, problem.Usage("%s holds the %s export of cluster %s", dir, r.Target, r.Cluster).Next("Choose another --output-dir. Nothing was changed.")
	}
	return r, nil
}

func (r record) write(dir string) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return writeFile(filepath.Join(dir, RecordFile), append(text, '\n'))
}

// sumOf returns the sum of a file in dir, or "" if it does not exist. It follows no link, which could lead out of the
// folder.
func sumOf(dir, name string) (string, error) {
	if !fs.ValidPath(name) || !filepath.IsLocal(name) {
		return "", problem.Usage("%q is not a path within %s", name, dir).Next("Export into an empty folder. Nothing was changed.")
	}
	parts := strings.Split(name, "/")
	for i, part := range parts {
		dir = filepath.Join(dir, part)
		info, err := os.Lstat(dir)
		switch last := i == len(parts)-1; {
		case errors.Is(err, fs.ErrNotExist):
			return "", nil
		case err != nil:
			return "", err
		case last && !info.Mode().IsRegular(), !last && !info.IsDir():
			return "", problem.Usage("%s is in the way of the exported %s", dir, name).Next("Move it away, or choose another --output-dir. Nothing was changed.")
		}
	}
	data, err := os.ReadFile(dir)
	if err != nil {
		return "", err
	}
	return sum(data), nil
}

func writeFile(file string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	_, missing := os.Lstat(file)
	if err := atomicfile.Write(file, data); err != nil || missing == nil {
		return err
	}
	// A new file comes out private, and these are for sharing.
	return os.Chmod(file, 0o644)
}
