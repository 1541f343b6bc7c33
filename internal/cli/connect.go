package cli

import (
	"cmp"
	"context"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
)

// credentialOptions says which login to use. --os-cloud beats cloudName, which is the file's.
func (a *app) credentialOptions(ctx context.Context, cloudName, region string) clouds.Options {
	options := clouds.Options{Cloud: cmp.Or(a.osCloud, cloudName), Region: region}
	if a.interactive {
		options.Prompt = func(label string) (string, error) { return a.password(ctx, label) }
	}
	return options
}

// connect logs in to the cloud. Both names may be empty.
func (a *app) connect(ctx context.Context, cloudName, region string) (*openstack.Session, error) {
	login, err := clouds.Load(a.credentialOptions(ctx, cloudName, region))
	if err != nil {
		return nil, err
	}
	return openstack.Connect(ctx, login, openstack.Options{UserAgent: buildinfo.UserAgent(), Log: a.log})
}
