package infra

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/availabilityzones"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"

	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

const (
	// offerMaxAge is how long flavors and zones are taken to stay the same.
	offerMaxAge = 5 * time.Minute
	// Nova lists extra specs with the flavors from this microversion on.
	extraSpecsSince = 61
)

// ErrNoFlavor means that a name or ID does not stand for exactly one flavor.
var ErrNoFlavor = errors.New("no such flavor")

// Flavor is a Nova flavor.
type Flavor struct {
	ID, Name            string
	VCPUs, RAM, DiskGiB int
	// ExtraSpecs is empty if the cloud's policy hides them.
	ExtraSpecs map[string]string
}

// FindFlavor looks a flavor up by name or ID, among the project's as of some minutes ago.
func (f *Fleet) FindFlavor(ctx context.Context, nameOrID string) (Flavor, error) {
	offered, err := f.flavors.get(ctx, offerMaxAge)
	if err != nil {
		return Flavor{}, err
	}
	flavor, err := openstack.Choose("flavor", nameOrID, offered, func(f Flavor) (id, name string) { return f.ID, f.Name })
	if err != nil {
		return Flavor{}, noFlavor{err}
	}
	return flavor, nil
}

// noFlavor is an ErrNoFlavor with the words of Choose.
type noFlavor struct{ error }

func (e noFlavor) Unwrap() []error { return []error{e.error, ErrNoFlavor} }

func (f *Fleet) readFlavors(ctx context.Context) ([]Flavor, error) {
	listed, err := openstack.List(ctx, flavors.ListDetail(f.Compute, flavors.ListOpts{}), flavors.ExtractFlavors)
	if err != nil {
		return nil, err
	}
	var offered []Flavor
	for _, flavor := range listed {
		if !f.ComputeAtLeast(extraSpecsSince) {
			flavor.ExtraSpecs, err = f.extraSpecsOf(ctx, flavor.ID)
			if err != nil {
				return nil, err
			}
		}
		offered = append(offered, Flavor{flavor.ID, flavor.Name, flavor.VCPUs, flavor.RAM, flavor.Disk, flavor.ExtraSpecs})
	}
	return offered, nil
}

// extraSpecsOf asks once for each flavor, as a cloud may have hundreds.
func (f *Fleet) extraSpecsOf(ctx context.Context, id string) (map[string]string, error) {
	if specs, known := f.extraSpecs[id]; known {
		return specs, nil
	}
	specs, err := flavors.ListExtraSpecs(ctx, f.Compute, id).Extract()
	if gone(err) != nil && !openstack.IsForbidden(err) {
		return nil, err
	}
	f.extraSpecs[id] = specs
	return specs, nil
}

// Zones returns Nova's available zones, as of some minutes ago.
func (f *Fleet) Zones(ctx context.Context) ([]string, error) {
	names, err := f.zones.get(ctx, offerMaxAge)
	return slices.Clone(names), err
}

func (f *Fleet) readZones(ctx context.Context) (names []string, err error) {
	// The list has no pages, and openstack.List would ask twice to find that out.
	page, err := availabilityzones.List(f.Compute).AllPages(ctx)
	if err != nil {
		return nil, err
	}
	zones, err := availabilityzones.ExtractAvailabilityZones(page)
	for _, zone := range zones {
		if zone.ZoneState.Available {
			names = append(names, zone.ZoneName)
		}
	}
	slices.Sort(names)
	return names, err
}
