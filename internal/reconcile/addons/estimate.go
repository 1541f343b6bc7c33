package addons

import (
	"context"
	"errors"
	"fmt"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Edited is the detail of a change that is known only by the record of the file.
const Edited = "it was edited since the last `up`"

// Estimate returns the work for a release that is new or edited, in a cluster that may not be asked. It is never run.
// The chart is fetched and rendered, so that a wrong name, version or value shows.
func (p *Planner) Estimate(ctx context.Context, env Environment, r Release, isNew bool) (_ *Work, warning string, _ error) {
	w, warning, err := p.plan(ctx, Environment{KubernetesVersion: env.KubernetesVersion, Addresses: env.Addresses}, r)
	if err != nil {
		return nil, "", errors.Join(ctx.Err(), fmt.Errorf("%s: %w", p.File.Locate(r.Field), err))
	}
	if !isNew {
		// Without the release as it runs, another version or a removed object cannot be ruled out.
		w.Action, w.Detail, w.Diff, w.Disruptive = graph.Update, w.Detail+"; "+Edited, nil, true
	}
	return w, warning, nil
}

// EstimateRemoval is Estimate for an add-on that the file no longer has.
func (p *Planner) EstimateRemoval(namespace, name string) *Work {
	w := &Work{planner: p}
	w.ReleaseChange = api.ReleaseChange{Name: name, Namespace: namespace, Action: graph.Delete}
	w.Detail, w.Disruptive = "the file no longer has it in "+namespace, true
	return w
}
