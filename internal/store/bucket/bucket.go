// Package bucket owns objects in Swift and S3.
package bucket

import (
	"context"
	"crypto/md5"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const (
	// MaxSize is the most that Swift, Ceph and S3 take in one upload. One in parts would leave them behind when it is killed.
	MaxSize     = 5 << 30
	contentType = "application/octet-stream"
)

// Object is one stored object. Name is relative to the Store's prefix.
type Object struct {
	Name string
	Size int64
	// Modified is by the server's clock.
	Modified time.Time
}

// Store is the objects under one prefix. For a missing object, Stat and Get give an error that is fs.ErrNotExist.
type Store interface {
	// Put stores an object whole or not at all, and has the server confirm its checksum. It makes a missing container or bucket.
	Put(ctx context.Context, name string, content io.ReaderAt, size int64) error
	// PutNew is Put, but gives an error that is fs.ErrExist if the name is taken, even by its own repeated request.
	// Only a server with conditional writes also tells two calls at the same instant apart.
	PutNew(ctx context.Context, name string, content io.ReaderAt, size int64) error
	Stat(ctx context.Context, name string) (Object, error)
	// Get streams an object. Reading fails if the object is replaced meanwhile.
	Get(ctx context.Context, name string) (io.ReadCloser, error)
	// List includes the objects below further slashes. It is empty for a missing container or bucket.
	List(ctx context.Context) ([]Object, error)
	// Delete takes a missing object for success.
	Delete(ctx context.Context, name string) error
	// URL is that of an object, as users give it to `etcd restore`. For "" it is that of the prefix.
	URL(name string) string
}

// Access is the ways to log in. Only the one that the URL's scheme names is used.
type Access struct {
	Swift func(context.Context) (*gophercloud.ServiceClient, error)
	S3    *spec.S3
	// Section is the part of cluster.yaml that has the field s3, for errors. The default is "backup".
	Section string
	// Getenv, if set, gives the AWS_* variables. They are read only if S3 is nil.
	Getenv func(string) string
}

// server is one container of Swift, or one bucket of S3. A key is an object's whole name.
// A missing object or bucket gives fs.ErrNotExist.
type server interface {
	// ensureBucket makes the bucket if it is missing.
	ensureBucket(ctx context.Context) error
	// put with onlyNew gives fs.ErrExist if the server says that the key is taken.
	put(ctx context.Context, key string, content *io.SectionReader, sums checksums, onlyNew bool) error
	stat(ctx context.Context, key string) (_ Object, etag string, _ error)
	// read fills part with the object's bytes from offset on.
	read(ctx context.Context, key string, part []byte, offset int64) (etag string, _ error)
	list(ctx context.Context, prefix string) ([]Object, error)
	delete(ctx context.Context, key string) error
}

// checksums let the server refuse an upload that was damaged on its way.
type checksums struct{ md5, sha256 []byte }

// Open returns the store at swift://CONTAINER/PREFIX or s3://BUCKET/PREFIX. It makes no call to it.
func Open(ctx context.Context, url string, access Access) (Store, error) {
	at, err := parse(url)
	if err != nil {
		return nil, err
	}
	s := &store{location: at}
	if at.scheme == schemeSwift {
		s.server, err = openSwift(ctx, at.bucket, access)
	} else {
		s.server, err = openS3(at.bucket, access)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", url, err)
	}
	return s, nil
}

type store struct {
	location
	server server
}

// failed names the object in an error, if there is one.
func (s *store) failed(verb, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s: %w", verb, s.URL(name), err)
}

func (s *store) Put(ctx context.Context, name string, content io.ReaderAt, size int64) error {
	return s.put(ctx, name, content, size, false)
}

func (s *store) PutNew(ctx context.Context, name string, content io.ReaderAt, size int64) error {
	// Some servers ignore the condition.
	if _, err := s.Stat(ctx, name); err == nil {
		return s.failed("store", name, fs.ErrExist)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return s.put(ctx, name, content, size, true)
}

func (s *store) put(ctx context.Context, name string, content io.ReaderAt, size int64, onlyNew bool) error {
	if size > MaxSize {
		return problem.New("%s would have %.1f GiB, and one object takes at most %d", s.URL(name), float64(size)/(1<<30), MaxSize>>30).
			Next("Keep it in a file instead, or make it smaller.")
	}
	sumMD5, sumSHA256 := md5.New(), sha256.New()
	if _, err := io.CopyN(io.MultiWriter(sumMD5, sumSHA256), io.NewSectionReader(content, 0, size), size); err != nil {
		return s.failed("read the content for", name, err)
	}
	// This comes first, as a server that refuses an upload may hang up before its reason is read.
	if err := s.server.ensureBucket(ctx); err != nil {
		return s.failed("store", name, err)
	}
	err := s.server.put(ctx, s.prefix+name, io.NewSectionReader(content, 0, size), checksums{sumMD5.Sum(nil), sumSHA256.Sum(nil)}, onlyNew)
	return s.failed("store", name, err)
}

func (s *store) Stat(ctx context.Context, name string) (Object, error) {
	object, _, err := s.server.stat(ctx, s.prefix+name)
	object.Name = name
	return object, s.failed("read", name, err)
}

func (s *store) Get(ctx context.Context, name string) (io.ReadCloser, error) {
	object, etag, err := s.server.stat(ctx, s.prefix+name)
	if err != nil {
		return nil, s.failed("read", name, err)
	}
	return io.NopCloser(&download{ctx: ctx, store: s, name: name, etag: etag, size: object.Size}), nil
}

func (s *store) List(ctx context.Context) ([]Object, error) {
	all, err := s.server.list(ctx, s.prefix)
	if err != nil {
		return nil, s.failed("list", "", ignoreMissing(err))
	}
	var found []Object
	for _, object := range all {
		name, below := strings.CutPrefix(object.Name, s.prefix)
		// Dashboards show an empty folder by a name that ends in a slash.
		if below && !strings.HasSuffix(object.Name, "/") {
			object.Name = name
			found = append(found, object)
		}
	}
	return found, nil
}

func (s *store) Delete(ctx context.Context, name string) error {
	return s.failed("delete", name, ignoreMissing(s.server.delete(ctx, s.prefix+name)))
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// notFound is fs.ErrNotExist with words that fit.
type notFound string

func (e notFound) Error() string { return string(e) }

func (notFound) Is(target error) bool { return target == fs.ErrNotExist }
