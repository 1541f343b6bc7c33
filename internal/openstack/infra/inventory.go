package infra

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/siderolabs/gen/xslices"
	"golang.org/x/sync/errgroup"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// goneMemory is how long a deleted server's ID is remembered, against lists that lag.
const goneMemory = 10 * time.Minute

// inventory is a Fleet's knowledge of the cluster's servers. A server leaves it only by its own 404: lists lag,
// hide soft-deleted servers and those that lost their tag, and silently skip a cell of Nova that is down.
type inventory struct {
	project Project
	reads   *sharedRead[struct{}]
	// checked is set once the ports have been asked for servers that the first list may lack.
	checked bool

	mu      sync.Mutex
	servers map[string]Server
	gone    map[string]departure
}

type departure struct {
	at time.Time
	// soft says that the cloud keeps the server for a while, with its boot volume.
	soft bool
}

func newInventory(project Project) *inventory {
	v := &inventory{project: project, servers: map[string]Server{}, gone: map[string]departure{}}
	v.reads = share(func(ctx context.Context) (struct{}, error) { return struct{}{}, v.refresh(ctx) })
	return v
}

func (v *inventory) refresh(ctx context.Context) error {
	expected := map[string]bool{}
	for _, server := range v.where(anyOne) {
		expected[server.ID] = true
	}
	if !v.checked {
		held, err := v.project.listPorts(ctx)
		if err != nil {
			return err
		}
		for _, port := range xslices.Filter(held, heldByServer) {
			expected[port.DeviceID] = true
		}
	}
	listed, err := v.project.listServers(ctx)
	if err != nil {
		return err
	}
	for _, server := range listed {
		v.note(server)
		delete(expected, server.ID)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(openstack.MaxInFlight / 2)
	for id := range expected {
		group.Go(func() error {
			_, err := v.fetch(ctx, id)
			return err
		})
	}
	err = group.Wait()
	v.checked = v.checked || err == nil
	return err
}

// fetch asks for one server, and notes the answer. It is nil if the server is gone, or is not the cluster's.
func (v *inventory) fetch(ctx context.Context, id string) (*Server, error) {
	if v.isGone(id) {
		return nil, nil
	}
	server, err := GetServer(ctx, v.project.Session, id)
	switch {
	case err != nil:
		return nil, err
	case server != nil && server.Status == "UNKNOWN" && server.Metadata == nil:
		return nil, problem.New("Nova knows nothing of the server %s for now, as its cell is down", id).Next("Wait, or tell the cloud's operator.")
	case server != nil && v.project.isOwnServer(*server):
		v.note(*server)
		return server, nil
	}
	if server == nil {
		v.noteGone(id, false)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.servers, id)
	return nil, nil
}

func (v *inventory) noteGone(id string, soft bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	maps.DeleteFunc(v.gone, func(_ string, old departure) bool { return time.Since(old.at) > goneMemory })
	v.gone[id] = departure{time.Now(), soft}
	delete(v.servers, id)
}

func (v *inventory) note(server Server) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if _, gone := v.gone[server.ID]; !gone {
		v.servers[server.ID] = server
	}
}

// noteNew stands in for a server until Nova tells of it.
func (v *inventory) noteNew(server Server) {
	v.mu.Lock()
	defer v.mu.Unlock()
	server.Launch.never, server.Created = true, time.Now()
	if _, listed := v.servers[server.ID]; !listed {
		v.servers[server.ID] = server
	}
}

func (v *inventory) departureOf(id string) departure {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.gone[id]
}

func (v *inventory) isGone(id string) bool { return !v.departureOf(id).at.IsZero() }

// where returns the known servers that pass the test, in order. It makes no call.
func (v *inventory) where(test func(Server) bool) (found []Server) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, server := range v.servers {
		if test(server) {
			found = append(found, server)
		}
	}
	slices.SortFunc(found, compareServers)
	return found
}

func (v *inventory) named(node string) []Server {
	return v.where(func(server Server) bool { return server.NodeName() == node })
}
