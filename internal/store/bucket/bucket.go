// Package bucket owns objects in Swift and S3.
package bucket

import (
	"context"
	"io"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Object is one stored object. Name is relative to the Store's prefix.
type Object struct {
	Name     string
	Size     int64
	Modified time.Time
}

// Store is the objects under one prefix.
type Store interface {
	// Put stores an object whole or not at all, and has the server confirm its checksum. It makes a missing container or bucket.
	Put(ctx context.Context, name string, content io.ReadSeeker, size int64) error
	Get(ctx context.Context, name string) (io.ReadCloser, error)
	// List is empty for a missing container or bucket.
	List(ctx context.Context) ([]Object, error)
	// Delete takes a missing object for success.
	Delete(ctx context.Context, name string) error
	// URL is that of an object, as users give it to `etcd restore`.
	URL(name string) string
}

// Access is the ways to log in. Only the one that the URL's scheme names is used.
type Access struct {
	Swift func(context.Context) (*gophercloud.ServiceClient, error)
	S3    *spec.S3
}

// Open returns the store at swift://CONTAINER/PREFIX or s3://BUCKET/PREFIX.
func Open(ctx context.Context, url string, access Access) (Store, error) { panic("unwritten") }
