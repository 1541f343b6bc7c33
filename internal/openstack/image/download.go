package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// download is a packed image on its way from the factory into a temporary file. A disk is
// mostly zeros, so a connection that was read at Glance's pace would idle until it is cut.
type download struct {
	*upload
	// suffix is that of the compression, once the factory has sent one.
	suffix string

	file *os.File
	// size is what the file holds, and total what it will, or 0 if the factory does not tell.
	size, total int64
	// version tells one build of the image from another.
	version  string
	complete bool
}

func (u *upload) newDownload() (*download, error) {
	file, err := os.CreateTemp("", "openstack-talos-image-")
	if err != nil {
		return nil, noRoom(err)
	}
	// Where an open file can lose its name, not even a kill leaves it behind.
	_ = os.Remove(file.Name())
	return &download{upload: u, file: file}, nil
}

func noRoom(err error) error {
	return problem.New("keep the packed image in a temporary file: %w", err).Next("Set TMPDIR to a folder that you can write to, with 1 GiB free.")
}

func (d *download) close() {
	_ = d.file.Close()
	_ = os.Remove(d.file.Name())
}

// discard makes the next fetch begin at the first byte.
func (d *download) discard() { d.size, d.complete = 0, false }

// fetch completes the file, and returns its content.
func (d *download) fetch(ctx context.Context) (*io.SectionReader, error) {
	var farthest int64
	err := retry(ctx, func(last error) error {
		if d.complete {
			return nil
		}
		if last == nil {
			d.task.Status("waiting for the Image Factory to build it")
		} else {
			d.task.Status("resuming the download: %s", problem.Cause(last))
		}
		err := d.resume(ctx)
		// However often a line is cut, a download that gets further will end.
		if failure, ok := errors.AsType[transient](err); ok && d.size > farthest {
			farthest, err = d.size, transient{failure.error, 0}
		}
		return err
	})
	return io.NewSectionReader(d.file, 0, d.size), err
}

func (d *download) resume(ctx context.Context) error {
	response, err := d.request(ctx)
	if status, _ := errors.AsType[refusal](err); status == http.StatusRequestedRangeNotSatisfiable {
		d.discard()
		return transient{err, lowCost}
	} else if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()

	version := response.Header.Get("ETag") + response.Header.Get("Last-Modified")
	theRest := fmt.Sprintf("bytes %d-%d/%d", d.size, d.total-1, d.total)
	switch {
	case response.StatusCode != http.StatusPartialContent:
		// The factory itself ignores Range. Only the cache to which it redirects knows it.
		d.size, d.total, d.version = 0, max(response.ContentLength, 0), version
	case version != d.version || response.Header.Get("Content-Range") != theRest:
		d.discard()
		return transient{problem.New("%s sent a part of another build of the image", d.factory).Next("Run the command again. %s", withoutFactory), lowCost}
	}

	d.task.Status("downloading")
	to := io.MultiWriter(io.NewOffsetWriter(d.file, d.size), d.task.Meter(d.size, d.total))
	n, err := io.CopyBuffer(to, response.Body, make([]byte, bufferSize))
	d.size += n
	d.complete = err == nil
	if errors.As(err, new(*os.PathError)) {
		return noRoom(err)
	}
	return err
}

// request asks for what the file lacks.
func (d *download) request(ctx context.Context) (*http.Response, error) {
	header := http.Header{}
	if d.size > 0 && d.total > 0 {
		header.Set("Range", fmt.Sprintf("bytes=%d-", d.size))
	}
	get := func(suffix string) (*http.Response, error) {
		name := "openstack-" + d.source.architecture() + "." + d.source.format() + suffix
		response, err := d.factory.send(ctx, http.MethodGet, header, nil, buildTimeout, "image", d.schematic, d.source.version(), name)
		if err == nil {
			d.suffix = suffix
		}
		return response, err
	}
	if d.suffix != "" {
		return get(d.suffix)
	}
	// zstd unpacks many times faster than xz, but older factories lack it.
	response, err := get(".zst")
	if status, _ := errors.AsType[refusal](err); status >= http.StatusBadRequest && status != http.StatusTooManyRequests && status <= http.StatusNotImplemented {
		return get(".xz")
	}
	return response, err
}
