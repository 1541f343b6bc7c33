package state

import (
	"bytes"
	"context"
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
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

const (
	ignoreAll    = "# Written by openstack-talos. This folder holds the keys to a cluster.\n*\n"
	ignoreOthers = ignoreAll + "!/" + recordFile + "\n!/" + encryptedFile + "\n"
)

// Create creates a state folder atomically, and fills in the record's Version and ClusterID. It also completes a
// folder that has lost either its record or its secrets, if what is left is this cluster's. Otherwise it returns
// ErrExists.
func Create(dir string, record Record, bundle *secrets.Bundle, options Options) (*Store, error) {
	s, err := newStore(dir, record, bundle, options)
	if err != nil {
		return nil, err
	}
	name, content, err := s.encodeSecrets()
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the state folder: %w", err)
	}
	if err := s.locked(func() error { return s.create(name, content) }); err != nil {
		return nil, err
	}
	return s, nil
}

// newStore writes nothing.
func newStore(dir string, record Record, bundle *secrets.Bundle, options Options) (*Store, error) {
	s := &Store{Dir: dir, Record: record, options: options}
	if err := s.setSecrets(bundle); err != nil {
		return nil, fmt.Errorf("the secrets cannot be stored: %w", err)
	}
	s.Version, s.ClusterID, s.encryptedTo = Version, ClusterID(record.Name, bundle), s.recipients()
	if record.Name == "" || record.ClusterID != "" && record.ClusterID != s.ClusterID {
		return nil, fmt.Errorf("the secrets are not those of cluster %q with ID %q", record.Name, record.ClusterID)
	}
	return s, nil
}

func (s *Store) create(name string, content []byte) error {
	if err := s.checkCreatable(); err != nil {
		return err
	}
	if err := s.makePrivate(name == encryptedFile); err != nil {
		return err
	}
	if s.has(plainFile, encryptedFile) {
		return s.writeRecord(recordFile, nil)
	}
	if err := s.writeRecord(pendingFile, s.recipients()); err != nil {
		return err
	}
	if err := atomicfile.Write(s.Path(name), content); err != nil {
		return err
	}
	if err := atomicfile.Rename(s.Path(pendingFile), s.Path(recordFile)); err != nil {
		return err
	}
	return s.remove(pointerFile)
}

// remove deletes those of the files that the folder holds, in order.
func (s *Store) remove(names ...string) error {
	for _, name := range s.existing(names...) {
		if err := os.Remove(s.Path(name)); err != nil {
			return err
		}
	}
	return nil
}

// checkCreatable returns an error if the folder holds another cluster, or files that are not ours.
func (s *Store) checkCreatable() error {
	exists := problem.New("%w: %s", ErrExists, s.Dir).Next("Use that cluster, or name another folder with --state-dir.")
	held := s.existing(plainFile, encryptedFile)
	if len(held) > 0 && s.has(recordFile, pendingFile) {
		return exists
	}
	for _, name := range held {
		if _, bundle, err := s.readSecrets(name); err != nil || ClusterID(s.Name, bundle) != s.ClusterID {
			return exists
		}
	}
	if s.has(recordFile) {
		if old, err := s.readRecord(); err != nil || old.ClusterID != s.ClusterID {
			return exists
		}
	}
	return s.checkDedicated()
}

// checkDedicated returns an error if the folder holds files that are not ours.
func (s *Store) checkDedicated() error {
	entries, err := os.ReadDir(s.Dir)
	if err != nil {
		return err
	}
	allowed := []string{
		recordFile, pendingFile, plainFile, encryptedFile, pointerFile, Talosconfig, Kubeconfig, logsDir, deletedDir, Snapshots,
		".DS_Store", ".gitkeep", "Thumbs.db", "desktop.ini", "lost+found",
	}
	if rules, _ := s.Read(ignoreFile); bytes.HasPrefix(rules, []byte(ignoreAll)) {
		return nil // The folder has been ours before, so what else lies in it is safe.
	}
	for _, entry := range entries {
		if name := entry.Name(); !slices.Contains(allowed, name) && !strings.HasPrefix(name, atomicfile.Prefix) {
			return problem.Usage("%s cannot be the state folder, because it holds %s", s.Dir, name).
				Next("The folder is made private and hidden from Git, so name an empty or new one with --state-dir.")
		}
	}
	return nil
}

