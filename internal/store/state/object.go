package state

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/base/atomicfile"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
)

// uploadTimeout is needed as a bucket puts no limit on an upload.
const uploadTimeout = 3 * time.Minute

// storedObject is state.json in an object store. The record and the secrets share one object, so one write changes both.
type storedObject struct {
	storedRecord
	// Secrets is the text of secrets.yaml.age. It differs with each encryption, and so tells one write from another.
	Secrets string `json:"secrets"`
}

// OpenURL reads the state.json that a URL names, or has right below it. The result has no folder, and is only to be read.
func OpenURL(ctx context.Context, url string, options Options) (*Store, error) {
	s := &Store{URL: strings.TrimRight(strings.TrimSuffix(url, "/"+recordFile), "/"), options: options}
	data, err := download(ctx, s.URL, options)
	if err != nil {
		return nil, err
	}
	where := s.URL + "/" + recordFile
	if len(data) > maxSecretsSize {
		return nil, s.damaged("%s is over 1 MiB", recordFile)
	}
	record, err := s.parseRecord(where, data)
	if err != nil {
		return nil, err
	}
	if json.Unmarshal(data, &s.object) != nil || s.object.Secrets == "" {
		return nil, s.damaged("%s has no secrets", recordFile)
	}
	s.Record, s.encryptedTo = record.Record, record.Recipients
	if s.secretsYAML, s.Secrets, err = s.decodeSecrets(where, []byte(s.object.Secrets), true); err != nil {
		return nil, s.sealed(err)
	}
	if id := ClusterID(s.Name, s.Secrets); id != s.ClusterID {
		return nil, s.damaged("its record belongs to cluster %s, but its secrets to cluster %s", s.ClusterID, id)
	}
	return s, nil
}

// Deleted reports whether what OpenURL has read was set aside.
func (s *Store) Deleted() bool {
	return path.Base(path.Dir(s.URL)) == deletedDir && s.Name != path.Base(s.URL)
}

func download(ctx context.Context, prefix string, options Options) ([]byte, error) {
	// A login that fails may be fs.ErrNotExist too, for a file that it lacks.
	objects, err := options.Bucket(ctx, prefix)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	body, err := objects.Get(ctx, recordFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w at %s", ErrMissing, prefix)
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, maxSecretsSize+1))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return data, nil
}

// upload stores an object below the cluster's prefix, and returns its URL.
func (s *Store) upload(ctx context.Context, name string, object storedObject, onlyNew bool) (string, error) {
	data, err := json.MarshalIndent(object, "", "  ")
	if err != nil {
		return "", err
	}
	objects, err := s.options.Bucket(ctx, s.Place().prefix())
	if err != nil {
		return "", err
	}
	put := bucket.Store.Put
	if onlyNew {
		put = bucket.Store.PutNew
	}
	ctx, cancel := context.WithTimeout(ctx, uploadTimeout)
	defer cancel()
	return objects.URL(name), put(objects, ctx, name, bytes.NewReader(data), int64(len(data)))
}

// putObject encrypts and stores the state, and reads it back. It gives ErrExists if another run's write has won.
func (s *Store) putObject(ctx context.Context, onlyNew bool) error {
	if len(s.options.Recipients) == 0 {
		return problem.Usage("there is no key to encrypt %s to", s.Place()).Next("Set state.ageRecipients.")
	}
	_, sealed, err := s.encodeSecrets()
	if err != nil {
		return err
	}
	object := storedObject{storedRecord{s.Record, s.recipients()}, string(sealed)}
	// A request that was repeated may have been refused because of its own first attempt.
	if _, err := s.upload(ctx, recordFile, object, onlyNew); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	data, err := download(ctx, s.Place().prefix(), s.options)
	if err != nil {
		return fmt.Errorf("check what was stored: %w", err)
	}
	var stored storedObject
	if json.Unmarshal(data, &stored) != nil || stored.Secrets != object.Secrets {
		return fmt.Errorf("%w: another run has written %s", ErrExists, s.Place().Record())
	}
	s.object, s.encryptedTo = object, object.Recipients
	return nil
}

// reopen reads the state again before a change.
func (s *Store) reopen(ctx context.Context) (*Store, error) {
	current, err := s.Place().Open(ctx, s.options)
	if err == nil && !current.same(s.Record) {
		return nil, fmt.Errorf("%w: %s now belongs to %s", ErrExists, s.Place(), current.describe())
	}
	return current, err
}

