package preflight

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumetypes"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/availabilityzones"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/limits"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// What Talos needs at least. Flavors of "2 GB" are often a little short of 2 GiB.
const (
	leastDiskGiB         = 10
	leastWorkerRAM       = 1000
	leastControlPlaneRAM = 2000

	// Nova takes a boot volume's type from this microversion on.
	volumeTypeSince = 67
)

// resolveMachines checks only the pools that need new servers, or a template.
func (c *check) resolveMachines(ctx context.Context) {
	growing := xslices.Filter(c.desired.Pools, func(pool *infra.Pool) bool {
		return c.missing[pool] != 0 || slices.Contains(c.opts.Templates, pool.Name)
	})
	if len(growing) == 0 {
		c.settleVersions(nil)
		return
	}
	var reads sync.WaitGroup
	var offered []flavors.Flavor
	var offeredErr error
	var images map[*infra.Pool]*image.Image
	var volumeTypes map[*infra.Pool]string
	reads.Go(func() { images = c.resolveImages(ctx, growing) })
	reads.Go(func() {
		offered, offeredErr = openstack.List(ctx, flavors.ListDetail(c.observed.Compute, flavors.ListOpts{AccessType: flavors.AllAccess}), flavors.ExtractFlavors)
	})
	reads.Go(func() { c.checkZones(ctx, growing) })
	reads.Go(func() { volumeTypes = c.resolveVolumeTypes(ctx, growing) })
	reads.Go(func() { c.resolveGroupSize(ctx, growing) })
	reads.Wait()
	for pool, name := range volumeTypes {
		pool.VolumeType = name
	}
	if c.add(offeredErr) {
		return
	}
	for _, pool := range growing {
		img := cmp.Or(images[pool], &image.Image{})
		c.fitMachine(pool, pool.Field+".flavor", offered, img)
		c.fitScaled(pool, offered, img)
	}
	if c.observed.Volume != nil && slices.ContainsFunc(growing, func(pool *infra.Pool) bool { return pool.VolumeGiB > 0 && pool.VolumeType == "" }) {
		if byDefault, err := volumetypes.Get(ctx, c.observed.Volume, "default").Extract(); !c.unreadable("the default volume type and its quota", err) {
			c.defaultVolumeType = byDefault.Name
		}
	}
}

// settleVersions gives an omitted version what runs, else what the user's image is, else the default.
func (c *check) settleVersions(own *image.Image) {
	running, file := c.desired.Membership.NewNodeVersions(c.observed), c.file
	var ofImage string
	if own != nil {
		ofImage, _ = catalog.NormalizeTalos(own.TalosVersion)
	}
	if ofImage != "" && file.Talos.Version != "" && ofImage != file.Talos.Version {
		c.wrong("talos.version", fmt.Sprintf("the image %s is Talos %s, and the file says %s", own.Name, ofImage, file.Talos.Version), "Change one of the two.")
	}
	talos := cmp.Or(running.Talos, file.Talos.Version, ofImage)
	if c.observed.Bootstrap().Done {
		// The way from what runs to the file's versions is checked with the nodes.
		if step := catalog.Minor(ofImage) - catalog.Minor(talos); ofImage != "" && (step < 0 || step > 1) {
			c.wrong("talos.image", fmt.Sprintf("the image %s is Talos %s, and the cluster runs %s", own.Name, ofImage, talos),
				"Use an image of the same or the next minor version.")
		}
		running.Talos = cmp.Or(ofImage, talos)
		c.desired.Versions = running
		return
	}
	if talos == "" {
		talos = catalog.TalosFor(cmp.Or(file.Kubernetes.Version, catalog.DefaultKubernetes(catalog.DefaultTalos)))
		if file.Talos.Image+file.Talos.ImageFile != "" {
			c.warn("the image does not tell its Talos version, so its configs are made for %s; set talos.version if it is another", talos)
		}
	}
	kubernetes := cmp.Or(running.Kubernetes, file.Kubernetes.Version, catalog.DefaultKubernetes(talos))
	c.desired.Versions = infra.Versions{Talos: talos, Kubernetes: kubernetes, Contract: cmp.Or(running.Contract, catalog.Contract(talos))}
	if given := file.Talos.Version; given != "" && given != talos {
		c.add(infra.Refusal(file, "talos.version", "the cluster was built with Talos %s, and the file says %s", talos, given))
	}
	if given := file.Kubernetes.Version; given != "" && given != kubernetes {
		c.add(infra.Refusal(file, "kubernetes.version", "the cluster was built with Kubernetes %s, and the file says %s", kubernetes, given))
	} else if err := catalog.Supported(talos, kubernetes); err != nil && running.Talos == "" {
		c.add(fmt.Errorf("%s: %w", file.Locate("kubernetes.version"), err))
	}
}