// Write replaces Talosconfig or Kubeconfig.
func (s *Store) Write(name string, data []byte) error {
	if name != Talosconfig && name != Kubeconfig {
		return fmt.Errorf("%q is not a file that can be written to the state folder", name)
	}
	if s.URL != "" {
		return s.inFolder(func() error { return atomicfile.Write(s.Path(name), data) })
	}
	return s.locked(func() error {
		if !s.has(plainFile, encryptedFile) {
			return fmt.Errorf("%w at %s", ErrMissing, s.Dir)
		}
		// A fresh clone has the secrets, but neither the modes nor the .gitignore.
		if err := s.makePrivate(s.has(encryptedFile)); err != nil {
			return err
		}
		return atomicfile.Write(s.Path(name), data)
	})
}

// Sync stores the secrets as the Options of Open ask: encrypted to exactly those
// recipients, or in the clear. It writes nothing if they already are.
func (s *Store) Sync(ctx context.Context) error {
	if s.URL != "" {
		return s.syncObject(ctx)
	}
	return s.locked(func() error {
		current, err := Open(s.Dir, s.options)
		if err != nil {
			return err
		}
		if current.ClusterID != s.ClusterID {
			return fmt.Errorf("%w: %s now belongs to cluster %s", ErrExists, s.Dir, current.ClusterID)
		}
		return current.sync()
	})
}

func (s *Store) sync() error {
	name, content, err := s.encodeSecrets()
	if err != nil {
		return err
	}
	if err := s.makePrivate(name == encryptedFile); err != nil {
		return err
	}
	if !s.has(recordFile) {
		if err := atomicfile.Rename(s.Path(pendingFile), s.Path(recordFile)); err != nil {
			return err
		}
	}
	held, recipients := s.existing(plainFile, encryptedFile), s.recipients()
	if slices.Equal(held, []string{name}) && slices.Equal(s.encryptedTo, recipients) {
		return nil
	}
	// After a kill, the record must not name readers that the file no longer has.
	if err := s.writeRecord(recordFile, nil); err != nil {
		return err
	}
	if err := atomicfile.Write(s.Path(name), content); err != nil {
		return err
	}
	for _, other := range held {
		if other != name {
			if err := os.Remove(s.Path(other)); err != nil {
				return err
			}
		}
	}
	return s.writeRecord(recordFile, recipients)
}

