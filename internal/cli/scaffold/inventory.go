// Package scaffold owns the first cluster.yaml: what a cloud offers, what suits
// Talos among it, and the file that says so.
package scaffold

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/availabilityzones"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"
	"golang.org/x/sync/errgroup"

	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// Inventory is what one region of a cloud has to choose from.
type Inventory struct {
	// Flavors are sorted from small to large.
	Flavors []Flavor
	// External are the networks that routers and floating IPs can use.
	External []Resource
	// Networks are those to which the project can attach nodes.
	Networks []Resource
	Zones    []string
	// Routers and Volumes say whether Neutron has routers, and whether there is a Cinder.
	Routers, Volumes bool
}

// Resource is something that a cluster file names.
type Resource struct {
	ID, Name string
	// Ref is how the file names it: by name, unless that is empty or ambiguous.
	Ref string
}

func (r Resource) identify() (id, name string) { return r.ID, r.Name }

func (r Resource) String() string {
	if r.Ref == r.Name || r.Name == "" {
		return r.Ref
	}
	return fmt.Sprintf("%s (%s)", r.Name, r.ID)
}

// namer returns a function that makes Resources, given all names of their kind.
func namer[T any](all []T, name func(T) string) func(id, name string) Resource {
	uses := map[string]int{}
	for _, item := range all {
		uses[name(item)]++
	}
	return func(id, name string) Resource {
		if name == "" || uses[name] > 1 {
			return Resource{ID: id, Name: name, Ref: id}
		}
		return Resource{ID: id, Name: name, Ref: name}
	}
}

// Survey reads the inventory, and changes nothing.
func Survey(ctx context.Context, session *openstack.Session) (*Inventory, error) {
	if err := session.Require(openstack.Compute, openstack.Network); err != nil {
		return nil, err
	}
	inventory := &Inventory{Volumes: session.Volume != nil}
	group, ctx := errgroup.WithContext(ctx)
	for what, read := range map[string]func(context.Context, *openstack.Session) error{
		"flavors": inventory.readFlavors, "networks": inventory.readNetworks, "zones": inventory.readZones, "Neutron's extensions": inventory.readRouters,
	} {
		group.Go(func() error {
			if err := read(ctx, session); err != nil {
				return fmt.Errorf("reading %s: %w", what, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return inventory, nil
}

func (o *Inventory) readFlavors(ctx context.Context, session *openstack.Session) error {
	listed, err := openstack.List(ctx, flavors.ListDetail(session.Compute, nil), flavors.ExtractFlavors)
	if err != nil {
		return err
	}
	name := namer(listed, func(f flavors.Flavor) string { return f.Name })
	o.Flavors = make([]Flavor, len(listed))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(openstack.MaxInFlight)
	for i, flavor := range listed {
		group.Go(func() (err error) {
			// Lists include extra specs from 2.61 on.
			if !session.ComputeAtLeast(61) {
				flavor.ExtraSpecs, err = flavors.ListExtraSpecs(ctx, session.Compute, flavor.ID).Extract()
			}
			o.Flavors[i] = Flavor{
				Resource: name(flavor.ID, flavor.Name), VCPUs: flavor.VCPUs, RAM: flavor.RAM, Disk: flavor.Disk,
				Special: special(flavor.Name, flavor.ExtraSpecs),
			}
			if openstack.IsForbidden(err) || openstack.IsNotFound(err) {
				return nil
			}
			return err
		})
	}
	err = group.Wait()
	slices.SortFunc(o.Flavors, compareSize)
	return err
}

func (o *Inventory) readNetworks(ctx context.Context, session *openstack.Session) error {
	listed, err := session.ListNetworks(ctx)
	if err != nil {
		return err
	}
	v6, err := session.IPv6Subnets(ctx)
	if err != nil && !openstack.IsForbidden(err) {
		return err
	}
	slices.SortFunc(listed, func(a, b openstack.NetworkInfo) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	name := namer(listed, func(n openstack.NetworkInfo) string { return n.Name })
	for _, n := range listed {
		if v6.All(n.Subnets) {
			continue // Nodes and floating IPs need IPv4.
		}
		if n.External {
			o.External = append(o.External, name(n.ID, n.Name))
		}
		if len(n.Subnets) > 0 && (n.Shared || n.ProjectID == session.ProjectID) {
			o.Networks = append(o.Networks, name(n.ID, n.Name))
		}
	}
	return nil
}

func (o *Inventory) readRouters(ctx context.Context, session *openstack.Session) error {
	_, err := session.Network.Get(ctx, session.Network.ServiceURL("extensions", "router"), nil, nil)
	o.Routers = !openstack.IsNotFound(err)
	if openstack.IsNotFound(err) || openstack.IsForbidden(err) {
		return nil
	}
	return err
}

func (o *Inventory) readZones(ctx context.Context, session *openstack.Session) error {
	listed, err := openstack.List(ctx, availabilityzones.List(session.Compute), availabilityzones.ExtractAvailabilityZones)
	if openstack.IsForbidden(err) || openstack.IsNotFound(err) {
		return nil
	}
	for _, zone := range listed {
		if zone.ZoneState.Available {
			o.Zones = append(o.Zones, zone.ZoneName)
		}
	}
	slices.Sort(o.Zones)
	return err
}
