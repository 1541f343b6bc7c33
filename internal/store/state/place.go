package state

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
)

// Place is where the record and the secrets of a cluster may be: below a URL, or without one in the folder.
type Place struct{ Dir, URL, Name string }

// Place returns where the state is.
func (s *Store) Place() Place { return Place{s.Dir, s.URL, s.Name} }

// At returns the same cluster's place at another URL, or for "" in the folder.
func (p Place) At(url string) Place {
	p.URL = url
	return p
}

// prefix has the name in it, so that clusters can share a URL.
func (p Place) prefix() string { return p.URL + "/" + p.Name }

// String names the place in a sentence.
func (p Place) String() string {
	if p.URL == "" {
		return "the state folder " + p.Dir
	}
	return "the state at " + p.prefix()
}

// Absent says that the place is empty, after "has" or "there is".
func (p Place) Absent() string {
	if p.URL == "" {
		return "no state folder at " + p.Dir
	}
	return "no state at " + p.prefix()
}

// Record returns the path or the URL of state.json.
func (p Place) Record() string {
	if p.URL == "" {
		return filepath.Join(p.Dir, recordFile)
	}
	return p.prefix() + "/" + recordFile
}

// Open reads the state, and writes nothing. Only an object store's own word that there is none gives ErrMissing.
func (p Place) Open(ctx context.Context, options Options) (*Store, error) {
	if p.URL == "" {
		return Open(p.Dir, options)
	}
	s, err := OpenURL(ctx, p.prefix(), options)
	if err != nil {
		return nil, err
	}
	if s.Name != p.Name {
		return nil, s.damaged("it is that of the cluster %q", s.Name)
	}
	s.Dir, s.URL = p.Dir, p.URL
	return s, nil
}

// Create stores a new cluster's state, or returns ErrExists. See the function Create.
func (p Place) Create(ctx context.Context, record Record, bundle *secrets.Bundle, options Options) (*Store, error) {
	if p.URL == "" {
		return Create(p.Dir, record, bundle, options)
	}
	s, err := newStore(p.Dir, record, bundle, options)
	if err != nil {
		return nil, err
	}
	s.URL = p.URL
	if err := s.claimFolder(); err != nil {
		return nil, err
	}
	if err := s.putObject(ctx, true); err != nil {
		return nil, err
	}
	return s, s.inFolder(func() error { return nil })
}

// Pointer is what a folder notes of a state that is in an object store.
type Pointer struct {
	Record
	URL string `json:"url"`
}

// LastSeen returns the folder's pointer. It is empty if there is none that can be read, as it is only a hint.
func LastSeen(dir string) (pointer Pointer) {
	data, err := os.ReadFile(filepath.Join(dir, pointerFile))
	if err != nil || json.Unmarshal(data, &pointer) != nil {
		return Pointer{}
	}
	return pointer
}
