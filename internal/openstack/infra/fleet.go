package infra

import (
	"context"
	"strings"
	"time"
)

// Fleet builds and deletes single workers, for the controller. It is safe for concurrent use.
// Its reads are shared and cached, and show its own writes at once.
type Fleet struct {
	*builder
	inventory *inventory
	atWork    nodeLocks

	flavors *sharedRead[[]Flavor]
	// extraSpecs holds, by flavor ID, what an old Nova tells only of one flavor at a time.
	extraSpecs map[string]map[string]string
	zones      *sharedRead[[]string]
	volumes    *sharedRead[*Surroundings]
}

// NewFleet makes no call.
func NewFleet(project Project) *Fleet {
	f := &Fleet{
		builder: newBuilder(project), inventory: newInventory(project),
		atWork: nodeLocks{held: map[string]chan struct{}{}}, extraSpecs: map[string]map[string]string{},
	}
	f.servers.list = func(ctx context.Context) ([]Server, error) { return f.Servers(ctx, 0) }
	f.servers.complete = true
	f.flavors, f.zones = share(f.readFlavors), share(f.readZones)
	f.volumes = share(func(ctx context.Context) (*Surroundings, error) {
		found := &Surroundings{}
		return found, found.observeVolumes(ctx, project)
	})
	return f
}

// Servers returns all the cluster's servers, fixed and scaled, as of at most maxAge ago.
func (f *Fleet) Servers(ctx context.Context, maxAge time.Duration) ([]Server, error) {
	if _, err := f.inventory.reads.get(ctx, maxAge); err != nil {
		return nil, err
	}
	return f.inventory.where(anyOne), nil
}

// Server asks Nova for one server now. It is nil if that is gone, or is not the cluster's.
func (f *Fleet) Server(ctx context.Context, id string) (*Server, error) {
	return f.inventory.fetch(ctx, id)
}

// poolOf returns the pool in a node's name, or "".
func (p Project) poolOf(node string) string {
	rest, ours := strings.CutPrefix(node, p.Owner.Name+"-")
	end := strings.LastIndex(rest, "-")
	if !ours || end < 0 {
		return ""
	}
	return rest[:end]
}
