package bucket

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/objectstorage/v1/containers"
	"github.com/gophercloud/gophercloud/v2/openstack/objectstorage/v1/objects"
	"github.com/gophercloud/gophercloud/v2/pagination"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// swift is a container of Swift, or of Ceph's gateway. Retries and timeouts are the client's.
type swift struct {
	client    *gophercloud.ServiceClient
	container string
}

func openSwift(ctx context.Context, container string, access Access) (server, error) {
	if access.Swift == nil {
		return nil, errors.New("there is no login to OpenStack")
	}
	client, err := access.Swift(ctx)
	return swift{client, container}, err
}

// call sends a request about an object. Gophercloud's own functions encode the slashes of a name, which Apache refuses.
func (s swift) call(ctx context.Context, method, key string, opts gophercloud.RequestOpts) (*http.Response, error) {
	path := url.PathEscape(s.container) + "/" + strings.ReplaceAll(url.PathEscape(key), "%2F", "/")
	response, err := s.client.Request(ctx, method, s.client.ServiceURL(path), &opts)
	return response, swiftError(err, "there is no such object")
}

// swiftError gives a 404 its meaning.
func swiftError(err error, missing notFound) error {
	if gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
		return missing
	}
	return err
}

func (s swift) ensureBucket(ctx context.Context) error {
	err := containers.Get(ctx, s.client, s.container, nil).Err
	if !gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
		return err
	}
	err = containers.Create(ctx, s.client, s.container, nil).Err
	switch {
	case gophercloud.ResponseCodeIs(err, http.StatusConflict):
		return problem.New("another project has a container of that name").Next("All projects of this cloud share their names. Choose another.")
	case gophercloud.ResponseCodeIs(err, http.StatusNotFound):
		return problem.New("the project has no account in Swift").Next("Ask the cloud's operator to turn on object storage for it.")
	}
	return err
}

// section is a body that the session's transport knows the length of, and can send again.
type section struct{ *io.SectionReader }

func (section) Close() error { return nil }

func (s swift) put(ctx context.Context, key string, content *io.SectionReader, sums checksums, onlyNew bool) error {
	sum := hex.EncodeToString(sums.md5)
	opts := gophercloud.RequestOpts{MoreHeaders: map[string]string{"Content-Type": contentType, "ETag": sum}, RawBody: http.NoBody}
	if content.Size() > 0 {
		opts.RawBody = section{content}
	}
	if onlyNew {
		opts.MoreHeaders["If-None-Match"] = "*"
	}
	response, err := s.call(ctx, http.MethodPut, key, opts)
	if gophercloud.ResponseCodeIs(err, http.StatusPreconditionFailed) {
		return fs.ErrExist
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if !strings.Contains(strings.ToLower(response.Header.Get("ETag")), sum) {
		return problem.New("Swift did not confirm its checksum").Next("Check whether a proxy answers in Swift's place.")
	}
	return nil
}

// newest makes Swift ask all replicas. Otherwise one that lags may answer.
const newest = "X-Newest"

func (s swift) stat(ctx context.Context, key string) (Object, string, error) {
	// A proxy that compresses would drop the length.
	headers := map[string]string{newest: "true", "Accept-Encoding": "identity"}
	response, err := s.call(ctx, http.MethodHead, key, gophercloud.RequestOpts{MoreHeaders: headers, OkCodes: []int{http.StatusOK, http.StatusNoContent}})
	if err != nil {
		return Object{}, "", err
	}
	defer response.Body.Close()
	modified, _ := http.ParseTime(response.Header.Get("Last-Modified")) // A server that does not say leaves it zero.
	return Object{Size: max(response.ContentLength, 0), Modified: modified}, response.Header.Get("ETag"), nil
}

func (s swift) read(ctx context.Context, key string, part []byte, offset int64) (string, error) {
	response, err := s.call(ctx, http.MethodGet, key, gophercloud.RequestOpts{
		MoreHeaders:      map[string]string{newest: "true", "Range": fmt.Sprintf("bytes=%d-%d", offset, offset+int64(len(part))-1)},
		OkCodes:          []int{http.StatusOK, http.StatusPartialContent},
		KeepResponseBody: true,
	})
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	return response.Header.Get("ETag"), readPart(response.Body, part)
}

func (s swift) list(ctx context.Context, prefix string) ([]Object, error) {
	var found []Object
	pager := objects.List(s.client, s.container, objects.ListOpts{Prefix: prefix, Format: "json"})
	err := pager.EachPage(ctx, func(_ context.Context, page pagination.Page) (bool, error) {
		listed, err := objects.ExtractInfo(page)
		if len(found) > 0 && len(listed) > 0 && listed[len(listed)-1].Name == found[len(found)-1].Name {
			return false, problem.New("the pages of the list run in a circle").Next("Tell the cloud's operator.")
		}
		for _, object := range listed {
			found = append(found, Object{Name: object.Name, Size: object.Bytes, Modified: object.LastModified})
		}
		return true, err
	})
	if len(found) == 0 && gophercloud.ResponseCodeIs(err, http.StatusNotFound) {
		return nil, fs.ErrNotExist
	}
	return found, err
}

func (s swift) delete(ctx context.Context, key string) error {
	response, err := s.call(ctx, http.MethodDelete, key, gophercloud.RequestOpts{OkCodes: []int{http.StatusOK, http.StatusAccepted, http.StatusNoContent}})
	if err != nil {
		return err
	}
	return response.Body.Close()
}
