package cluster

import (
	"context"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
)

// Bucket opens a prefix in Swift with the cloud's login, or one in S3 with the file's backup.s3 or else the AWS_* variables.
func (t *Target) Bucket(ctx context.Context, url string) (bucket.Store, error) {
	return bucket.Open(ctx, url, t.bucketAccess())
}

// stateBucket is Bucket, but the file's state.s3 comes first.
func (t *Target) stateBucket(ctx context.Context, url string) (bucket.Store, error) {
	access := t.bucketAccess()
	if t.Spec.State.S3 != nil || access.S3 == nil {
		access.S3, access.Section = t.Spec.State.S3, "state"
	}
	return bucket.Open(ctx, url, access)
}

func (t *Target) bucketAccess() bucket.Access {
	access := bucket.Access{Getenv: t.Options.Getenv}
	access.Swift = func(ctx context.Context) (*gophercloud.ServiceClient, error) {
		session, err := t.Session(ctx)
		if err != nil {
			return nil, err
		}
		return session.Swift()
	}
	if t.Spec != nil && t.Spec.Backup != nil {
		access.S3 = t.Spec.Backup.S3
	}
	return access
}
