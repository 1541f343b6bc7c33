package infra

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Vacancy is the port of a fixed worker whose server is gone.
type Vacancy struct {
	// Name and Zone are what the port records of its last node. Zone may be "".
	Pool, Name, Zone string
	PortID           string
}

// Vacancies returns the free ports of fixed workers. A port is not free while a server that was built on it exists, in any state.
func (f *Fleet) Vacancies(ctx context.Context) ([]Vacancy, error) {
	held, err := f.ownPorts(ctx, portQuery{"description": {f.portMark("", false)}})
	if err != nil {
		return nil, err
	}
	var vacancies []Vacancy
	// Only a port that seems free is worth a fresh list.
	for _, maxAge := range []time.Duration{namesMaxAge, 0} {
		servers, err := f.Servers(ctx, maxAge)
		if err != nil {
			return nil, err
		}
		vacancies, err = f.vacanciesAmong(ctx, held, servers)
		if len(vacancies) == 0 {
			return nil, err
		}
	}
	return vacancies, nil
}

func (f *Fleet) vacanciesAmong(ctx context.Context, held []ports.Port, servers []Server) (vacancies []Vacancy, _ error) {
	used := xslices.ToSetFunc(servers, func(server Server) string { return server.metadata(metaPort) })
	for _, port := range held {
		name, zone, _ := strings.Cut(port.Name, "@")
		pool := f.poolOf(name)
		if _, taken := used[port.ID]; taken || pool == "" || pool == spec.ControlPlanePool || portRole(port) != "" || isScaledPort(port) {
			continue
		}
		free, err := f.isFree(ctx, port)
		if err != nil {
			return nil, err
		}
		if free {
			vacancies = append(vacancies, Vacancy{Pool: pool, Name: name, Zone: zone, PortID: port.ID})
		}
	}
	return vacancies, nil
}

// isFree allows for a Nova that failed to unbind the port of a server that it deleted.
func (f *Fleet) isFree(ctx context.Context, port ports.Port) (bool, error) {
	if !heldByServer(port) || f.inventory.isGone(port.DeviceID) {
		return port.DeviceID == "" || heldByServer(port), nil
	}
	_, err := f.Server(ctx, port.DeviceID)
	return f.inventory.isGone(port.DeviceID), err
}

// takes reports whether the port is the launch's vacancy.
func (l Launch) takes(port ports.Port) bool { return l.Vacancy != nil && port.ID == l.Vacancy.PortID }

// portsFor returns the ports that a launch has: those of its name, and those of its vacancy's last node.
func (f *Fleet) portsFor(ctx context.Context, launch Launch) ([]ports.Port, error) {
	if launch.Vacancy == nil {
		found, err := f.portsNamed(ctx, launch.Name)
		return xslices.Filter(found, isScaledPort), err
	}
	port, err := f.ownPort(ctx, launch.Vacancy.PortID)
	if err != nil {
		return nil, err
	}
	if port == nil || portRole(*port) != "" || isScaledPort(*port) {
		return nil, fmt.Errorf("the port %s, which %s was to take, is gone", launch.Vacancy.PortID, launch.Name)
	}
	last, _, _ := strings.Cut(port.Name, "@")
	found, err := f.portsNamed(ctx, launch.Name, last)
	return append(xslices.Filter(found, func(p ports.Port) bool { return portRole(p) == roleExtra && !isScaledPort(p) }), *port), err
}

// firstPorts makes the ports of a node that seems to have none, and waits until Neutron lists them. That list also shows
// those of an earlier try that a lagging one had hidden. These are then returned, as they may have a server.
func (f *Fleet) firstPorts(ctx context.Context, launch Launch, wanted []ports.CreateOpts) (held []ports.Port, earlier bool, err error) {
	made, err := f.createPorts(ctx, wanted)
	if err != nil {
		return nil, false, err
	}
	var listed, others []ports.Port
	err = wait.For(ctx, "Neutron to list the port of "+launch.Name, releaseTimeout, func(ctx context.Context) (string, error) {
		all, err := f.portsFor(ctx, launch)
		listed, others = split(all, func(port ports.Port) bool {
			return slices.ContainsFunc(made, func(ours ports.Port) bool { return ours.ID == port.ID })
		})
		if err != nil || len(listed) > 0 {
			return "", err
		}
		return "not listed yet", ports.Get(ctx, f.Network, made[0].ID).Err
	})
	if err != nil || len(others) == 0 {
		return made, false, err
	}
	return others, true, f.deleteFreePorts(ctx, made)
}

// fitPorts makes the ports that a launch holds into those that it wants, and returns their IDs.
func (f *Fleet) fitPorts(ctx context.Context, launch Launch, wanted []ports.CreateOpts, held []ports.Port) ([]string, error) {
	chosen := make([]*ports.Port, len(wanted))
	var lacking []ports.CreateOpts
	for i, opts := range wanted {
		chosen[i] = pick.First(held, func(port ports.Port) bool {
			if i == 0 && launch.Vacancy != nil {
				return launch.takes(port)
			}
			return port.Name == opts.Name && port.Description == opts.Description && port.NetworkID == opts.NetworkID &&
				sameSet(port.SecurityGroups, *opts.SecurityGroups)
		})
		if chosen[i] == nil {
			lacking = append(lacking, opts)
		}
	}
	// The last node's further ports go before the vacancy gets its new name, as only the old one leads to them.
	surplus := xslices.Filter(held, func(port ports.Port) bool {
		return !slices.ContainsFunc(chosen, func(kept *ports.Port) bool { return kept != nil && kept.ID == port.ID })
	})
	if err := f.deleteFreePorts(ctx, surplus); err != nil {
		return nil, err
	}
	for i, port := range chosen {
		if err := f.reusePort(ctx, port, wanted[i]); err != nil {
			return nil, err
		}
	}
	if len(lacking) > 0 {
		made, err := f.createPorts(ctx, lacking)
		if err != nil {
			return nil, err
		}
		for i := range made {
			chosen[slices.Index(chosen, nil)] = &made[i]
		}
	}
	return xslices.Map(chosen, func(port *ports.Port) string { return port.ID }), nil
}

// reusePort gets a port ready for a new server. port may be nil.
func (f *Fleet) reusePort(ctx context.Context, port *ports.Port, wanted ports.CreateOpts) error {
	if port == nil {
		return nil
	}
	free, err := f.isFree(ctx, *port)
	if err != nil {
		return err
	}
	if !free {
		return fmt.Errorf("the port %s cannot be used: %w", describePort(*port), ErrNameTaken)
	}
	opts, what := portUpdate(port, wanted, true)
	if port.DeviceID != "" {
		opts.DeviceID, opts.DeviceOwner = new(""), new("")
	} else if len(what) == 0 {
		return nil
	}
	return ports.Update(ctx, f.Network, port.ID, opts).Err
}

// deleteFreePorts leaves those that something holds.
func (f *Fleet) deleteFreePorts(ctx context.Context, doomed []ports.Port) error {
	c := f.removalOf(&Observed{})
	for _, port := range doomed {
		free, err := f.isFree(ctx, port)
		if err != nil {
			return err
		}
		if free {
			c.observed.Ports = append(c.observed.Ports, port)
		}
	}
	c.removePorts()
	return c.graph.Run(ctx, nil)
}
