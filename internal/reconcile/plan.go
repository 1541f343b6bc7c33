package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/preflight"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/restore"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Stage is how far Up goes.
type Stage int

// The stages, from the farthest to the nearest.
const (
	// Verified is a cluster whose proofs have passed.
	Verified Stage = iota
	// Installed is a cluster with a running CCM.
	Installed
	// Provisioned is a cluster whose Nodes have registered.
	Provisioned
	// Active is servers and a load balancer that OpenStack reports as ACTIVE.
	Active
)

// Change is one step of a plan.
type Change struct {
	// Action is create, update or delete.
	Action string `json:"action"`
	Kind   string `json:"kind"`
	Name   string `json:"name,omitempty"`
	Detail string `json:"detail,omitempty"`
	// Disruptive changes interrupt a running cluster.
	Disruptive bool `json:"disruptive,omitempty"`
}

// Plan is what Up would do.
type Plan struct {
	Cluster string `json:"cluster"`
	// ID is empty for a cluster that has no secrets yet.
	ID                string       `json:"id,omitempty"`
	Project           string       `json:"project"`
	Region            string       `json:"region"`
	TalosVersion      string       `json:"talosVersion"`
	KubernetesVersion string       `json:"kubernetesVersion"`
	Endpoint          api.Endpoint `json:"endpoint"`
	// MTU is that of the nodes' network, once it exists.
	MTU     int      `json:"mtu,omitempty"`
	Changes []Change `json:"changes"`
	// Nodes says what happens to each node of a cluster that runs.
	Nodes []roll.Change `json:"nodes,omitempty"`
	// Releases says what happens to the objects of the CSI driver, the CNI and the add-ons.
	Releases []addons.Change `json:"releases,omitempty"`
	// Faults are what is wrong with the running cluster, and stays so after the changes.
	Faults []api.Finding `json:"faults,omitempty"`
	// Losses are refused without UpOptions.DeleteLocalData.
	Losses   []loss.Loss       `json:"losses,omitempty"`
	Quotas   []preflight.Quota `json:"quotas,omitempty"`
	Warnings []string          `json:"warnings,omitempty"`
}

func ChangesOf(g *graph.Graph) []Change {
	changes := []Change{}
	for _, step := range g.Changes() {
		changes = append(changes, Change{Action: string(step.Action), Kind: step.Kind, Name: step.Name, Detail: step.Detail, Disruptive: step.Disruptive})
	}
	return changes
}

// run is one pass of observing, planning and applying.
type run struct {
	*Cluster
	opts UpOptions
	// folder is nil until the first write, and secrets while the cluster is unborn.
	folder  *state.Store
	secrets *secrets.Bundle
	known   identity

	observed   *infra.Observed
	membership infra.Membership
	resolved   *preflight.Result
	// decision is nil until the cluster runs.
	decision    *roll.Decision
	nodeChanges []roll.Change
	// outdated holds, by node, why its config takes a new server.
	outdated map[string]string
	// gaveUp names the control planes that no longer try to join etcd.
	gaveUp []string
	// recovery is set for a restore of etcd.
	recovery *restore.Restore
	restored *restore.Decision
	// found is what was read of the running cluster.
	found        probe
	ccm          ccm.Options
	tailscaleKey string
	releases     releases

	graph   *graph.Graph
	layout  *infra.Layout
	configs cluster.Configs
}

// Plan reads the cloud and the cluster, and says what Up would do. It writes
// nothing. With findings it returns them all, and the plan as far as it goes, or nil.
func (c *Cluster) Plan(ctx context.Context, opts UpOptions) (*Plan, error) {
	r := &run{Cluster: c, opts: opts}
	if err := r.identify(ctx); err != nil {
		return nil, err
	}
	return r.plan(ctx)
}

// plan looks twice if a node's config turns out to take a new server. Which nodes
// leave must be known before the preflight, and a config can be made only after it.
func (r *run) plan(ctx context.Context) (*Plan, error) {
	if err := r.Spec.Incomplete(); err != nil {
		return nil, err
	}
	r.outdated = nil
	plan, err := r.planOnce(ctx)
	if err == nil && r.decision != nil && len(r.decision.Unfit) > 0 {
		r.outdated = r.decision.Unfit
		plan, err = r.planOnce(ctx)
	}
	if err == nil {
		r.graph.Log(ctx, r.Options.Log)
	}
	return plan, err
}