// SetAside moves the cluster's files into a new folder below deleted/, which Open can read, and so frees the name.
// Snapshots are useless without the secrets, so they move too. They move first, as the next cluster of that name would
// prune them. For a state in an object store, the new path is a URL.
func (s *Store) SetAside(ctx context.Context) (newPath string, err error) {
	if s.URL != "" {
		return s.setObjectAside(ctx)
	}
	err = s.locked(func() error {
		held := s.existing(Snapshots, Talosconfig, Kubeconfig, encryptedFile, plainFile)
		record, err := s.readRecord()
		if err != nil {
			return err
		}
		if record.ClusterID != s.ClusterID {
			return fmt.Errorf("%w: %s now belongs to cluster %s", ErrExists, s.Dir, record.ClusterID)
		}
		aside, err := s.newDeletedFolder(record.Recipients)
		if err != nil {
			return err
		}
		newPath = aside.Dir
		if err := atomicfile.Rename(s.Path(recordFile), s.Path(pendingFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, name := range held {
			if err := atomicfile.Rename(s.Path(name), aside.Path(name)); err != nil {
				return err
			}
		}
		return os.Remove(s.Path(pendingFile))
	})
	if err != nil {
		return "", fmt.Errorf("set the secrets aside: %w", err)
	}
	return newPath, nil
}

func (s *Store) deletedName() string {
	return time.Now().UTC().Format(timestampFormat) + "-" + s.ClusterID
}

// newDeletedFolder makes a folder below deleted/ that holds a copy of the record.
func (s *Store) newDeletedFolder(recipients []string) (*Store, error) {
	all := &Store{Dir: s.Path(deletedDir)}
	if err := os.MkdirAll(all.Dir, 0o700); err != nil {
		return nil, err
	}
	if err := all.makePrivate(false); err != nil {
		return nil, err
	}
	base := all.Path(s.deletedName())
	aside := &Store{Dir: base, Record: s.Record}
	err := os.Mkdir(aside.Dir, 0o700)
	for n := 2; errors.Is(err, fs.ErrExist); n++ {
		aside.Dir = fmt.Sprintf("%s-%d", base, n)
		err = os.Mkdir(aside.Dir, 0o700)
	}
	if err != nil {
		return nil, err
	}
	return aside, aside.writeRecord(recordFile, recipients)
}

// copyToDeleted writes the record and the secrets to a new folder below deleted/, encrypted as the options ask.
func (s *Store) copyToDeleted() (*Store, error) {
	name, content, err := s.encodeSecrets()
	if err != nil {
		return nil, err
	}
	aside, err := s.newDeletedFolder(s.recipients())
	if err != nil {
		return nil, err
	}
	return aside, atomicfile.Write(aside.Path(name), content)
}

func (s *Store) locked(change func() error) error {
	unlock, err := atomicfile.Lock(s.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	atomicfile.Sweep(s.Dir)
	return change()
}

// makePrivate hides the folder from other users and from Git. If the secrets are encrypted, Git may see them and the
// record.
func (s *Store) makePrivate(encrypted bool) error {
	// A mounted folder may refuse this. Its files are private all the same.
	_ = os.Chmod(s.Dir, 0o700)
	rules := ignoreAll
	if encrypted {
		rules = ignoreOthers
	}
	return atomicfile.Write(s.Path(ignoreFile), []byte(rules))
}

func (s *Store) writeRecord(name string, recipients []string) error {
	data, err := json.MarshalIndent(storedRecord{s.Record, recipients}, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(s.Path(name), append(data, '\n'))
}

func (s *Store) recipients() []string {
	return pick.Distinct(s.options.Recipients)
}

// setSecrets takes a bundle as Open would read it back. It writes no file.
func (s *Store) setSecrets(bundle *secrets.Bundle) (err error) {
	s.secretsYAML, err = yaml.Marshal(bundle)
	if err == nil {
		s.Secrets, err = parseSecrets(s.secretsYAML)
	}
	return err
}

// encodeSecrets returns the name of the secrets file and its content, encrypted if there are recipients.
func (s *Store) encodeSecrets() (name string, content []byte, err error) {
	if len(s.options.Recipients) == 0 {
		return plainFile, s.secretsYAML, nil
	}
	content, err = encrypt(s.secretsYAML, s.options)
	return encryptedFile, content, err
}

// Adopt replaces the stored secrets with those of the same cluster after a CA rotation. It first copies the former
// ones to a new folder below deleted/, which Open can read, or to such an object.
func (s *Store) Adopt(ctx context.Context, bundle *secrets.Bundle) (formerDir string, err error) {
	if s.URL != "" {
		return s.adoptInObject(ctx, bundle)
	}
	err = s.locked(func() error {
		current, err := Open(s.Dir, s.options)
		if err != nil {
			return err
		}
		if id := ClusterID(current.Name, bundle); id != current.ClusterID {
			return fmt.Errorf("they are those of cluster %s, and %s belongs to cluster %s", id, s.Dir, current.ClusterID)
		}
		// After this, the folder has one file of secrets, which one write replaces.
		if err := current.sync(); err != nil {
			return err
		}
		aside, err := current.copyToDeleted()
		if err != nil {
			return err
		}
		if err := current.setSecrets(bundle); err != nil {
			return err
		}
		name, content, err := current.encodeSecrets()
		if err != nil {
			return err
		}
		if err := atomicfile.Write(s.Path(name), content); err != nil {
			return err
		}
		formerDir, s.Secrets, s.secretsYAML = aside.Dir, current.Secrets, current.secretsYAML
		return nil
	})
	if err != nil {
		return "", fmt.Errorf("store the new secrets: %w", err)
	}
	return formerDir, nil
}

// RecipientEdits returns the age recipients that Sync would add and remove, and whether it would change the
// encryption.
func (s *Store) RecipientEdits() (added, removed []string, changed bool) {
	wanted := s.recipients()
	added = slices.DeleteFunc(slices.Clone(wanted), func(key string) bool { return slices.Contains(s.encryptedTo, key) })
	removed = slices.DeleteFunc(slices.Clone(s.encryptedTo), func(key string) bool { return slices.Contains(wanted, key) })
	// An interrupted Sync leaves no recipients on record.
	decrypts := len(wanted) == 0 && s.has(encryptedFile)
	return added, removed, len(added)+len(removed) > 0 || decrypts
}
