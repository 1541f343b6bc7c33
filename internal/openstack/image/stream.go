package image

import (
	"cmp"
	"context"
	"crypto/md5" // Some clouds give no other hash, and it only has to show damage.
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/imagedata"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// stream is one pass of an image from its source, through decompression, to Glance.
type stream struct {
	*upload
	body  io.ReadCloser
	disk  *disk
	meter io.Writer

	// broken keeps the source's own failure, which a decompressor may disguise or swallow.
	broken error
	packed hash.Hash

	length      int64
	sha512, md5 hash.Hash
	// ambiguous is the failure, if any, of an upload that was sent in full and may have arrived.
	ambiguous error
}

func (u *upload) open(ctx context.Context) (*stream, error) {
	s := &stream{upload: u, packed: sha256.New(), sha512: sha512.New(), md5: md5.New()}
	var total int64
	var err error
	if u.factory == nil {
		s.body, total, err = openFile(u.source.File)
	} else {
		var packed *io.SectionReader
		packed, err = u.download.fetch(ctx)
		s.body, total = io.NopCloser(packed), packed.Size()
	}
	if err != nil {
		return nil, err
	}
	u.task.Status("uploading")
	s.disk, err = openDisk(s)
	if err != nil {
		_ = s.body.Close()
		return nil, s.blame(err)
	}
	s.meter = u.task.Meter(0, s.disk.length(total))
	return s, nil
}

func (s *stream) close() {
	s.disk.close()
	_ = s.body.Close()
}

// Read gives the packed bytes.
func (s *stream) Read(p []byte) (int, error) {
	n, err := s.body.Read(p)
	s.packed.Write(p[:n])
	if err != nil && !errors.Is(err, io.EOF) {
		s.broken = cmp.Or(s.broken, err)
	}
	return n, err
}

// blame explains why the source gave no whole disk.
func (s *stream) blame(err error) error {
	switch {
	case s.broken != nil:
		return s.broken
	case s.factory == nil:
		return notADisk(s.source.File, err)
	}
	s.download.discard()
	return transient{problem.New("from %s: %w", s.factory, err).Next("Check whether a proxy answers in its place. %s", withoutFactory), highCost}
}

// send passes the disk to Glance. It succeeds once all was sent and not refused,
// even if the reply was lost: the image itself then tells how it went.
func (s *stream) send(ctx context.Context, id string) error {
	reader, writer := io.Pipe()
	reply := make(chan error, 1)
	go func() {
		reply <- imagedata.Upload(ctx, s.session.Image, id, reader).ExtractErr()
		_ = reader.Close()
	}()
	// Go's HTTP client waits for its read of the body, even when it is cancelled.
	defer context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })()
	sent, failure := s.copy(writer)
	// An error breaks the request off, so that Glance cannot take a part for the whole.
	writer.CloseWithError(failure)
	err := <-reply

	status := openstack.Status(err)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case failure != nil:
		return failure
	case err == nil, sent && openstack.IsAmbiguous(err):
		s.ambiguous = err
		return nil
	// With the image still there, a 410 means that Glance's store takes no uploads.
	case status == http.StatusNotFound, status == http.StatusGone && !s.exists(ctx, id):
		return transient{errors.New("the image was deleted during its upload"), highCost}
	case status == 0, status >= http.StatusInternalServerError, status == http.StatusUnauthorized,
		status == http.StatusRequestTimeout, status == http.StatusConflict, status == http.StatusTooManyRequests:
		return transient{err, lowCost}
	}
	return explainRefusal(err)
}

func (u *upload) exists(ctx context.Context, id string) bool {
	image, err := images.Get(ctx, u.session.Image, id).Extract()
	return err == nil && !isDeleted(image)
}

// copy reports whether w took everything, and any fault of the source.
func (s *stream) copy(w io.Writer) (sent bool, failure error) {
	buffer, metered := make([]byte, bufferSize), io.MultiWriter(w, s.meter)
	for {
		n, err := s.disk.Read(buffer)
		s.length += int64(n)
		// Either hash alone is slower than a fast network.
		var hashing sync.WaitGroup
		hashing.Go(func() { s.sha512.Write(buffer[:n]) })
		hashing.Go(func() { s.md5.Write(buffer[:n]) })
		_, refused := metered.Write(buffer[:n])
		hashing.Wait()
		if refused != nil {
			return false, nil // Glance's reply has the reason.
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return false, s.blame(damaged(err))
		}
	}
	if err := cmp.Or(s.broken, s.disk.whole(s.length)); err != nil {
		return false, s.blame(err)
	}
	if sum := s.fileSum; sum != "" && sum != hex.EncodeToString(s.packed.Sum(nil)) {
		return false, problem.New("%s changed while it was read", s.source.File).Next("Run the command again once the file is complete.")
	}
	return true, nil
}

// verify compares what Glance stored with what was sent, and says by what.
func (s *stream) verify(stored *images.Image) (checksum string, err error) {
	algorithm, ours, theirs := "sha512", hex.EncodeToString(s.sha512.Sum(nil)), property(stored, "os_hash_value")
	if property(stored, "os_hash_algo") != algorithm || theirs == "" {
		algorithm, ours, theirs = "md5", hex.EncodeToString(s.md5.Sum(nil)), stored.Checksum
	}
	if stored.SizeBytes != s.length || theirs != "" && !strings.EqualFold(ours, theirs) {
		return "", transient{problem.New("Glance stored other data than was sent: %d bytes with %s %.16s…, not %d with %.16s…",
			stored.SizeBytes, algorithm, theirs, s.length, ours).
			Next("Run the command again. If this stays, tell the cloud's operator."), highCost}
	}
	if theirs == "" {
		s.task.Warn("Glance gives neither SHA-512 nor MD5 for image %s, so only its size was checked", stored.Name)
		return "size", nil
	}
	return algorithm + ":" + ours, nil
}
