package ops

import (
	"context"
	"reflect"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/review"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// SavePlan is Plan, and also returns what UpOptions.Plan takes. That is nil with any error.
func (c *Cluster) SavePlan(ctx context.Context, opts api.UpOptions) (*api.Plan, *api.SavedPlan, error) {
	u := c.newUpdate(opts)
	plan, err := u.preview(ctx)
	if err != nil {
		return plan, nil, err
	}
	saved, err := review.Save(ctx, c.Spec, u.found.observed, plan)
	return plan, saved, err
}

// withSavedScope bounds a run as its saved plan was.
func withSavedScope(opts api.UpOptions) (api.UpOptions, error) {
	switch saved := opts.Plan; {
	case saved == nil:
	case len(opts.Pools) > 0 || opts.Limit != 0:
		return opts, problem.Usage("a saved plan is applied as a whole").Next("Give --pool and --limit to `plan`, which saves them.")
	case saved.Plan != nil && saved.Plan.Scope != nil:
		opts.Pools, opts.Limit = saved.Plan.Scope.Pools, saved.Plan.Scope.Limit
	}
	return opts, nil
}

// identifyAsPlanned is identify, and refuses a saved plan for another file or cluster before the preflight can find fault with those.
func (u *update) identifyAsPlanned(ctx context.Context) error {
	saved := u.opts.Plan
	if saved == nil {
		return u.identify(ctx)
	}
	if err := review.CheckFile(ctx, saved, u.Spec); err != nil {
		return err
	}
	if err := u.identify(ctx); err != nil {
		return err
	}
	return review.CheckPlace(saved, u.found.observed)
}

// approveSaved lets the saved plan stand for the user's answer. They are asked only about what it does not list.
func (u *update) approveSaved() error {
	unlisted, err := review.Unlisted(u.opts.Plan, u.found.observed, u.plan.Summary, u.opts.AllowUnchecked)
	if err != nil {
		return err
	}
	return u.ask(unlisted)
}

// driftedFrom reports whether a run with a saved plan must compare again. The same steps may by now have other diffs.
func (u *update) driftedFrom(approved *api.Plan) bool {
	now := u.plan.Summary
	return u.opts.Plan != nil && !reflect.DeepEqual([]any{now.Changes, now.Nodes, now.Releases}, []any{approved.Changes, approved.Nodes, approved.Releases})
}

// approveSecondPass keeps a run from going beyond its saved plan, all of which the first pass has applied.
func (u *update) approveSecondPass() error {
	if u.opts.Plan != nil {
		if err := review.CheckSecondPass(u.plan.Summary, u.opts.AllowUnchecked); err != nil {
			return err
		}
	}
	return u.ask(u.plan.Summary)
}
