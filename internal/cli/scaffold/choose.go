package scaffold

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// Options are what the user asked for. Choose decides what is empty, bar the name and the counts.
type Options struct {
	Name, Cloud, Region string
	// External and Network are names or IDs. Network is an existing one for the nodes.
	External, Network                string
	ControlPlaneFlavor, WorkerFlavor string
	ControlPlanes, Workers           int
	// Disk is the size in GiB of every node's boot volume.
	Disk         int
	Zones, Allow []string
}

// Config is a cluster file that has not been written yet.
type Config struct {
	// Reasons tell, a sentence each, what was picked for the user and why.
	Reasons []string

	opts                 Options
	inventory            *Inventory
	controlPlane, worker Flavor
}

// Resolve checks what the options name against the inventory, and spells it as the
// file will. It decides nothing, and reports all faults at once.
func (o *Inventory) Resolve(opts *Options) error {
	faults := []error{
		resolve(&opts.External, "external network", o.External), resolve(&opts.Network, "usable network", o.Networks),
		o.resolveFlavor(&opts.ControlPlaneFlavor, ControlPlane()), o.resolveFlavor(&opts.WorkerFlavor, Worker()),
	}
	if opts.Disk > 0 && !o.Volumes {
		faults = append(faults, problem.Usage("--disk asks for boot volumes, and this cloud has no Cinder").Next("Leave it out."))
	}
	for _, zone := range opts.Zones {
		// With no list, the cloud hides its zones, and only a server can show that one is wrong.
		if len(o.Zones) > 0 && !slices.Contains(o.Zones, zone) {
			faults = append(faults, problem.Usage("this cloud has no zone %q", zone).Next("%s", problem.Suggest(zone, o.Zones)))
		}
	}
	var err error
	opts.Allow, err = parseRanges(opts.Allow)
	return errors.Join(append(faults, err)...)
}

func resolve(given *string, kind string, offered []Resource) error {
	if *given == "" {
		return nil
	}
	found, err := openstack.Choose(kind, *given, offered, Resource.identify)
	*given = found.Ref
	return err
}

func (o *Inventory) resolveFlavor(given *string, role Role) error {
	if *given == "" {
		return nil
	}
	flavor, err := openstack.Choose("flavor", *given, o.Flavors, Flavor.identify)
	if why := o.misfit(flavor, role); err == nil && why != "" {
		return problem.Usage("flavor %s (%s) is too small: %s", flavor, flavor.Size(), why).Next("Choose another with %s, or leave that out.", role.flag)
	}
	*given = flavor.Ref
	return err
}

// Choose resolves the options and decides the rest.
func (o *Inventory) Choose(opts Options) (*Config, error) {
	if err := opts.Check(); err != nil {
		return nil, err
	}
	if err := o.Resolve(&opts); err != nil {
		return nil, err
	}
	d := &Config{opts: opts, inventory: o}
	faults := []error{d.chooseNetwork(), d.chooseFlavor(&d.controlPlane, opts.ControlPlaneFlavor, ControlPlane())}
	if opts.Workers > 0 {
		faults = append(faults, d.chooseFlavor(&d.worker, opts.WorkerFlavor, Worker()))
	}
	if len(opts.Zones) == 0 && len(o.Zones) > 1 {
		d.addReason("Zones: left to Nova. To spread the nodes, set zones to some of %s.", problem.List(o.Zones))
	}
	if err := errors.Join(faults...); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *Config) addReason(format string, args ...any) {
	d.Reasons = append(d.Reasons, fmt.Sprintf(format, args...))
}

// Routable reports whether the cluster can have a network of its own, behind a router.
func (o *Inventory) Routable() bool { return o.Routers && len(o.External) > 0 }

func (d *Config) chooseNetwork() error {
	w, o := &d.opts, d.inventory
	switch {
	case w.Network != "", o.Routable() && w.External != "":
	case o.Routable() && len(o.External) == 1:
		w.External = o.External[0].Ref
		d.addReason("External network: %s, the only one.", o.External[0])
	case o.Routable():
		return problem.Usage("this cloud has several external networks: %s", list(o.External)).Next("Choose one with --external.")
	case len(o.Networks) == 1:
		w.Network = o.Networks[0].Ref
		d.addReason("Network: the existing %s, as this cloud cannot route a new one.", o.Networks[0])
	case len(o.Networks) > 1:
		return problem.Usage("this cloud cannot route a new network, and has several to join: %s", list(o.Networks)).Next("Choose one with --network.")
	default:
		return problem.New("this cloud cannot route a new network, and the project has none to join").
			Next("Ask the cloud's operator for an external network or a shared one.")
	}
	return nil
}

func list(resources []Resource) string { return problem.List(xslices.Map(resources, Resource.String)) }

func (d *Config) chooseFlavor(flavor *Flavor, given string, role Role) (err error) {
	if given == "" {
		var why string
		if *flavor, why, err = d.inventory.Recommend(role); err != nil {
			return err
		}
		d.addReason("Flavor of each %s: %s (%s), %s.", role.name, flavor, flavor.Size(), why)
	} else if *flavor, err = openstack.Choose("flavor", given, d.inventory.Flavors, Flavor.identify); err != nil {
		return err
	}
	if d.opts.Disk == 0 && d.disk(*flavor) > 0 {
		d.addReason("Disk of each %s: a volume of %d GiB, as %s has less than the %d GiB that Talos needs.", role.name, defaultDisk, flavor, leastDisk)
	}
	return nil
}

// disk returns the size of the boot volume, or 0 to boot from the flavor's own disk.
func (d *Config) disk(flavor Flavor) int {
	if d.opts.Disk == 0 && flavor.Disk < leastDisk {
		return defaultDisk
	}
	return d.opts.Disk
}

// parseRanges turns addresses and ranges, also several in one text, into CIDRs.
func parseRanges(texts []string) ([]string, error) {
	var ranges []string
	for _, text := range strings.Fields(strings.ReplaceAll(strings.Join(texts, " "), ",", " ")) {
		prefix, err := netip.ParsePrefix(text)
		if address, notAddress := netip.ParseAddr(text); notAddress == nil {
			prefix, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return nil, problem.Usage("%q is not an address or a range", text).Next("Write it as 203.0.113.7 or 203.0.113.0/24.")
		}
		if prefix != prefix.Masked() {
			return nil, problem.Usage("%s is not the start of its range", text).
				Next("Write %s for the range, or %s for the one address.", prefix.Masked(), prefix.Addr())
		}
		if !slices.Contains(ranges, prefix.String()) {
			ranges = append(ranges, prefix.String())
		}
	}
	return ranges, nil
}