// resolveImages returns the images that are in Glance already, and notes the uploads of the others.
func (c *check) resolveImages(ctx context.Context, pools []*infra.Pool) map[*infra.Pool]*image.Image {
	found, talos := map[*infra.Pool]*image.Image{}, c.file.Talos
	if c.add(c.observed.Require(openstack.Image)) {
		c.settleVersions(nil)
		return found
	}
	if talos.Image != "" {
		own, err := image.Lookup(ctx, c.observed.Session, talos.Image)
		c.settleVersions(own)
		if err != nil {
			c.add(fmt.Errorf("%s: %w", c.file.Locate("talos.image"), err))
			return found
		}
		if own.Architecture != "" && own.Architecture != talos.Architecture {
			c.wrong("talos.architecture", fmt.Sprintf("the image %s is for %s, and the file says %s", own.Name, own.Architecture, talos.Architecture),
				"Change one of the two.")
		}
		for _, pool := range pools {
			found[pool], pool.Image.ID = own, own.ID
		}
		return found
	}

	c.settleVersions(nil)
	var done []*infra.Pool
	for _, pool := range pools {
		source := image.Source{
			FactoryURL: c.opts.FactoryURL, Version: c.desired.Versions.Talos, Architecture: talos.Architecture,
			Extensions: c.file.Extensions(pool.NodePool), Format: talos.ImageFormat,
		}
		field := "talos"
		if talos.ImageFile != "" {
			source.File, source.Extensions, field = c.file.Resolve(talos.ImageFile), nil, "talos.imageFile"
		}
		if i := slices.IndexFunc(done, func(other *infra.Pool) bool {
			return source.File != "" || slices.Equal(c.file.Extensions(other.NodePool), source.Extensions)
		}); i >= 0 {
			pool.Image, found[pool] = done[i].Image, found[done[i]]
			continue
		}
		done = append(done, pool)
		stored, err := image.Find(ctx, c.observed.Session, source)
		if stored != nil {
			found[pool], pool.Image.ID = stored, stored.ID
			continue
		}
		if err == nil {
			err = image.Check(ctx, source)
		}
		if err != nil {
			for _, part := range problem.Split(err) {
				c.add(fmt.Errorf("%s: %w", c.file.Locate(field), part))
			}
			continue
		}
		pool.Image.Step = graph.NewKey("image of").For(pool.Name)
		c.Uploads = append(c.Uploads, Upload{Source: source, Image: pool.Image})
	}
	return found
}

// fitMachine resolves the pool's flavor, which the file names in field, and sizes its disk.
func (c *check) fitMachine(pool *infra.Pool, field string, offered []flavors.Flavor, img *image.Image) {
	flavor := choose(c, field, "flavor", pool.Flavor, offered, func(f flavors.Flavor) (id, name string) { return f.ID, f.Name })
	if flavor == nil {
		return
	}
	pool.FlavorID, pool.VCPUs, pool.RAM = flavor.ID, flavor.VCPUs, flavor.RAM
	if flavor.ExtraSpecs["hw:cpu_policy"] == "dedicated" || flavor.ExtraSpecs["resources:PCPU"] != "" {
		// With unified limits these have a quota of their own, and Nova does not tell which kind it has.
		pool.VCPUs = 0
		c.warn("unchecked: the quota for the pinned cores of the flavor %s", flavor.Name)
	}
	leastRAM := max(leastWorkerRAM, img.MinRAM)
	if pool.ControlPlane {
		leastRAM = max(leastRAM, leastControlPlaneRAM)
		if flavor.VCPUs < 2 {
			c.warn("the flavor %s has one core, and Talos advises two for a control plane", flavor.Name)
		}
	}
	if flavor.RAM < leastRAM {
		c.wrong(field, fmt.Sprintf("%s has %d MiB of RAM, and these nodes need %d", flavor.Name, flavor.RAM, leastRAM), "Choose a larger flavor.")
	}

	leastDisk := max(leastDiskGiB, img.MinDisk)
	pool.LeastDiskGiB, pool.LeastRAM = leastDisk, leastRAM
	boot := infra.Template{DiskGiB: int(pool.Disk), VolumeType: pool.VolumeType, LeastDiskGiB: leastDisk}
	pool.VolumeGiB = boot.VolumeGiB(infra.Flavor{DiskGiB: flavor.Disk})
	switch {
	case pool.Disk > 0 && pool.VolumeGiB < leastDisk:
		c.wrong(pool.Field+".disk", fmt.Sprintf("the image needs %d GiB", leastDisk), "Raise the size.")
	case pool.VolumeGiB > 0:
	case flavor.Disk < leastDisk:
		c.wrong(field, fmt.Sprintf("%s has a disk of %d GiB, and Talos needs %d", flavor.Name, flavor.Disk, leastDisk),
			"Choose a larger flavor, or set disk to boot from a volume.")
	}
	switch {
	case pool.VolumeGiB == 0 || c.observed.Volume != nil:
	case pool.VolumeType != "":
		c.wrong(pool.Field+".volumeType", "a boot volume needs Cinder, which this cloud lacks",
			"Leave volumeType and disk out, and the nodes boot from the flavor's own disk.")
	case pool.Disk > 0:
		c.wrong(pool.Field+".disk", "a boot volume needs Cinder, which this cloud lacks", "Leave disk out, and the nodes boot from the flavor's own.")
	default:
		c.wrong(field, flavor.Name+" must boot from a volume, and this cloud has no Cinder", "Choose a flavor with a disk.")
	}
}

