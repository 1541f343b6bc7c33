//go:build linux

package infra

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// sweepAdopted gives each kill point a cloud of its own, until the work has no further write, and demands that many writes.
func sweepAdopted(t *testing.T, writes int, round func(h *byHand, kill func(func(context.Context, *Fleet) error))) {
	t.Parallel()
	const atOnce = 8
	var next, kills atomic.Int32
	var rounds sync.WaitGroup
	for range atOnce {
		rounds.Go(func() {
			for killed := true; killed && !t.Failed(); {
				point := int(next.Add(1)) - 1
				n, after := point/2+1, point%2 == 1
				killed = false
				t.Run(fmt.Sprintf("write %d done %t", n, after), func(t *testing.T) {
					h := newByHand(t, "", 1)
					round(h, func(work func(context.Context, *Fleet) error) {
						if killed = h.killAt(n, after, work); killed {
							kills.Add(1)
						}
					})
				})
			}
		})
	}
	rounds.Wait()
	if got := int(kills.Load()) / 2; got < writes {
		t.Errorf("only %d writes were swept, want %d", got, writes)
	}
}

// wantNoSecondCluster demands that a plan either refuses, or has nothing to do.
func (h *byHand) wantNoSecondCluster() {
	h.Helper()
	if observed := h.observe(); observed.AdoptionDone() {
		h.wantNoChanges("after the kill")
	} else if !observed.Empty() {
		_, err := Plan(&graph.Graph{}, observed, h.desired)
		wantText(h.T, err, "only partly adopted")
		if observed.EndpointURL() != "" && !observed.Bootstrap().Begun() {
			h.Errorf("the record does not say that etcd has run: %v", observed.tags())
		}
	}
}

func TestAKilledAdoptionIsFinishedOrUndone(t *testing.T) {
	tier.Heavy(t)
	for _, next := range []string{"again", "undo"} {
		t.Run(next, func(t *testing.T) {
			sweepAdopted(t, 13, func(h *byHand, kill func(func(context.Context, *Fleet) error)) {
				found, first := h.holdings(), h.survey()
				kill(h.adopt)
				h.wantNoSecondCluster()
				if now := h.survey(); !reflect.DeepEqual(now.record, first.record) || !reflect.DeepEqual(now.Nodes[0].Shape, first.Nodes[0].Shape) {
					h.Errorf("the survey was %+v, and is %+v", first, now)
				}
				if next == "again" {
					h.do(h.adopt)
					h.wantNoChanges("after the second run")
				}
				h.do(h.undo)
				h.wantAsBefore(found, "after the release")
			})
		})
	}
}

func TestAKilledReleaseIsFinished(t *testing.T) {
	tier.Heavy(t)
	sweepAdopted(t, 9, func(h *byHand, kill func(func(context.Context, *Fleet) error)) {
		found := h.holdings()
		h.do(h.adopt)
		kill(h.undo)
		h.wantNoSecondCluster()
		h.do(h.undo)
		h.wantAsBefore(found, "after the second run")
	})
}

func TestAKilledHandoverCutsNoNodeOff(t *testing.T) {
	tier.Heavy(t)
	sweepAdopted(t, 9, func(h *byHand, kill func(func(context.Context, *Fleet) error)) {
		h.do(h.adopt)
		must.Succeed(h.T, h.replace(h.Context(), h.nodes[1]))
		before := h.holdings()
		kill(h.undo)
		h.do(h.undo)
		h.wantHandedOver(before, "after the second run")
	})
}

func TestAKilledReplacementOfAnAdoptedNodeLeaksNothing(t *testing.T) {
	tier.Heavy(t)
	sweepAdopted(t, 13, func(h *byHand, kill func(func(context.Context, *Fleet) error)) {
		old := h.nodes[0]
		ip := h.neutron("POST", "floatingips", "floatingip", object{"floating_network_id": h.made.ExternalID, "port_id": old.PortID})
		h.do(h.adopt)
		kill(func(ctx context.Context, _ *Fleet) error { return h.replace(ctx, old) })
		if len(h.members()) < 2 {
			h.Errorf("a pool is empty: %v", h.members())
		}
		must.Succeed(h.T, h.replace(h.Context(), old))
		h.wantNoChanges("after the second run")
		if h.exists(old.ID) || h.exists(old.PortID) || h.exists(ip) || len(h.members()) != 2 {
			h.Errorf("the members are %v, in:\n%s", h.members(), h.Inventory())
		}
	})
}

func TestAKilledRemovalOfWhatWasAdoptedIsFinished(t *testing.T) {
	tier.Heavy(t)
	sweepAdopted(t, 20, func(h *byHand, kill func(func(context.Context, *Fleet) error)) {
		h.addService("kubernetes", "shop/web", h.made.SubnetID, h.nodes[1].Address)
		h.do(h.adopt)
		kill(h.deleteAll)
		if kept := must.Get(h.down(h.Context(), TeardownOptions{DeleteAdopted: true}))(h.T); len(kept) > 0 {
			h.Errorf("the second run keeps %v", kept)
		}
		h.wantAsBefore(h.bare, "after the second run")
	})
}
