package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
)

const (
	// namesMaxAge is how old a list may be that says that a name is free. The node's ports tell of a newer server.
	namesMaxAge = time.Minute
	// A launch that may have been stopped after its create call looks so often, so far apart, for the server.
	resumeLooks = 3
	resumePause = 250 * time.Millisecond
	// volumeGrace is how long Cinder gets to refuse a boot volume. Filling one can take longer than a launch may.
	volumeGrace = 30 * time.Second
)

var (
	// ErrNameTaken means that another node has the name, or the place, that a launch asks for.
	ErrNameTaken = errors.New("it is taken by another node")
	// ErrBuildFailed means that the server went into ERROR for another reason than lack of room. Nothing of it is left.
	ErrBuildFailed = errors.New("it went into ERROR, and was deleted")
)

// Launch describes one worker to build.
type Launch struct {
	Template Template
	Flavor   Flavor
	// Name is NAME-POOL-SUFFIX. Zone is "" if Nova is to choose.
	Name, Zone string
	// Claim is the name of the NodeClaim, or "" for a fixed node.
	Claim string
	// Hash is that of the pool's template, and is recorded on the server.
	Hash string
	// Vacancy, for a fixed node, is the place that it takes.
	Vacancy  *Vacancy
	UserData []byte
	// Prepare, if set, is called when the launch has its turn and is about to create something. Its error ends the launch.
	Prepare func(context.Context) error
}

func (l Launch) blueprint() blueprint {
	notes := map[string]string{metaClaim: l.Claim, metaTemplate: l.Hash, metaFlavorID: l.Flavor.ID}
	if l.Claim != "" {
		notes[metaSetting+"flavor"] = l.Flavor.Name
	}
	return blueprint{
		Template: l.Template, name: l.Name, zone: l.Zone, flavorID: l.Flavor.ID, volumeGiB: l.Template.VolumeGiB(l.Flavor),
		notes: notes, userData: l.UserData,
	}
}

// Launch builds a worker, and returns once Nova has found it a host, with its zone. It can be stopped at any instant
// and called again with the same name, and then returns the server that exists, whatever its flavor and zone.
// After a *NoRoomError, no server of that name is left.
func (f *Fleet) Launch(ctx context.Context, launch Launch) (*Server, error) {
	if (launch.Claim == "") == (launch.Vacancy == nil) || launch.Hash == "" || len(launch.Template.NICs) == 0 {
		return nil, fmt.Errorf("the launch of %s needs a template, and either a claim or a vacancy", launch.Name)
	}
	if err := f.atWork.lock(ctx, launch.Name); err != nil {
		return nil, err
	}
	defer f.atWork.unlock(launch.Name)
	if vacancy := launch.Vacancy; vacancy != nil {
		if err := f.atWork.lock(ctx, vacancy.PortID); err != nil {
			return nil, err
		}
		defer f.atWork.unlock(vacancy.PortID)
	}
	err := launch.Template.orNoRoom(f.start(ctx, launch))
	if errors.As(err, new(*NoRoomError)) {
		return nil, cmp.Or(f.abandon(ctx, launch), err)
	} else if err != nil {
		return nil, err
	}
	server, err := f.awaitHost(ctx, launch.Name)
	if err != nil || !server.failed() {
		return server, err
	}
	if err := f.abandon(ctx, launch); err != nil {
		return nil, fmt.Errorf("removing %s, which Nova put in ERROR%s: %w", launch.Name, server.reason(), err)
	}
	if full := launch.Template.noRoom(server.Fault.Message); full != nil {
		return nil, full
	}
	return nil, fmt.Errorf("the server %s: %w%s", launch.Name, ErrBuildFailed, server.reason())
}

// start sees to it that the node has a server which has not failed yet.
func (f *Fleet) start(ctx context.Context, launch Launch) error {
	// What is cached of a vacancy may be its last node.
	if launch.Vacancy == nil {
		if found, err := f.findServer(ctx, launch, namesMaxAge); found || err != nil {
			return err
		}
	}
	if err := f.creating.take(ctx); err != nil {
		return err
	}
	defer f.creating.free()
	held, err := f.portsFor(ctx, launch)
	if err != nil {
		return err
	}
	// The ports come first, so without them no earlier try can have asked for a server.
	if found, err := f.resume(ctx, launch, held); found || err != nil {
		return err
	}
	if launch.Prepare != nil {
		if err := launch.Prepare(ctx); err != nil {
			return err
		}
	}
	node := launch.blueprint()
	wanted := f.nodePorts(node.NICs, node.name, node.zone, launch.Claim != "")
	earlier := len(held) > 0
	if !earlier {
		held, earlier, err = f.firstPorts(ctx, launch, wanted)
		if err != nil {
			return err
		}
		if earlier {
			if found, err := f.resume(ctx, launch, held); found || err != nil {
				return err
			}
		}
	}
	if earlier {
		// The looks for a server have given Neutron's list time to catch up too.
		held, err = f.portsFor(ctx, launch)
		if err != nil {
			return err
		}
	}
	node.portIDs, err = f.fitPorts(ctx, launch, wanted, held)
	if err != nil {
		return err
	}
	id, err := f.createServer(ctx, node, nil, f.inventory.isGone)
	if err == nil {
		f.inventory.noteNew(Server{ID: id, Name: node.name, ProjectID: f.ProjectID, Status: statusBuild, Metadata: f.serverMetadata(node)})
	}
	return err
}

