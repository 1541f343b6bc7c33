package bucket

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
)

const (
	// callTimeout bounds a call with its retries. An upload has only the caller's.
	callTimeout = 3 * time.Minute
	// partAttempts is for a part that breaks off. The library repeats only what fails before a reply begins.
	partAttempts = 3
)

// s3 is a bucket of an S3 server.
type s3 struct {
	core   *minio.Core
	bucket string
	login  s3Login
}

func openS3(bucket string, access Access) (server, error) {
	login, err := s3LoginOf(access)
	if err != nil {
		return nil, err
	}
	core, err := login.client()
	return s3{core, bucket, login}, err
}

func (s s3) ensureBucket(ctx context.Context) error {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	exists, err := s.core.BucketExists(call, s.bucket)
	// A key that is limited to a prefix may not ask, and yet may write.
	if exists || minio.ToErrorResponse(err).StatusCode == http.StatusForbidden {
		return nil
	}
	if err == nil {
		err = s.core.MakeBucket(call, s.bucket, minio.MakeBucketOptions{Region: s.login.Region})
		switch minio.ToErrorResponse(err).Code {
		case minio.BucketAlreadyOwnedByYou, minio.BucketAlreadyExists:
			return nil // If it is a stranger's, the upload is refused.
		case minio.AccessDenied:
			return problem.New("there is no bucket %q, and the key may not make one", s.bucket).Next("Check its name, or make it.")
		}
	}
	return s.explain(ctx, err)
}

func (s s3) put(ctx context.Context, key string, content *io.SectionReader, sums checksums, onlyNew bool) error {
	// The whole body's hash is signed, in place of the signed chunks that many servers lack.
	opts := minio.PutObjectOptions{ContentType: contentType, DisableContentSha256: true}
	if onlyNew {
		opts.SetMatchETagExcept("*")
	}
	_, err := s.core.PutObject(ctx, s.bucket, key, content, content.Size(), base64.StdEncoding.EncodeToString(sums.md5), hex.EncodeToString(sums.sha256), opts)
	switch reply := minio.ToErrorResponse(err); {
	case !onlyNew:
	case reply.StatusCode == http.StatusPreconditionFailed || reply.Code == "ConditionalRequestConflict":
		return fs.ErrExist
	case reply.StatusCode == http.StatusNotImplemented || reply.Code == minio.NotImplemented:
		return s.put(ctx, key, io.NewSectionReader(content, 0, content.Size()), sums, false)
	}
	return s.explain(ctx, err)
}

func (s s3) stat(ctx context.Context, key string) (Object, string, error) {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	info, err := s.core.StatObject(call, s.bucket, key, minio.StatObjectOptions{})
	// To a key that may list only a prefix, S3 does not say that an object is missing.
	if minio.ToErrorResponse(err).StatusCode == http.StatusForbidden {
		listed, errList := s.list(ctx, key)
		if errList == nil && !slices.ContainsFunc(listed, func(object Object) bool { return object.Name == key }) {
			return Object{}, "", notFound("there is no such object")
		}
	}
	return Object{Size: max(info.Size, 0), Modified: info.LastModified}, info.ETag, s.explain(ctx, err)
}

func (s s3) read(ctx context.Context, key string, part []byte, offset int64) (string, error) {
	var opts minio.GetObjectOptions
	if err := opts.SetRange(offset, offset+int64(len(part))-1); err != nil {
		return "", err
	}
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for attempt := 1; ; attempt++ {
		body, info, _, err := s.core.GetObject(call, s.bucket, key, opts)
		if err != nil {
			return "", s.explain(ctx, err)
		}
		err = readPart(body, part)
		_ = body.Close()
		if err == nil || attempt == partAttempts {
			return info.ETag, s.explain(ctx, err)
		}
	}
}

func (s s3) list(ctx context.Context, prefix string) ([]Object, error) {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var found []Object
	for info := range s.core.ListObjectsIter(call, s.bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		if info.Err != nil {
			return nil, s.explain(ctx, info.Err)
		}
		found = append(found, Object{Name: info.Key, Size: info.Size, Modified: info.LastModified})
	}
	// The library ends a list that was cut short as if it were whole.
	return found, s.explain(ctx, call.Err())
}

func (s s3) delete(ctx context.Context, key string) error {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.explain(ctx, s.core.RemoveObject(call, s.bucket, key, minio.RemoveObjectOptions{}))
}

// explain gives the library's error a next step, and takes out the login, which a server may repeat.
func (s s3) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	reply, login := minio.ToErrorResponse(err), s.login
	reason := strings.Join(strings.Fields(redact.New(login.SecretAccessKey, login.sessionToken).Text(err.Error())), " ")
	if reply.StatusCode != 0 {
		reason = fmt.Sprintf("%.200s (HTTP %d, %.50s)", reason, reply.StatusCode, reply.Code)
	}
	failure := problem.New("%s: %s", s.core.EndpointURL().Host, reason)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case reply.Code == minio.NoSuchKey:
		return notFound("there is no such object")
	case reply.Code == minio.NoSuchBucket:
		return notFound("there is no such bucket")
	case reply.Code == "RequestTimeTooSkewed":
		return failure.Next("Check this machine's clock.")
	case reply.Code == minio.AuthorizationHeaderMalformed || reply.Code == minio.InvalidRegion || reply.StatusCode/100 == 3:
		return failure.Next("Check %s and %s. A redirect is not followed.", login.names.region, login.names.endpoint)
	case reply.StatusCode == http.StatusForbidden || reply.StatusCode == http.StatusUnauthorized:
		return failure.Next("Check %s, and that the key may list, read, write and delete there.", login.names.key)
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return failure.Next("If the server has a private CA, give its certificate in %s.", login.names.ca)
	case reply.Code == minio.InvalidBucketName:
		return failure.Next("A bucket's name has 3 to 63 lower-case letters, digits, dots and hyphens. The server goes into %s.", login.names.endpoint)
	}
	return failure.Next("Check %s, and that the server runs, has room, and can be reached from here.", login.names.endpoint)
}
