//go:build linux

package bucket_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/gophercloud/gophercloud/v2/openstack/objectstorage/v1/containers"

	"github.com/openstack-talos/openstack-talos/hack/lab/seaweed"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestSimulatedSwift(t *testing.T) {
	for _, shape := range []string{"amphora", "odd-catalog,small-pages"} {
		t.Run(shape, func(t *testing.T) {
			cloud := simulated.Start(t, shape)
			checkSwift(t, cloud.Restricted, cloud.Password)
		})
	}
}

func TestRealOpenStackSwift(t *testing.T) {
	file := tier.OpenStack(t)
	checkSwift(t, simulated.LogIn(t, file, "lab"), simulated.LogIn(t, file, "lab-password"))
}

func TestSeaweedFS(t *testing.T) {
	tier.E2E(t)
	tier.Program(t, seaweed.Program)
	server := must.Get(seaweed.Start(t.Context()))(t)
	t.Cleanup(server.Close)
	login := spec.S3{Endpoint: server.Endpoint, AccessKeyID: server.AccessKeyID, SecretAccessKey: server.SecretAccessKey + "\n"}
	checkContract(t, "s3://contract", bucket.Access{S3: &login})

	login.SecretAccessKey = "a-wrong-secret"
	store := open(t, "s3://contract", bucket.Access{S3: &login})
	_, err := store.List(t.Context())
	must.Fail(t, err, "s3://contract/", "HTTP 403", "backup.s3.accessKeyID")
	must.Fail(t, store.Put(t.Context(), "a", strings.NewReader("a"), 1), "HTTP 403", "backup.s3.accessKeyID")
}

func via(session *openstack.Session) bucket.Access {
	return bucket.Access{Swift: func(context.Context) (*gophercloud.ServiceClient, error) { return session.Swift() }}
}

func open(t *testing.T, url string, access bucket.Access) bucket.Store {
	t.Helper()
	return must.Get(bucket.Open(t.Context(), url, access))(t)
}

func put(t *testing.T, store bucket.Store, name string, content []byte) {
	t.Helper()
	must.Succeed(t, store.Put(t.Context(), name, bytes.NewReader(content), int64(len(content))))
}

func get(t *testing.T, store bucket.Store, name string) []byte {
	t.Helper()
	body := must.Get(store.Get(t.Context(), name))(t)
	defer body.Close()
	return must.Get(io.ReadAll(body))(t)
}

func names(t *testing.T, store bucket.Store) (found []string) {
	t.Helper()
	for _, object := range must.Get(store.List(t.Context()))(t) {
		found = append(found, object.Name)
	}
	return slices.Sorted(slices.Values(found))
}

func random(size int) []byte {
	content := make([]byte, size)
	_, _ = rand.Read(content)
	return content
}

func checkSwift(t *testing.T, session, password *openstack.Session) {
	container := "contract 100% ü " + rand.Text()
	checkContract(t, "swift://"+container, via(session))
	must.Succeed(t, containers.Delete(t.Context(), session.ObjectStore, container).Err)

	t.Run("access rules hold", func(t *testing.T) {
		container := "rules-" + rand.Text()
		opts := applicationcredentials.CreateOpts{Name: container}
		for _, method := range []string{"HEAD", "GET", "PUT"} {
			for _, path := range []string{"/**/" + container, "/**/" + container + "/mine/**"} {
				opts.AccessRules = append(opts.AccessRules, applicationcredentials.AccessRule{Service: "object-store", Method: method, Path: path})
			}
		}
		made := must.Get(applicationcredentials.Create(t.Context(), password.Identity, password.UserID, opts).Extract())(t)
		defer applicationcredentials.Delete(t.Context(), password.Identity, password.UserID, made.ID)
		login := session.Credentials.WithoutIdentity("the test")
		login.Method, login.ApplicationCredentialID, login.ApplicationCredentialSecret = clouds.MethodApplicationCredential, made.ID, clouds.Secret(made.Secret)
		limited := via(must.Get(openstack.Connect(t.Context(), login, openstack.Options{}))(t))

		mine := open(t, "swift://"+container+"/mine", limited)
		put(t, mine, "a b", []byte("a"))
		if got := names(t, mine); !slices.Equal(got, []string{"a b"}) {
			t.Errorf("listed %q", got)
		}
		ctx := openstack.ExpectingRefusal(t.Context())
		must.Fail(t, mine.Delete(ctx, "a b"), "HTTP 401", "access rules")
		must.Fail(t, open(t, "swift://"+container+"/theirs", limited).Put(ctx, "a", strings.NewReader("a"), 1), "HTTP 401")
		must.Succeed(t, open(t, mine.URL(""), via(session)).Delete(ctx, "a b"))
		must.Succeed(t, containers.Delete(t.Context(), session.ObjectStore, container).Err)
	})
}