func (s *Store) syncObject(ctx context.Context) error {
	if err := s.claimFolder(); err != nil {
		return err
	}
	if s.URL != s.options.URL {
		return nil // Move encrypts it anew, or decrypts it for the folder.
	}
	if err := s.retireFolderCopy(); err != nil || slices.Equal(s.encryptedTo, s.recipients()) {
		return err
	}
	current, err := s.reopen(ctx)
	if err != nil {
		return err
	}
	return current.putObject(ctx, false)
}

func (s *Store) adoptInObject(ctx context.Context, bundle *secrets.Bundle) (formerURL string, err error) {
	current, err := s.reopen(ctx)
	if err != nil {
		return "", err
	}
	next, err := newStore(s.Dir, current.Record, bundle, s.options)
	if err != nil {
		return "", err
	}
	if formerURL, err = current.copyObjectToDeleted(ctx); err != nil {
		return "", err
	}
	next.URL = s.URL
	if err := next.putObject(ctx, false); err != nil {
		return "", err
	}
	s.Secrets, s.secretsYAML = next.Secrets, next.secretsYAML
	return formerURL, nil
}

func (s *Store) copyObjectToDeleted(ctx context.Context) (url string, _ error) {
	return s.upload(ctx, deletedDir+"/"+s.deletedName()+"/"+recordFile, s.object, false)
}

// retireObject moves the object, as it was read, below deleted/.
func (s *Store) retireObject(ctx context.Context) (url string, err error) {
	if url, err = s.copyObjectToDeleted(ctx); err != nil {
		return "", err
	}
	objects, err := s.options.Bucket(ctx, s.Place().prefix())
	if err != nil {
		return "", err
	}
	return url, objects.Delete(ctx, recordFile)
}

// setObjectAside deals with the folder first, as nothing leads back to it once the object is gone.
func (s *Store) setObjectAside(ctx context.Context) (url string, err error) {
	current, err := s.reopen(ctx)
	if err == nil {
		err = current.setFolderAside()
	}
	if err == nil {
		url, err = current.retireObject(ctx)
	}
	if err != nil {
		return "", fmt.Errorf("set the secrets aside: %w", err)
	}
	return url, nil
}

// setFolderAside moves what the folder has of a state in an object store below deleted/, with a copy of the secrets.
func (s *Store) setFolderAside() error {
	if !s.has(Snapshots, Talosconfig, Kubeconfig, plainFile, encryptedFile) {
		return s.remove(pointerFile)
	}
	if err := s.retireFolderCopy(); err != nil || s.has(plainFile, encryptedFile) {
		return err // What is left cannot be opened, and is not ours to move.
	}
	return s.locked(func() error {
		aside, err := s.newDeletedFolder(s.encryptedTo)
		if err != nil {
			return err
		}
		if err := atomicfile.Write(aside.Path(encryptedFile), []byte(s.object.Secrets)); err != nil {
			return err
		}
		for _, name := range s.existing(Snapshots, Talosconfig, Kubeconfig) {
			if err := atomicfile.Rename(s.Path(name), aside.Path(name)); err != nil {
				return err
			}
		}
		return s.remove(pointerFile)
	})
}

// claimFolder makes the folder of a state in an object store. It refuses one that serves something else.
func (s *Store) claimFolder() error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return fmt.Errorf("make the state folder: %w", err)
	}
	record, err := s.readRecord()
	held, last := err == nil && s.has(plainFile, encryptedFile), LastSeen(s.Dir).Record
	switch {
	case held && record.same(s.Record):
		return nil
	case held:
		last = record.Record
	case last.Name == "" || last.Name == s.Name: // Another machine may have built the cluster anew.
		return s.checkDedicated()
	}
	return problem.New("the state folder %s is that of %s, and %s that of %s", s.Dir, last.describe(), s.Place(), s.describe()).
		Next("Move the folder away, or name another with --state-dir.")
}

// MakeSnapshots makes the subfolder Snapshots, and returns its path. A fresh clone gets its state folder too.
func (s *Store) MakeSnapshots() (string, error) {
	path := s.Path(Snapshots)
	mkdir := func() error { return os.MkdirAll(path, 0o700) }
	if s.URL == "" {
		return path, mkdir()
	}
	return path, s.inFolder(mkdir)
}

// inFolder changes the folder of a state in an object store, and notes there where the state is.
func (s *Store) inFolder(change func() error) error {
	if err := s.claimFolder(); err != nil {
		return err
	}
	return s.locked(func() error {
		if err := s.makePrivate(s.has(encryptedFile)); err != nil {
			return err
		}
		pointer, _ := json.MarshalIndent(Pointer{s.Record, s.URL}, "", "  ") // It holds only text and a number.
		if err := atomicfile.Write(s.Path(pointerFile), append(pointer, '\n')); err != nil {
			return err
		}
		return change()
	})
}
