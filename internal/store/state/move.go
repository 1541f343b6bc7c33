package state

import (
	"bytes"
	"context"
	"errors"
	"io/fs"

	"github.com/openstack-talos/openstack-talos/internal/base/atomicfile"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// Move takes the state to the place that the Options name. Once it reads back from there, the copies at the other URLs
// and in the folder go below deleted/, each in its own place. The one that was opened goes last, so a killed move starts
// from it again. warn hears of a URL among the others that may still have a copy. former is where the opened one went.
func (s *Store) Move(ctx context.Context, others []string, warn func(url string, err error)) (former string, err error) {
	moved, err := s.copyTo(ctx, s.Place().At(s.options.URL))
	if err != nil {
		return "", err
	}
	for _, url := range others {
		if url == s.URL || url == moved.URL {
			continue
		}
		if _, err := moved.retireCopy(ctx, url); ctx.Err() != nil {
			return "", ctx.Err()
		} else if err != nil {
			warn(url, err)
		}
	}
	if s.URL != moved.URL {
		if former, err = moved.retireCopy(ctx, s.URL); err != nil {
			return "", err
		}
	}
	// Other steps read the other fields meanwhile.
	s.URL, s.encryptedTo, s.object = moved.URL, moved.encryptedTo, moved.object
	return former, nil
}

// copyTo stores the state in a place. Other secrets of the same cluster that lie there go below deleted/.
func (s *Store) copyTo(ctx context.Context, to Place) (*Store, error) {
	there, err := to.Open(ctx, s.options)
	switch {
	case errors.Is(err, ErrMissing):
		return to.Create(ctx, s.Record, s.Secrets, s.options)
	case err != nil:
		return nil, err
	case !there.same(s.Record):
		return nil, problem.New("%w: %s is that of %s", ErrExists, to, there.describe()).
			Next("Choose another place, or move that state away.")
	}
	// The text of the two may differ where the secrets do not.
	mine, err := newStore(s.Dir, s.Record, s.Secrets, s.options)
	if err != nil {
		return nil, err
	}
	if err := there.setSecrets(there.Secrets); err != nil {
		return nil, err
	}
	if !bytes.Equal(there.secretsYAML, mine.secretsYAML) {
		_, err = there.Adopt(ctx, s.Secrets)
	} else {
		err = there.Sync(ctx)
	}
	if err != nil {
		return nil, err
	}
	return to.Open(ctx, s.options)
}

// retireCopy sets aside what another place has of this cluster, if anything, and returns where that went.
func (s *Store) retireCopy(ctx context.Context, url string) (string, error) {
	if url == "" {
		return "", s.retireFolderCopy()
	}
	other, err := s.Place().At(url).Open(ctx, s.options)
	switch {
	case errors.Is(err, ErrMissing):
		return "", nil
	case err != nil:
		return "", err
	case !other.same(s.Record):
		return "", nil
	case other.object.Secrets == s.object.Secrets:
		return "", nil // Ceph serves one object by both swift:// and s3://.
	}
	return other.retireObject(ctx)
}

// retireFolderCopy moves the record and the secrets of a state that is in an object store from the folder to deleted/.
// The configs, the snapshots and the logs stay. So does a copy that cannot be opened.
func (s *Store) retireFolderCopy() error {
	return s.inFolder(func() error {
		local, err := Open(s.Dir, s.options)
		if err != nil || !local.same(s.Record) {
			return nil
		}
		if len(s.options.Recipients) == 0 {
			local.options.Recipients = local.encryptedTo
		}
		if _, err := local.copyToDeleted(); err != nil {
			return err
		}
		if err := atomicfile.Rename(s.Path(recordFile), s.Path(pendingFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := s.remove(plainFile, encryptedFile, pendingFile); err != nil {
			return err
		}
		return s.makePrivate(false)
	})
}