// findServer reports whether the launch has its server already. It deletes those that are of no use, as they hold the name or the port.
func (f *Fleet) findServer(ctx context.Context, launch Launch, maxAge time.Duration) (found bool, err error) {
	if _, err := f.inventory.reads.get(ctx, maxAge); err != nil {
		return false, err
	}
	rivals := f.inventory.where(func(server Server) bool {
		return server.NodeName() == launch.Name || launch.Vacancy != nil && server.metadata(metaPort) == launch.Vacancy.PortID
	})
	var useless []Server
	for _, server := range rivals {
		named := server.NodeName() == launch.Name
		switch another := server.Claim() != launch.Claim || server.TemplateHash() == ""; {
		case named && another, !named && !server.useless():
			return false, fmt.Errorf("%s cannot be built: %w, on the server %s", launch.Name, ErrNameTaken, server.ID)
		case server.useless():
			useless = append(useless, server)
		default:
			found = true
		}
	}
	return found, f.deleteServers(ctx, useless...)
}

// resume is findServer for a launch that has ports, and so may have a server that the lists do not show yet.
func (f *Fleet) resume(ctx context.Context, launch Launch, held []ports.Port) (bool, error) {
	for _, port := range xslices.Filter(held, heldByServer) {
		if _, err := f.Server(ctx, port.DeviceID); err != nil {
			return false, err
		}
	}
	for look := 0; look < resumeLooks && len(held) > 0; look++ {
		if err := wait.Sleep(ctx, time.Duration(look)*resumePause); err != nil {
			return false, err
		}
		if found, err := f.findServer(ctx, launch, 0); found || err != nil {
			return found, err
		}
	}
	return false, nil
}

// awaitHost returns the node's server once it has a host or has failed, and deletes any other of that name.
func (f *Fleet) awaitHost(ctx context.Context, name string) (*Server, error) {
	var twins []Server
	var hosted time.Time
	f.servers.stir()
	err := f.servers.until(ctx, "", "Nova to find a host for "+name, bootTimeout, func(*Server) (string, error) {
		twins = bestFirst(xslices.Filter(f.inventory.named(name), func(server Server) bool { return !server.Deleting() }))
		if len(twins) == 0 {
			return "", fmt.Errorf("the server %s was deleted while it was being built", name)
		}
		best := twins[0]
		if best.HostID != "" && hosted.IsZero() {
			hosted = time.Now()
		}
		placed := best.HostID != "" && (best.TaskState == "spawning" || time.Since(hosted) > volumeGrace)
		// Of two that are being built, only the end tells which gets the port.
		if best.Status != statusBuild || placed && (len(twins) == 1 || twins[1].failed()) {
			return "", nil
		}
		return best.Status + " " + best.TaskState, nil
	})
	if err != nil {
		return nil, err
	}
	return &twins[0], f.deleteServers(ctx, twins[1:]...)
}

// bestFirst sorts the servers of one node: one that has run, one that may yet, one that has failed. The older comes first.
func bestFirst(twins []Server) []Server {
	rank := func(server Server) int {
		switch {
		case server.useless():
			return 2
		case server.NeverRan():
			return 1
		}
		return 0
	}
	slices.SortStableFunc(twins, func(a, b Server) int { return cmp.Or(rank(a)-rank(b), a.Created.Compare(b.Created)) })
	return twins
}

// abandon deletes what a launch has made in vain. A vacancy's port stays.
func (f *Fleet) abandon(ctx context.Context, launch Launch) error {
	if err := f.deleteServers(ctx, xslices.Filter(f.inventory.named(launch.Name), func(server Server) bool { return server.useless() })...); err != nil {
		return err
	}
	held, err := f.portsFor(ctx, launch)
	if err != nil {
		return err
	}
	return f.deleteFreePorts(ctx, xslices.Filter(held, func(port ports.Port) bool { return !launch.takes(port) }))
}
