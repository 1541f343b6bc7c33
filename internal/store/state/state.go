// Package state owns a cluster's state: the secrets that are its identity, and the record of where it lives. They are
// in the state folder or in an object store. The folder always has the administrator's configs, snapshots and run logs.
package state

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
)

// Version is the folder's format.
const Version = 1

// The files that Store.Read and Store.Write handle.
const (
	Talosconfig = "talosconfig"
	Kubeconfig  = "kubeconfig"
)

// Snapshots is the subfolder for snapshots of etcd.
const Snapshots = "snapshots"

const (
	recordFile    = "state.json"
	plainFile     = "secrets.yaml"
	encryptedFile = "secrets.yaml.age"
	ignoreFile    = ".gitignore"
	logsDir       = "logs"
	deletedDir    = "deleted"
	// pointerFile is in a folder whose state is in an object store.
	pointerFile = "remote.json"

	// The record and the secrets cannot be written atomically together. So the record waits under this name, where
	// it counts only beside the secrets, and the one rename of the secrets creates or ends the cluster's state.
	pendingFile = "state.json.pending"
)

var (
	// ErrMissing means that the place holds no cluster.
	ErrMissing = errors.New("no state")
	// ErrDamaged means that the place holds a cluster in part, or in a form that cannot be read.
	ErrDamaged = errors.New("damaged state")
	// ErrExists means that Create found a cluster in the place.
	ErrExists = errors.New("the place for the state already holds a cluster")
	// ErrUnreachable means that an object store did not say whether it holds the state: it is down, or refuses the login.
	ErrUnreachable = errors.New("the state cannot be read")
)

// Record says which cluster a folder belongs to, and where that lives.
type Record struct {
	Version   int    `json:"version"`
	Name      string `json:"name"`
	ClusterID string `json:"clusterID"`
	ProjectID string `json:"projectID"`
	Region    string `json:"region"`
	AuthURL   string `json:"authURL"`
}

// same reports whether two records are of one cluster. A copy that was restored elsewhere has the same ID.
func (r Record) same(other Record) bool {
	return r.ClusterID == other.ClusterID && r.ProjectID == other.ProjectID && r.Region == other.Region
}

func (r Record) describe() string {
	return fmt.Sprintf("the cluster %s (%s) in the project %s, region %s", r.Name, r.ClusterID, r.ProjectID, r.Region)
}

// storedRecord is state.json.
type storedRecord struct {
	Record
	// Recipients are recorded here because an age file does not list them.
	Recipients []string `json:"ageRecipients,omitempty"`
}

// Options say how the secrets are stored.
type Options struct {
	// Recipients are age public keys. Without any, the secrets are stored in the clear.
	Recipients []string
	// Getenv finds the age identities. The default is os.Getenv.
	Getenv func(string) string
	// URL is where the state belongs, or "" for the folder. Move takes it there.
	URL string
	// Bucket opens the objects below a URL.
	Bucket func(ctx context.Context, url string) (bucket.Store, error)
}

// Store is an open state.
type Store struct {
	Dir string
	// URL is that of the object store which has the record and the secrets, or "" if the folder has them.
	URL string
	Record
	Secrets *secrets.Bundle

	options     Options
	secretsYAML []byte
	encryptedTo []string
	// object is what the object store held when it was read.
	object storedObject
}

// Dir returns the state folder of a cluster: override, or else a folder beside its file.
func Dir(clusterFile, name, override string) string {
	if override != "" {
		return filepath.Clean(override)
	}
	return filepath.Join(filepath.Dir(clusterFile), ".openstack-talos", name)
}

// ClusterID derives the public ID that tags a cluster's resources. It reveals nothing about the secrets.
func ClusterID(name string, bundle *secrets.Bundle) string {
	sum := sha256.Sum256([]byte("openstack-talos\x00" + name + "\x00" + bundle.Cluster.ID))
	return hex.EncodeToString(sum[:6])
}

// Open reads a folder, and writes nothing.
func Open(dir string, options Options) (*Store, error) {
	s := &Store{Dir: dir, options: options}
	if _, err := os.ReadDir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the state folder: %w", err)
	}
	held := s.existing(plainFile, encryptedFile)
	if len(held) == 0 {
		if rest := s.existing(recordFile, Talosconfig, Kubeconfig); len(rest) > 0 && !s.has(pointerFile) {
			return nil, s.damaged("it has %s but no %s", rest[0], plainFile)
		}
		return nil, fmt.Errorf("%w at %s", ErrMissing, dir)
	}
	record, err := s.readRecord()
	if err != nil {
		return nil, err
	}
	s.Record, s.encryptedTo = record.Record, record.Recipients
	// Both files exist after an interrupted Sync, which will delete one of them.
	for _, name := range held {
		if s.secretsYAML, s.Secrets, err = s.readSecrets(name); err != nil {
			return nil, s.sealed(err)
		}
		if id := ClusterID(s.Name, s.Secrets); id != s.ClusterID {
			return nil, s.damaged("%s belongs to cluster %s, but %s to cluster %s", recordFile, s.ClusterID, name, id)
		}
	}
	return s, nil
}