func (c *check) checkZones(ctx context.Context, pools []*infra.Pool) {
	if !slices.ContainsFunc(pools, func(pool *infra.Pool) bool { return len(pool.Zones) > 0 }) {
		return
	}
	zones, err := openstack.List(ctx, availabilityzones.List(c.observed.Compute), availabilityzones.ExtractAvailabilityZones)
	if c.unreadable("the availability zones", err) {
		return
	}
	for _, pool := range pools {
		for i, name := range pool.Zones {
			field := element(pool.Field+".zones", i)
			zone := choose(c, field, "zone", name, zones, func(z availabilityzones.AvailabilityZone) (id, name string) { return z.ZoneName, z.ZoneName })
			if zone != nil && !zone.ZoneState.Available {
				c.wrong(field, "the zone "+name+" is not available now", "Leave it out, or try again later.")
			}
		}
	}
}

// resolveVolumeTypes returns the name of each pool's volume type, which its quota goes by.
// It leaves the pools alone, as the reads beside it copy them.
func (c *check) resolveVolumeTypes(ctx context.Context, pools []*infra.Pool) map[*infra.Pool]string {
	typed := xslices.Filter(pools, func(pool *infra.Pool) bool { return pool.VolumeType != "" })
	if len(typed) == 0 || c.observed.Volume == nil {
		return nil
	}
	types, err := openstack.List(ctx, volumetypes.List(c.observed.Volume, nil), volumetypes.ExtractVolumeTypes)
	unchecked := c.unreadable("the volume types", err)
	names := map[*infra.Pool]string{}
	for _, pool := range typed {
		field := pool.Field + ".volumeType"
		if !c.observed.ComputeAtLeast(volumeTypeSince) {
			c.wrong(field, "this Nova is too old to choose the type of a boot volume", "Leave the field out, and the cloud's default type is used.")
		} else if !unchecked {
			if found := choose(c, field, "volume type", pool.VolumeType, types, volumeTypeName); found != nil {
				names[pool] = found.Name
			}
		}
	}
	return names
}

func (c *check) resolveGroupSize(ctx context.Context, pools []*infra.Pool) {
	nova, err := limits.Get(ctx, c.observed.Compute, nil).Extract()
	if c.unreadable("the quota of server group members", err) {
		return
	}
	c.desired.GroupSize = max(nova.Absolute.MaxServerGroupMembers, 0)
	for _, pool := range pools {
		most := nova.Absolute.MaxServerGroupMembers
		if most == 0 && pool.AntiAffinity != spec.AntiAffinityNone {
			c.warn("unchecked: the quota of server group members, which Nova gives as 0: that can also mean that there is none")
		} else if pool.AntiAffinity == spec.AntiAffinityHard && most > 0 && pool.Count > most {
			c.wrong(pool.Field+".antiAffinity", fmt.Sprintf("hard needs all %d nodes in one server group, and the quota allows %d members", pool.Count, most),
				"Use soft, split the pool, or ask the cloud's operator to raise server_group_members.")
		}
	}
}
