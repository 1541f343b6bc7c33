package infra

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/limits"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servergroups"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// groupsMaxAge is how long the picker goes by its own count of the members.
const groupsMaxAge = time.Minute

// groupPicker gives servers their groups at the moment that they are created.
type groupPicker struct {
	*builder
	// turn is held for a whole choice, with its calls, so that two servers do not open the same part.
	turn slots
	// read is when the groups were listed, and size how many members each may have.
	read time.Time
	size int
	// noQuota says that Nova has refused another group since.
	noQuota bool

	// mu guards known and the members of its groups.
	mu    sync.Mutex
	known []*serverGroup
}

func isGroupFull(err error) bool {
	return openstack.IsOverQuota(err) && strings.Contains(err.Error(), "too many servers in group")
}

func isGroupGone(err error) bool {
	return openstack.Status(err) == http.StatusBadRequest && strings.Contains(err.Error(), "Instance group")
}

// join takes a place in one of the pool's groups, and opens a further part if they are full.
// The group has no ID if the server is to be in none.
func (p *groupPicker) join(ctx context.Context, pool, policy string) (*serverGroup, error) {
	if policy == spec.AntiAffinityNone {
		return &serverGroup{}, nil
	}
	if err := p.turn.take(ctx); err != nil {
		return nil, err
	}
	defer p.turn.free()
	if err := p.refresh(ctx); err != nil {
		return nil, err
	}
	group := p.choose(pool, policy)
	if group.id != "" {
		p.claim(group.id)
		return group, nil
	}
	if p.noQuota && policy != spec.AntiAffinityHard {
		return group, nil
	}
	err := p.createServerGroup(ctx, group, policy)
	if openstack.IsOverQuota(err) && policy != spec.AntiAffinityHard {
		p.noQuota = true
		return group, nil // Soft anti-affinity is a wish, and the node is a need.
	} else if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.known = append(p.known, group)
	return group, nil
}

// choose counts a server into the fullest group with room, or into the first part that does not exist yet.
// Hard anti-affinity holds only within one group, so it gets no second.
func (p *groupPicker) choose(pool, policy string) *serverGroup {
	p.mu.Lock()
	defer p.mu.Unlock()
	candidates := xslices.Filter(p.known, func(g *serverGroup) bool {
		return isGroupOf(g.name, pool, policy) && (policy == spec.AntiAffinityHard || !g.full && g.members < p.size)
	})
	if len(candidates) > 0 {
		group := slices.MaxFunc(candidates, func(a, b *serverGroup) int {
			return cmp.Or(a.members-b.members, strings.Compare(b.name+b.id, a.name+a.id))
		})
		group.members++
		return group
	}
	for part := 0; ; part++ {
		name := p.serverGroupName(pool, policy, part)
		if !slices.ContainsFunc(p.known, func(g *serverGroup) bool { return g.name == name }) {
			return &serverGroup{name: name, members: 1}
		}
	}
}

// leave gives a place back, and learns from the error with which Nova refused the server.
func (p *groupPicker) leave(group *serverGroup, refusal error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	group.members--
	group.full = group.full || isGroupFull(refusal)
	if isGroupGone(refusal) {
		p.known = slices.DeleteFunc(p.known, func(g *serverGroup) bool { return g.id == group.id })
	}
}

func (p *groupPicker) refresh(ctx context.Context) error {
	if time.Since(p.read) < groupsMaxAge {
		return nil
	}
	listed, err := p.listServerGroups(ctx)
	if err != nil {
		return err
	}
	// Where Nova hides the quota, or gives it as 0, its refusals tell.
	p.size = math.MaxInt
	if nova, err := limits.Get(ctx, p.Compute, nil).Extract(); err == nil && nova.Absolute.MaxServerGroupMembers > 0 {
		p.size = nova.Absolute.MaxServerGroupMembers
	}
	p.read, p.noQuota = time.Now(), false
	p.mu.Lock()
	defer p.mu.Unlock()
	p.known = xslices.Map(listed, func(g servergroups.ServerGroup) *serverGroup {
		return &serverGroup{id: g.ID, name: g.Name, members: len(g.Members)}
	})
	return nil
}

// removeEmpty deletes the groups that have no member, but for those of the pools that busy names.
// No server joins a group meanwhile.
func (p *groupPicker) removeEmpty(ctx context.Context, busy func(pool string) bool) error {
	if err := p.turn.take(ctx); err != nil {
		return err
	}
	defer p.turn.free()
	listed, err := p.listServerGroups(ctx)
	for _, group := range listed {
		pool := owner.Attribute(group.Name, "pool")
		if len(group.Members) == 0 && pool != spec.ControlPlanePool && !busy(pool) {
			p.read = time.Time{}
			err = errors.Join(err, gone(servergroups.Delete(ctx, p.Compute, group.ID).Err))
		}
	}
	return err
}
