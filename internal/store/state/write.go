package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v3"

	"github.com/openstack-talos/openstack-talos/internal/base/atomicfile"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

const (
	ignoreAll    = "# Written by openstack-talos. This folder holds the keys to a cluster.\n*\n"
	ignoreOthers = ignoreAll + "!/" + recordFile + "\n!/" + encryptedFile + "\n"
)

// Create makes a folder, wholly or not at all. It fills in the record's Version
// and ClusterID. It also completes a folder that has lost either its record or
// its secrets, if what is left is this cluster's; otherwise it gives ErrExists.
func Create(dir string, record Record, bundle *secrets.Bundle, options Options) (*Store, error) {
	f := &Store{Dir: dir, Record: record, options: options}
	var err error
	if f.secretsYAML, err = yaml.Marshal(bundle); err != nil {
		return nil, fmt.Errorf("encode the secrets: %w", err)
	}
	if f.Secrets, err = parseSecrets(f.secretsYAML); err != nil {
		return nil, fmt.Errorf("the secrets cannot be stored: %w", err)
	}
	f.Version, f.ClusterID = Version, ClusterID(record.Name, bundle)
	if record.Name == "" || record.ClusterID != "" && record.ClusterID != f.ClusterID {
		return nil, fmt.Errorf("the secrets are not those of cluster %q with ID %q", record.Name, record.ClusterID)
	}
	name, content, err := f.seal()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the state folder: %w", err)
	}
	if err := f.locked(func() error { return f.create(name, content) }); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *Store) create(name string, content []byte) error {
	if err := f.vacant(); err != nil {
		return err
	}
	if err := f.protect(name == encryptedFile); err != nil {
		return err
	}
	if len(f.present(plainFile, encryptedFile)) > 0 {
		return f.writeRecord(recordFile, nil)
	}
	if err := f.writeRecord(pendingFile, f.recipients()); err != nil {
		return err
	}
	if err := atomicfile.Write(f.Path(name), content); err != nil {
		return err
	}
	return atomicfile.Rename(f.Path(pendingFile), f.Path(recordFile))
}

// vacant reports what Create would harm in the folder.
func (f *Store) vacant() error {
	exists := problem.New("%w: %s", ErrExists, f.Dir).Next("Use that cluster, or name another folder with --state-dir.")
	held := f.present(plainFile, encryptedFile)
	if len(held) > 0 && len(f.present(recordFile, pendingFile)) > 0 {
		return exists
	}
	for _, name := range held {
		if _, bundle, err := f.readSecrets(name); err != nil || ClusterID(f.Name, bundle) != f.ClusterID {
			return exists
		}
	}
	if len(f.present(recordFile)) > 0 {
		if old, err := f.readRecord(); err != nil || old.ClusterID != f.ClusterID {
			return exists
		}
	}
	entries, err := os.ReadDir(f.Dir)
	if err != nil {
		return err
	}
	allowed := []string{
		recordFile, pendingFile, plainFile, encryptedFile, Talosconfig, Kubeconfig, logsDir, asideDir, Snapshots,
		".DS_Store", ".gitkeep", "Thumbs.db", "desktop.ini", "lost+found",
	}
	if rules, _ := f.Read(ignoreFile); bytes.HasPrefix(rules, []byte(ignoreAll)) {
		return nil // The folder has been ours before, so what else lies in it is safe.
	}
	for _, entry := range entries {
		if name := entry.Name(); !slices.Contains(allowed, name) && !strings.HasPrefix(name, atomicfile.Prefix) {
			return problem.Usage("%s cannot be the state folder, because it holds %s", f.Dir, name).
				Next("The folder is made private and hidden from Git, so name an empty or new one with --state-dir.")
		}
	}
	return nil
}

// Write replaces Talosconfig or Kubeconfig.
func (f *Store) Write(name string, data []byte) error {
	if name != Talosconfig && name != Kubeconfig {
		return fmt.Errorf("%q is not a file that can be written to the state folder", name)
	}
	return f.locked(func() error {
		if len(f.present(plainFile, encryptedFile)) == 0 {
			return fmt.Errorf("%w at %s", ErrMissing, f.Dir)
		}
		// A fresh clone has the secrets, but neither the modes nor the .gitignore.
		if err := f.protect(len(f.present(encryptedFile)) > 0); err != nil {
			return err
		}
		return atomicfile.Write(f.Path(name), data)
	})
}

