package cluster

import (
	"context"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/openstack-talos/openstack-talos/internal/store/bucket"
)

// Bucket opens a prefix in Swift with the cloud's login, or one in S3 with the file's backup.s3 or else the AWS_* variables.
func (t *Target) Bucket(ctx context.Context, url string) (bucket.Store, error) {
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
	return bucket.Open(ctx, url, access)
}