func (s *Store) readRecord() (record storedRecord, err error) {
	// The third name covers a rename by another run between the first two reads.
	var data []byte
	for _, name := range []string{recordFile, pendingFile, recordFile} {
		data, err = os.ReadFile(s.Path(name))
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return record, s.damaged("it has secrets but no %s", recordFile)
	} else if err != nil {
		return record, err
	}
	return s.parseRecord(s.Path(recordFile), data)
}

func (s *Store) parseRecord(path string, data []byte) (record storedRecord, _ error) {
	// A newer format may have changed any other field's type.
	var format struct{ Version int }
	if json.Unmarshal(data, &format) == nil && format.Version > Version {
		return record, problem.New("%s has format version %d, and this plugin reads only up to %d", path, format.Version, Version).
			Next("A newer openstack-talos wrote it. Upgrade the plugin.")
	}
	if err := json.Unmarshal(data, &record); err != nil {
		return record, s.damaged("%s: %v", recordFile, err)
	}
	if record.Version < 1 || record.Name == "" || record.ClusterID == "" {
		return record, s.damaged("%s lacks the version, the name or the cluster ID", recordFile)
	}
	return record, nil
}

func (s *Store) readSecrets(name string) ([]byte, *secrets.Bundle, error) {
	data, err := os.ReadFile(s.Path(name))
	if err != nil {
		return nil, nil, err
	}
	return s.decodeSecrets(s.Path(name), data, name == encryptedFile)
}

func (s *Store) decodeSecrets(path string, data []byte, encrypted bool) (_ []byte, _ *secrets.Bundle, err error) {
	if encrypted {
		data, err = decrypt(path, data, s.options.Getenv)
		if errors.Is(err, errNotAge) {
			return nil, nil, s.damaged("%v", err)
		} else if err != nil {
			return nil, nil, err
		}
	}
	bundle, err := parseSecrets(data)
	if err != nil {
		return nil, nil, s.damaged("%s: %v", filepath.Base(path), err)
	}
	return data, bundle, nil
}

// sealed adds the record to an error that says only that the key is lacking.
func (s *Store) sealed(err error) error {
	if errors.Is(err, ErrLocked) {
		return &Sealed{s.Record, s.encryptedTo, err}
	}
	return err
}

func (s *Store) damaged(format string, args ...any) error {
	if s.URL != "" {
		return problem.New("%w at %s: %s", ErrDamaged, s.URL, fmt.Sprintf(format, args...)).
			Next("Bring back an earlier version of the object. Failing that, move it away, and rebuild it from a copy of the secrets or from a talosconfig.")
	}
	return problem.New("%w folder %s: %s", ErrDamaged, s.Dir, fmt.Sprintf(format, args...)).
		Next("Restore the folder from a backup or from Git. Failing that, move it away, and rebuild it from a copy of the secrets or from a talosconfig.")
}

// existing returns those of the names that the folder holds.
func (s *Store) existing(names ...string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		_, err := os.Lstat(s.Path(name))
		return errors.Is(err, fs.ErrNotExist)
	})
}

// has reports whether the folder holds any of the names.
func (s *Store) has(names ...string) bool { return len(s.existing(names...)) > 0 }

// Path returns where a file of the folder is.
func (s *Store) Path(name string) string { return filepath.Join(s.Dir, name) }

// Read returns Talosconfig or Kubeconfig, and nil if it has not been written yet.
func (s *Store) Read(name string) ([]byte, error) {
	data, err := os.ReadFile(s.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// HomeOf returns the record of the state folder that holds a secrets file. It reports false for a file elsewhere, and
// for one that `down` has moved to deleted/.
func HomeOf(secretsFile string) (Record, bool) {
	path, err := filepath.Abs(secretsFile)
	name, dir := filepath.Base(path), filepath.Dir(path)
	if err != nil || name != plainFile && name != encryptedFile || filepath.Base(filepath.Dir(dir)) == deletedDir {
		return Record{}, false
	}
	record, err := (&Store{Dir: dir}).readRecord()
	return record.Record, err == nil
}

// Holds reports whether dir is the state folder of a cluster of that name. It needs no age identity.
func Holds(dir, name string) bool {
	record, err := (&Store{Dir: dir}).readRecord()
	return err == nil && record.Name == name || LastSeen(dir).Name == name
}