// Sync stores the secrets as the Options of Open ask: encrypted to exactly those
// recipients, or in the clear. It writes nothing if they already are.
func (f *Store) Sync() error {
	return f.locked(func() error {
		now, err := Open(f.Dir, f.options)
		if err != nil {
			return err
		}
		if now.ClusterID != f.ClusterID {
			return fmt.Errorf("%w: %s now belongs to cluster %s", ErrExists, f.Dir, now.ClusterID)
		}
		return now.sync()
	})
}

func (f *Store) sync() error {
	name, content, err := f.seal()
	if err != nil {
		return err
	}
	if err := f.protect(name == encryptedFile); err != nil {
		return err
	}
	if len(f.present(recordFile)) == 0 {
		if err := atomicfile.Rename(f.Path(pendingFile), f.Path(recordFile)); err != nil {
			return err
		}
	}
	held, recipients := f.present(plainFile, encryptedFile), f.recipients()
	if slices.Equal(held, []string{name}) && slices.Equal(f.encryptedTo, recipients) {
		return nil
	}
	// After a kill, the record must not name readers that the file no longer has.
	if err := f.writeRecord(recordFile, nil); err != nil {
		return err
	}
	if err := atomicfile.Write(f.Path(name), content); err != nil {
		return err
	}
	for _, other := range held {
		if other != name {
			if err := os.Remove(f.Path(other)); err != nil {
				return err
			}
		}
	}
	return f.writeRecord(recordFile, recipients)
}

// SetAside moves the cluster's files into a new folder below deleted/, which
// Open can read, and so frees the name. Snapshots are useless without the
// secrets, so they go along, and first: the next cluster of that name would prune them.
func (f *Store) SetAside() (newPath string, err error) {
	err = f.locked(func() error {
		held := f.present(Snapshots, Talosconfig, Kubeconfig, encryptedFile, plainFile)
		record, err := f.readRecord()
		if err != nil {
			return err
		}
		if record.ClusterID != f.ClusterID {
			return fmt.Errorf("%w: %s now belongs to cluster %s", ErrExists, f.Dir, record.ClusterID)
		}
		aside, err := f.newAside()
		if err != nil {
			return err
		}
		newPath = aside.Dir
		if err := aside.writeRecord(recordFile, record.Recipients); err != nil {
			return err
		}
		if err := atomicfile.Rename(f.Path(recordFile), f.Path(pendingFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, name := range held {
			if err := atomicfile.Rename(f.Path(name), aside.Path(name)); err != nil {
				return err
			}
		}
		return os.Remove(f.Path(pendingFile))
	})
	if err != nil {
		return "", fmt.Errorf("set the secrets aside: %w", err)
	}
	return newPath, nil
}

func (f *Store) newAside() (*Store, error) {
	all := &Store{Dir: f.Path(asideDir)}
	if err := os.MkdirAll(all.Dir, 0o700); err != nil {
		return nil, err
	}
	if err := all.protect(false); err != nil {
		return nil, err
	}
	base := all.Path(time.Now().UTC().Format(stamp) + "-" + f.ClusterID)
	for dir, n := base, 2; ; dir, n = fmt.Sprintf("%s-%d", base, n), n+1 {
		if err := os.Mkdir(dir, 0o700); !errors.Is(err, fs.ErrExist) {
			return &Store{Dir: dir, Record: f.Record}, err
		}
	}
}

func (f *Store) locked(change func() error) error {
	unlock, err := atomicfile.Lock(f.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	atomicfile.Sweep(f.Dir)
	return change()
}

// protect keeps the folder from other users and from Git.
func (f *Store) protect(encrypted bool) error {
	// A mounted folder may refuse this. Its files are private all the same.
	_ = os.Chmod(f.Dir, 0o700)
	rules := ignoreAll
	if encrypted {
		rules = ignoreOthers
	}
	return atomicfile.Write(f.Path(ignoreFile), []byte(rules))
}

func (f *Store) writeRecord(name string, recipients []string) error {
	data, err := json.MarshalIndent(stored{f.Record, recipients}, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(f.Path(name), append(data, '\n'))
}

func (f *Store) recipients() []string {
	return slices.Compact(slices.Sorted(slices.Values(f.options.Recipients)))
}

// seal returns the file in which the secrets belong, and its content.
func (f *Store) seal() (name string, content []byte, err error) {
	if len(f.options.Recipients) == 0 {
		return plainFile, f.secretsYAML, nil
	}
	content, err = encrypt(f.secretsYAML, f.options)
	return encryptedFile, content, err
}
