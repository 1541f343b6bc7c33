package ops

import (
	"cmp"
	"context"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
)

// Choose has the user pick one of several names, starting at one, and returns its index.
type Choose func(title string, names []string, start int) (int, error)

// Login logs in for a cluster that has no file yet. The region may be empty.
// Unless choose is nil, it asks for the cloud and the region where there is a choice.
func (c *Cluster) Login(ctx context.Context, region string, choose Choose) (*openstack.Session, error) {
	if choose == nil {
		return c.loginTo(ctx, c.Options.Cloud, region)
	}
	offer, err := c.chooseCloud(region, choose)
	if err != nil {
		return nil, err
	}
	if offer == nil {
		// Loading says best why there is no login.
		return c.loginTo(ctx, c.Options.Cloud, region)
	}
	if region == "" && len(offer.Regions) > 1 {
		i, err := choose("Region", offer.Regions, 0)
		if err != nil {
			return nil, err
		}
		region = offer.Regions[i]
	}
	session, err := c.loginTo(ctx, cmp.Or(c.Options.Cloud, offer.Name), region)
	if err != nil || region != "" || len(offer.Regions) > 0 || len(session.Regions) < 2 {
		return session, err
	}

	// Only Keystone's catalog knew the regions.
	i, err := choose("Region", session.Regions, max(slices.Index(session.Regions, session.Region), 0))
	if err != nil || session.Regions[i] == session.Region {
		return session, err
	}
	login := *session.Credentials
	login.Region = session.Regions[i]
	return c.openSession(ctx, &login)
}

// chooseCloud returns nil if no entry is chosen and none is the default.
func (c *Cluster) chooseCloud(region string, choose Choose) (*clouds.Offer, error) {
	offers, err := clouds.List(clouds.Options{Cloud: c.Options.Cloud, Region: region, Getenv: c.Options.Getenv, Prompt: c.Options.Password})
	if err != nil {
		return nil, err
	}
	chosen := slices.IndexFunc(offers, func(offer clouds.Offer) bool { return offer.Default })
	if c.Options.Cloud == "" && len(offers) > 1 {
		names := xslices.Map(offers, func(offer clouds.Offer) string { return cmp.Or(offer.Name, "the OS_* variables") })
		if chosen, err = choose("Cloud", names, max(chosen, 0)); err != nil {
			return nil, err
		}
	}
	if chosen < 0 {
		return nil, nil
	}
	return &offers[chosen], nil
}

func (c *Cluster) loginTo(ctx context.Context, entry, region string) (*openstack.Session, error) {
	login, err := c.LoadLogin(entry, region)
	if err != nil {
		return nil, err
	}
	return c.openSession(ctx, login)
}

func (c *Cluster) openSession(ctx context.Context, login *clouds.Cloud) (*openstack.Session, error) {
	return openstack.Connect(ctx, login, openstack.Options{UserAgent: buildinfo.UserAgent(), Log: c.Options.Log})
}
