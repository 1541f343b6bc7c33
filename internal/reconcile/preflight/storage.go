package preflight

import (
	"cmp"
	"context"
	"slices"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumetypes"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/availabilityzones"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
)

// Storage is what the cloud means for the CSI driver.
type Storage struct {
	Zones csi.Zones
	// DefaultType is that of the default class's volumes, or "" if it is unknown.
	DefaultType string
}

func (c *check) resolveStorage(ctx context.Context) {
	wanted := c.file.CSI
	if c.observed.Volume == nil && wanted.Demanded() {
		c.wrong("csi", "the CSI driver needs Cinder, which this cloud lacks", "Leave the section out.")
	}
	if c.observed.Volume == nil || wanted.Off() {
		return
	}
	c.Storage = &Storage{Zones: c.compareZones(ctx)}
	if wanted.DefaultVolumeType == "" {
		if byDefault, err := volumetypes.Get(ctx, c.observed.Volume, "default").Extract(); !c.unreadable("the type of the default StorageClass", err) {
			c.Storage.DefaultType = byDefault.Name
		}
	}
	if wanted.DefaultVolumeType == "" && len(wanted.VolumeTypes) == 0 {
		return
	}
	types, err := openstack.List(ctx, volumetypes.List(c.observed.Volume, nil), volumetypes.ExtractVolumeTypes)
	if c.unreadable("the volume types of the StorageClasses", err) {
		return
	}
	find := func(field, given string) *volumetypes.VolumeType {
		return choose(c, field, "volume type", given, types, volumeTypeName)
	}
	if wanted.DefaultVolumeType != "" {
		c.Storage.DefaultType = cmp.Or(find("csi.defaultVolumeType", wanted.DefaultVolumeType), &volumetypes.VolumeType{}).Name
	}
	for i, name := range wanted.VolumeTypes {
		find(element("csi.volumeTypes", i), name)
	}
}

// zoneNames reads Nova's or Cinder's zones, whose lists are alike. One that is down for the moment still counts.
func zoneNames(ctx context.Context, client *gophercloud.ServiceClient) (names []string, err error) {
	// The list has no pages, and openstack.List would ask twice to find that out.
	page, err := availabilityzones.List(client).AllPages(ctx)
	var zones []availabilityzones.AvailabilityZone
	if err == nil {
		zones, err = availabilityzones.ExtractAvailabilityZones(page)
	}
	for _, zone := range zones {
		names = append(names, zone.ZoneName)
	}
	return slices.Sorted(slices.Values(names)), err
}

// nodeZones returns the zones that nodes are in or may come to be in.
func (c *check) nodeZones(ctx context.Context) (zones []string, err error) {
	if slices.ContainsFunc(c.desired.Pools, func(pool *infra.Pool) bool { return len(pool.Zones) == 0 }) {
		zones, err = zoneNames(ctx, c.observed.Compute)
	}
	for _, pool := range c.desired.Pools {
		zones = append(zones, pool.Zones...)
	}
	for _, server := range c.observed.Servers {
		if server.Zone != "" {
			zones = append(zones, server.Zone)
		}
	}
	return pick.Distinct(zones), err
}

// compareZones takes zones that it cannot read to differ, since Cinder refuses a zone that it lacks.
func (c *check) compareZones(ctx context.Context) csi.Zones {
	compute, computeErr := c.nodeZones(ctx)
	storage, storageErr := zoneNames(ctx, c.observed.Volume)
	named := c.file.CSI.Zone
	if named != "" && storageErr == nil {
		choose(c, "csi.zone", "volume zone", named, storage, func(zone string) (id, name string) { return zone, zone })
	}
	zones := csi.Zones{Unfit: slices.ContainsFunc(compute, func(zone string) bool { return len(validation.IsValidLabelValue(zone)) > 0 })}
	zones.Differ = c.unreadable("the zones of volumes", cmp.Or(computeErr, storageErr))
	if zones.Differ {
		return zones
	}
	lacking := slices.DeleteFunc(compute, func(zone string) bool { return slices.Contains(storage, zone) })
	zones.Differ = len(lacking) > 0
	if zones != (csi.Zones{}) && len(storage) > 1 && named == "" {
		c.warn("volumes cannot follow the nodes' zones here, so Cinder chooses among %s. Set csi.zone to choose", problem.List(storage))
	}
	return zones
}

func volumeTypeName(t volumetypes.VolumeType) (id, name string) { return t.ID, t.Name }
