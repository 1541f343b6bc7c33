package ops

import (
	"context"
	"errors"
	"os"
	"reflect"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
	"github.com/openstack-talos/openstack-talos/internal/reconcile"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Plan reads the cloud and the cluster, and says what Up would do. It writes
// nothing. With findings it returns them all, and the plan as far as it goes, or nil.
func (c *Cluster) Plan(ctx context.Context, opts api.UpOptions) (*api.Plan, error) {
	return c.newUpdate(opts).preview(ctx)
}

func (u *update) preview(ctx context.Context) (*api.Plan, error) {
	err := u.identifyAndPlanToShow(ctx)
	if u.plan == nil {
		return nil, err
	}
	// These quote other programs, and end up in files and comments.
	plan, hide := u.plan.Summary, u.runLog.secrets.Text
	for i := range plan.Warnings {
		plan.Warnings[i] = hide(plan.Warnings[i])
	}
	for i := range plan.Faults {
		plan.Faults[i].Cause = hide(plan.Faults[i].Cause)
	}
	for i := range plan.Unchecked {
		plan.Unchecked[i].Reason = hide(plan.Unchecked[i].Reason)
	}
	return plan, err
}

// Up brings the cluster to what its file says. It can be stopped at any instant and run again.
// If only a check fails, or the cluster is not healthy, the result comes with the error.
func (c *Cluster) Up(ctx context.Context, opts api.UpOptions) (*api.UpResult, error) {
	command := "up"
	if opts.Until >= api.Provisioned {
		command = "provision"
	}
	opts, err := withSavedScope(opts)
	if err != nil {
		return nil, Unchanged{Err: err}
	}
	return c.newUpdate(opts).run(ctx, command)
}

// update is one run that plans and applies: up, the change of one node, or a restore.
type update struct {
	*Cluster
	opts       api.UpOptions
	intent     reconcile.Intent
	identifier *identifier

	// found and plan are the latest of each.
	found identified
	plan  *reconcile.Plan
}

func (c *Cluster) newUpdate(opts api.UpOptions) *update {
	intent := reconcile.Intent{
		Until: opts.Until, AdoptCAs: opts.Talosconfig != "", DeleteLocalData: opts.DeleteLocalData, DrainTimeout: opts.DrainTimeout,
	}
	if intent.Scope = (roll.Scope{Pools: opts.Pools, Limit: opts.Limit}); intent.Scope.Bounded() {
		intent.Until = max(opts.Until, api.Provisioned)
	}
	if opts.Until == api.Verified {
		intent.ExtraQuota = verify.Quota
	}
	return &update{
		Cluster: c, opts: opts, intent: intent,
		identifier: &identifier{Cluster: c, secretsFile: opts.Secrets, talosconfig: opts.Talosconfig},
	}
}

func (u *update) run(ctx context.Context, command string) (_ *api.UpResult, err error) {
	defer u.logRun(command)(&err)
	defer u.explainStall(ctx, &err)
	return u.execute(ctx, command)
}

// execute plans and asks, and then does the work under the lease.
func (u *update) execute(ctx context.Context, command string) (result *api.UpResult, err error) {
	if err := u.prepare(ctx); err != nil {
		return nil, Unchanged{Err: err}
	}
	idle := len(u.plan.Summary.Changes) == 0
	err = u.exclusively(ctx, lease.Options{Command: command, Break: u.opts.BreakLease}, idle, func(ctx context.Context) error {
		if !idle {
			if err := u.confirm(ctx); err != nil {
				return Unchanged{Err: err}
			}
		}
		if err := u.commit(ctx); err != nil {
			return Unchanged{Err: err}
		}
		applied, err := u.apply(ctx)
		if err != nil {
			return err
		}
		if result, err = u.finish(ctx, applied); err != nil || u.intent.Restore == nil {
			return err
		}
		// The cloud's record of a restore goes last, as only a restore can finish one.
		return applied.Layout.RecordRestore(ctx, infra.Restore{})
	})
	return result, err
}

func (u *update) identify(ctx context.Context) (err error) {
	u.found, err = u.identifier.identify(ctx)
	return err
}

func (u *update) makePlan(ctx context.Context) (err error) {
	in := reconcile.Input{Target: u.Target, Identity: u.found.Identity, Observed: u.found.observed, Intent: u.intent, Previous: u.plan}
	u.plan, err = reconcile.NewPlan(ctx, in)
	return problem.WithCode(api.ErrorPlanRefused, err)
}

func (u *update) identifyAndPlan(ctx context.Context) error {
	if err := u.identify(ctx); err != nil {
		return err
	}
	return u.makePlan(ctx)
}

// prepare makes the first plan, and has it approved.
func (u *update) prepare(ctx context.Context) error {
	task := u.Report.Task("", "preflight")
	err := task.Run(func() error {
		if err := u.identifyAsPlanned(ctx); err != nil {
			return err
		}
		u.identifier.startSecrets(u.found)
		if err := u.makePlan(ctx); err != nil {
			return err
		}
		summary := u.plan.Summary
		task.Result("project %s, region %s, %s", summary.Project, summary.Region, problem.Count(len(summary.Changes), "change"))
		return nil
	})
	if err != nil {
		return err
	}
	for _, warning := range u.plan.Summary.Warnings {
		u.Report.Warn("%s", warning)
	}
	if _, recorded := u.found.observed.Endpoint(); !recorded {
		endpoint := u.plan.Summary.Endpoint
		u.Report.Notice("The endpoint's mode is %s: %s.", endpoint.Mode, endpoint.Reason)
	}
	return u.approve()
}

func (u *update) approve() error {
	if u.opts.Plan != nil {
		return u.approveSaved()
	}
	return u.ask(u.plan.Summary)
}

// ask has the plan's losses allowed, and those of its changes approved that shown has.
func (u *update) ask(shown *api.Plan) error {
	if err := loss.Refuse(u.plan.Summary.Losses); err != nil && !u.opts.DeleteLocalData {
		return err
	}
	switch {
	case shown == nil:
	case u.opts.Approve != nil:
		return u.opts.Approve(shown)
	case shown.Disruptive():
		return problem.WithCode(api.ErrorNotConfirmed, errors.New("the plan interrupts the running cluster, and nobody approved it"))
	}
	return nil
}

// confirm makes the plan that holds now that no other run can write, and asks again if that goes further.
func (u *update) confirm(ctx context.Context) error {
	before, approved := u.found.observed, u.plan.Summary
	if err := u.identify(ctx); err != nil {
		return err
	}
	// What the nodes run, and whether etcd has a quorum, can change without a trace in the cloud.
	restoring := u.intent.Restore != nil
	if !u.plan.Running() && !restoring && before.SameResources(u.found.observed) {
		return nil
	}
	if err := u.makePlan(ctx); err != nil {
		return err
	}
	if exceeds(u.plan.Summary, approved, restoring) || u.driftedFrom(approved) {
		return u.approve()
	}
	return nil
}

// exceeds reports whether a plan has other losses than the approved one, or a further change.
func exceeds(plan, approved *api.Plan, onlyDisruptive bool) bool {
	further := func(change api.Change) bool {
		return (change.Disruptive || !onlyDisruptive) && !slices.Contains(approved.Changes, change)
	}
	return !reflect.DeepEqual(plan.Losses, approved.Losses) || slices.ContainsFunc(plan.Changes, further)
}

// commit does all that comes between the confirmed plan and its first step.
func (u *update) commit(ctx context.Context) (err error) {
	if u.intent.Restore != nil {
		if err := u.plan.Restore().Save(); err != nil {
			return err
		}
	}
	if u.found, err = u.identifier.save(ctx, u.found); err != nil {
		return err
	}
	u.plan = u.plan.With(u.found.Identity, u.found.observed)
	return u.plan.Rehearse(ctx)
}

// apply runs the plan. If that has repaired the route to the cluster, a second pass does what only a cluster that answers can show.
func (u *update) apply(ctx context.Context) (*reconcile.Applied, error) {
	first, err := u.plan.Apply(ctx)
	if err != nil {
		if first.APIAnswered && !u.plan.Running() && ctx.Err() == nil {
			u.pointToKubeconfig()
		}
		return nil, err
	}
	if !first.Incomplete {
		return first, nil
	}
	if err := u.identifyAndPlan(ctx); err != nil {
		return nil, err
	}
	if err := u.plan.Postponed(); err != nil {
		return nil, err
	}
	if err := u.approveSecondPass(); err != nil {
		return nil, err
	}
	second, err := u.plan.Apply(ctx)
	if err != nil {
		return nil, err
	}
	second.Changes = append(first.Changes, second.Changes...)
	return second, nil
}

// pointToKubeconfig is for a first run that has failed, as the next step is often a kubectl command.
func (u *update) pointToKubeconfig() {
	path := u.found.Store.Path(state.Kubeconfig)
	if _, err := os.Stat(path); err == nil {
		u.Report.Notice("Your kubeconfig does not have this cluster yet. Give kubectl --kubeconfig %s.", path)
	}
}

// finish gives the user the cluster's contexts, and sees that it works.
func (u *update) finish(ctx context.Context, applied *reconcile.Applied) (*api.UpResult, error) {
	store, dns := u.found.Store, applied.Configs.DNS
	result := &api.UpResult{
		Cluster:     u.Spec.Name,
		ID:          store.ClusterID,
		Endpoint:    cluster.EndpointAt(u.plan.Summary.Endpoint, applied.Layout.Addresses().Public.String(), dns),
		Kubeconfig:  store.Path(state.Kubeconfig),
		Talosconfig: store.Path(state.Talosconfig),
		Changes:     applied.Changes,
		Nodes:       applied.Nodes(ctx),
		Scope:       u.plan.Summary.Scope,
	}
	if !u.opts.NoMerge {
		u.mergeConfigs(applied.Configs, result)
	}
	if dns != nil && !dns.InUse {
		u.Report.Notice("%s. The kubeconfig has the address, and gets the name from the first `up` or `kubeconfig` after that.", dns.Advice())
	}
	if err := applied.CheckOldFaults(ctx, u.plan.Summary.Faults); err != nil || u.opts.Until > api.Installed {
		return result, err
	}
	if u.opts.Until == api.Verified {
		checks := ChecksOfUp()
		checks.Nodes.FixedOnly = true
		checks.Nodes.Expect = map[string]string{}
		for _, node := range result.Nodes {
			checks.Nodes.Expect[node.Name] = node.ServerID
		}
		var err error
		if result.Proofs, err = runChecks(ctx, applied.Cluster(), checks); err != nil {
			return result, err
		}
	}
	return result, applied.AwaitHealth(ctx)
}

// mergeConfigs comes only once the cluster answers, so that a failed run leaves the
// user's current context alone. A file that cannot be merged into fails nothing.
func (u *update) mergeConfigs(configs cluster.Configs, result *api.UpResult) {
	use := !u.opts.KeepContext
	if merged, err := configs.MergeKubeconfig(u.Options.Kubeconfig, use); err != nil {
		u.Report.Warn("your kubeconfig is as it was; use %s: %v", result.Kubeconfig, err)
	} else {
		result.Context = merged.Context
	}
	if merged, err := configs.MergeTalosconfig(u.Options.Talosconfig, use); err != nil {
		u.Report.Warn("your talosconfig is as it was; use %s: %v", result.Talosconfig, err)
	} else {
		result.TalosContext = merged.Context
	}
}