// decaying is a file whose content changes after it was read once.
type decaying struct {
	size int64
	read atomic.Int64
}

func (d *decaying) ReadAt(p []byte, _ int64) (int, error) {
	clear(p)
	if d.read.Add(int64(len(p))) > d.size {
		p[0] = 1
	}
	return len(p), nil
}

// checkContract starts without the bucket, and leaves it empty.
func checkContract(t *testing.T, root string, access bucket.Access) {
	ctx, all, store := t.Context(), open(t, root, access), open(t, root+"/a b/100%", access)
	checkMissing := func(t *testing.T, name string) {
		t.Helper()
		_, errStat := store.Stat(ctx, name)
		_, errGet := store.Get(ctx, name)
		if !errors.Is(errStat, fs.ErrNotExist) || !errors.Is(errGet, fs.ErrNotExist) || slices.Contains(names(t, store), name) {
			t.Errorf("%s is not missing: %v, %v", name, errStat, errGet)
		}
		must.Succeed(t, store.Delete(ctx, name))
	}
	t.Run("a missing bucket is empty", func(t *testing.T) { checkMissing(t, "none") })

	t.Run("names are kept as they are", func(t *testing.T) {
		want := []string{"%2F", "100%", "a b+c", "deep/er", "q?x=1&y#z", "ü日本"}
		for _, name := range want {
			put(t, store, name, []byte(name))
		}
		put(t, all, "a b/100%-beside", []byte("beside"))
		if got := names(t, store); !slices.Equal(got, want) {
			t.Errorf("listed %q, want %q", got, want)
		}
		for _, object := range must.Get(store.List(ctx))(t) {
			stat := must.Get(store.Stat(ctx, object.Name))(t)
			if object.Size != int64(len(object.Name)) || stat.Size != object.Size ||
				time.Since(object.Modified).Abs() > time.Hour || time.Since(stat.Modified).Abs() > time.Hour {
				t.Errorf("listed as %+v, and read as %+v", object, stat)
			}
			prefix, name, err := bucket.Split(store.URL(object.Name))
			must.Succeed(t, err)
			if got := get(t, open(t, prefix, access), name); string(got) != object.Name {
				t.Errorf("%s holds %q", store.URL(object.Name), got)
			}
		}
	})

	t.Run("any size comes back", func(t *testing.T) {
		for _, size := range []int{0, 1, 4 << 20, 9<<20 + 1} {
			content := random(size)
			put(t, store, "sized", content)
			if !bytes.Equal(get(t, store, "sized"), content) {
				t.Errorf("%d bytes came back changed", size)
			}
		}
		put(t, store, "sized", []byte("small"))
		must.Succeed(t, iotest.TestReader(must.Get(store.Get(ctx, "sized"))(t), []byte("small")))
	})

	t.Run("a new object takes no name that is in use", func(t *testing.T) {
		must.Succeed(t, store.PutNew(ctx, "new", strings.NewReader("first"), 5))
		for _, err := range []error{store.PutNew(ctx, "new", strings.NewReader("later"), 5), bucket.PutNewUnlooked(ctx, store, "new", "later")} {
			if got := get(t, store, "new"); !errors.Is(err, fs.ErrExist) || string(got) != "first" {
				t.Errorf("got %v, and the object holds %q", err, got)
			}
		}
	})

	t.Run("two versions are not mixed", func(t *testing.T) {
		put(t, store, "replaced", random(5<<20))
		body := must.Get(store.Get(ctx, "replaced"))(t)
		must.Get(body.Read(make([]byte, 1)))(t)
		put(t, store, "replaced", random(5<<20))
		_, err := io.ReadAll(body)
		must.Fail(t, err, "replaced while it was read")
	})

	t.Run("a damaged upload is not stored", func(t *testing.T) {
		must.Fail(t, store.Put(ctx, "damaged", &decaying{size: 1000}, 1000), store.URL("damaged"))
		checkMissing(t, "damaged")
	})

	t.Run("what is deleted is gone", func(t *testing.T) {
		for _, name := range names(t, all) {
			must.Succeed(t, all.Delete(ctx, name))
		}
		checkMissing(t, "sized")
		if left := names(t, all); len(left) > 0 {
			t.Errorf("%q are left", left)
		}
	})
}