func (r *run) planOnce(ctx context.Context) (*Plan, error) {
	r.membership = infra.Membership{}
	refusals := r.decide(ctx)
	if err := r.checkCNI(); err != nil && !r.lostFlannel() {
		return nil, err
	}
	if refusals != nil && r.decision == nil {
		return nil, refusals
	}
	var findings error
	r.resolved, findings = preflight.Resolve(ctx, r.observed, r.membership, r.Spec, image.FactoryURL(r.Options.Getenv))
	findings = errors.Join(refusals, findings)
	desired := r.resolved.Desired
	if desired == nil {
		return nil, errors.Join(findings, r.checkUnplaced(ctx))
	}
	warnings := slices.Concat(r.resolved.Warnings, r.patchWarnings())
	findings = errors.Join(findings, cmp.Or(r.checkJoinKey(), r.checkConfigs()))
	if r.opts.Until <= Installed || r.recovery != nil {
		findings = errors.Join(findings, r.checkCCM(ctx, &warnings), r.checkCSI(ctx))
	}
	if findings == nil {
		findings = errors.Join(r.compareNodes(ctx), r.probeMembers(ctx), r.probeCluster(ctx))
		findings = errors.Join(findings, r.probeCSI(ctx, &warnings))
	}
	if findings == nil || r.decision == nil {
		findings = errors.Join(findings, r.probeReleases(ctx, &warnings))
	}
	if r.decision != nil {
		if warnings = append(warnings, r.decision.Warnings...); r.decision.Postponed != "" {
			warnings = append(warnings, "nodes may have further changes, which wait, as "+r.decision.Postponed)
		} else if r.found.unreachable != nil {
			warnings = append(warnings, fmt.Sprintf("the cluster does not answer, so what it holds is unknown: %v", r.found.unreachable))
		}
	}

	count := 0
	refusals = r.buildGraph(func() string { count++; return fmt.Sprintf("<new%d>", count) })
	findings = errors.Join(findings, r.explainSchedulable(refusals))
	plan := &Plan{
		Cluster: r.Spec.Name, Project: r.observed.ProjectName, Region: r.observed.Region,
		TalosVersion: desired.Versions.Talos, KubernetesVersion: desired.Versions.Kubernetes,
		Endpoint: r.Locate(ctx, api.Endpoint{Mode: desired.Endpoint.Mode, Provider: desired.Endpoint.Provider, Reason: r.resolved.Why}, r.observed),
		MTU:      r.resolved.MTU, Changes: ChangesOf(r.graph), Warnings: append(warnings, r.layout.Warnings...),
	}
	for _, step := range r.graph.Changes() {
		plan.Losses = append(plan.Losses, step.Losses...)
	}
	plan.Releases = append(r.csiChanges(), r.releaseChanges()...)
	if plan.Nodes = r.nodeChanges; r.decision != nil {
		plan.KubernetesVersion = r.decision.KubernetesVersion()
	}
	if r.secrets != nil {
		plan.ID = r.observed.Owner.ClusterID
	}
	var unjudged, short error
	if plan.Faults, unjudged = r.unplannedFaults(ctx); unjudged != nil {
		plan.Warnings = append(plan.Warnings, "unchecked: the health of the cluster's workloads: "+unjudged.Error())
	}
	plan.Quotas, short = preflight.Quotas(ctx, r.observed.Session, r.needs())
	for _, quota := range plan.Quotas {
		if quota.Unchecked {
			plan.Warnings = append(plan.Warnings, quota.Warning())
		}
	}
	return plan, errors.Join(findings, short)
}

// checkUnplaced finds what can be found while the network or the endpoint is not settled.
func (r *run) checkUnplaced(ctx context.Context) error {
	if ctx.Err() != nil {
		return nil
	}
	_, short := preflight.Quotas(ctx, r.observed.Session, r.resolved.Needs(nil))
	if len(r.observed.Servers) > 0 {
		return short // A file's omitted versions would be taken for the defaults.
	}
	trial, err := machineconfig.Offline(r.Spec)
	if err == nil {
		err = machineconfig.Check(trial)
	}
	return errors.Join(err, short)
}

// needs sums the quota of the steps and of the proofs.
func (r *run) needs() map[string]int {
	needs := r.resolved.Needs(r.graph.Needs())
	if r.opts.Until == Verified {
		r.resolved.Storage.AddProof(needs)
	}
	if r.opts.Until != Verified || r.resolved.Provider == "" {
		return needs
	}
	test := map[string]int{infra.QuotaLoadBalancers: 1, infra.QuotaListeners: 1, infra.QuotaPools: 1, infra.QuotaMonitors: 1, infra.QuotaPorts: 1}
	for _, pool := range r.resolved.Desired.Pools {
		if !pool.ControlPlane || r.Spec.SchedulableControlPlanes() {
			test[infra.QuotaMembers] += pool.Count
		}
	}
	if r.resolved.Desired.Endpoint.Floating() {
		test[infra.QuotaFloatingIPs] = 1
	}
	if r.resolved.Provider == infra.ProviderOVN {
		test[infra.QuotaSecurityGroups], test[infra.QuotaRules] = 1, 3
	}
	for quota, amount := range test {
		needs[quota] += amount
	}
	return needs
}

// checkConfigs makes a config for each pool that needs servers, before any exists.
func (r *run) checkConfigs() (err error) {
	desired := r.resolved.Desired
	if !slices.ContainsFunc(desired.Pools, func(pool *infra.Pool) bool { return r.membership.Missing(r.observed, pool.Name, pool.Count) > 0 }) {
		return nil
	}
	if r.tailscaleKey, err = machineconfig.TailscaleKey(r.Spec, r.Options.Getenv); err != nil {
		return err
	}
	trial, err := r.trialInput()
	if err != nil {
		return err
	}
	return machineconfig.Check(trial)
}

// trialInput is like the nodes' own, but with throw-away secrets and a made-up endpoint.
func (r *run) trialInput() (machineconfig.Input, error) {
	desired := r.resolved.Desired
	trial, err := machineconfig.Offline(r.Spec)
	trial.NodeSubnet, trial.Endpoint = desired.Subnet(), desired.Subnet().Addr().Next()
	trial.TalosVersion, trial.KubernetesVersion, trial.Contract = desired.Versions.Talos, desired.Versions.Kubernetes, desired.Versions.Contract
	trial.SharedVIP = desired.Endpoint.Backend == infra.BackendSharedIP
	return trial, err
}
