package reconcile

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/controller"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/releases"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// A reader has neither the cluster's secrets nor the right to write, so its plan is only shown. It has the same
// components as any other, so that its changes are those that `up` finds. Those which would read a machine config or
// a Helm release go by the record of the file instead.

// reader reports whether the plan is a reader's.
func (b *basis) reader() bool { return b.Observed.Reader }

// forReader returns the components of a reader's plan.
func forReader(list []component, record *fileRecord) (readers []component) {
	for _, c := range list {
		switch c := c.(type) {
		case infrastructure:
			readers = append(readers, readerInfrastructure{c}, readerRecipients{record})
		case nodes:
			readers = append(readers, readerNodes{c, record})
		case helmReleases:
			readers = append(readers, readerReleases{c, record})
		case *inClusterController:
			readers = append(readers, readerController{record})
		case *stuckMembers, *controlledPools:
		default:
			readers = append(readers, c)
		}
	}
	return readers
}

type readerInfrastructure struct{ infrastructure }

// Check first sets aside the patches that Talos refuses with the stand-ins for their secrets, which cannot have the form of every field.
func (i readerInfrastructure) Check(ctx context.Context, b *basis, warn warn) error {
	var doubtful []string
	for _, pool := range b.file.Pools() {
		for _, patch := range machineconfig.Patches(b.file, pool) {
			if slices.ContainsFunc(b.file.Secrets(), func(secret string) bool { return strings.Contains(string(patch.YAML), secret) }) {
				doubtful = append(doubtful, patch.Field)
			}
		}
	}
	for doubtful = pick.Distinct(doubtful); len(doubtful) > 0; {
		trial, err := b.resolved.TrialInput(b.file)
		if err == nil {
			err = machineconfig.Check(trial)
		}
		at := slices.IndexFunc(doubtful, func(field string) bool { return err != nil && strings.Contains(err.Error(), field) })
		if at < 0 {
			break
		}
		warn("unchecked: " + b.file.Locate(doubtful[at]) + ", which Talos refuses here, perhaps for lack of its !env and !file values")
		b.resolved.SkippedPatches = append(b.resolved.SkippedPatches, doubtful[at])
		doubtful = slices.Delete(doubtful, at, at+1)
	}
	return i.infrastructure.Check(ctx, b, warn)
}

type readerNodes struct {
	nodes
	record *fileRecord
}

func (n readerNodes) Diff(ctx context.Context, b *basis, _ warn) error {
	if n.record.edited(entryRanges) {
		return infra.Refusal(b.file, "kubernetes", "the cluster was built with another pod range or Service range")
	}
	b.decision.Membership.Versions.Talos = b.resolved.Desired.Versions.Talos
	edited := func(pool string, server *infra.Server) bool {
		return n.record.edited(entryPool+pool) || server.Adopted() && n.record.edited(entryNodes)
	}
	if err := b.decision.Estimate(edited); err != nil {
		return err
	}
	return checkInstallers(ctx, b)
}

// readerRecipients tells a change of who can read the secrets by the record's key.
type readerRecipients struct{ record *fileRecord }

func (r readerRecipients) Steps(p *pass) error {
	held, wanted := r.record.held[entryKey], r.record.wanted[entryKey]
	// With recipients and no wanted record, the file could not be digested.
	if held != "" && held != wanted && (wanted != "" || len(p.file.State.AgeRecipients) == 0) {
		p.graph.Add(recipientsStep("others can read the secrets than at the last `up`"))
	}
	return nil
}

type readerReleases struct {
	helmReleases
	record *fileRecord
}

func (r readerReleases) Check(ctx context.Context, _ *basis, _ warn) error {
	return r.set.CheckAsReader(ctx)
}

func (readerReleases) Diff(context.Context, *basis, warn) error { return nil }

func (r readerReleases) Render(ctx context.Context, b *basis, warn warn) error {
	if !b.running() || !b.Intent.reaches(api.Installed) {
		return r.helmReleases.Render(ctx, b, warn)
	}
	edits := releases.Edits{CCM: r.record.edited(entryCCM), CSI: r.record.edited(entryCSI), NewCSI: r.record.held[entryCSI] == ""}
	var err error
	if !b.file.GitOps.Managed {
		edits.Work, err = r.editedAddons(ctx, b, warn)
	}
	r.set.Estimate(edits)
	return err
}

// editedAddons returns the work for the CNI and the add-ons.
func (r readerReleases) editedAddons(ctx context.Context, b *basis, warn warn) (all []*addons.Work, findings error) {
	if err := addons.Check(b.file); err != nil {
		return nil, err
	}
	for _, entry := range slices.Sorted(maps.Keys(r.record.held)) {
		if place, isAddon := strings.CutPrefix(entry, entryAddon); isAddon && r.record.edited(entry) && r.record.wanted[entry] == "" {
			namespace, name, _ := strings.Cut(place, ":")
			all = append(all, r.planner.EstimateRemoval(namespace, name))
		}
	}
	env := addons.Environment{KubernetesVersion: b.resolved.Desired.Versions.Kubernetes, Addresses: releases.ObservedAddresses(b.Observed)}
	for _, release := range addons.Resolve(b.file, env.Addresses) {
		entry := addonEntry(release.Namespace, release.Name)
		if release.CNI {
			entry = entryCNI
		}
		if !r.record.edited(entry) {
			continue
		}
		work, warning, err := r.planner.Estimate(ctx, env, release, r.record.held[entry] == "")
		if warning != "" {
			warn(warning)
		}
		findings = errors.Join(findings, err)
		if work != nil {
			all = append(all, work)
		}
	}
	return all, findings
}

type readerController struct{ record *fileRecord }

func (c readerController) Steps(p *pass) error {
	var plan addons.Plan
	switch needed := p.file.NeedsController(); {
	case p.running() && !c.record.edited(entryController), !p.running() && !needed:
		return nil
	case !needed:
		plan.Action, plan.Detail, plan.Disruptive = graph.Delete, "the file asks for nothing that it does; any backups stay", true
	case !p.running() || c.record.held[entryController] == "":
		plan.Action, plan.Detail = graph.Create, controller.Summary(p.file)
	default:
		plan.Action, plan.Detail, plan.Disruptive = graph.Update, "its settings, or a pool that it builds nodes for, were edited", true
	}
	p.graph.Add(plan.Step(steps.Controller, api.ResourceController))
	p.controllerChanges = true
	return nil
}

// unchecked returns what no reader can compare in a cluster that runs.
func (p *Plan) unchecked() []api.Unchecked {
	b := p.basis
	if !b.reader() || !b.running() {
		return nil
	}
	const next = "An administrator's age key and login compare everything."
	known, advice := "only edits of the file show, except in !env and !file values", next
	switch {
	case p.record.comparable():
	case len(b.file.State.AgeRecipients) == 0:
		known, advice = "edits of the file cannot be seen", "With state.ageRecipients, `up` keeps a record by which readers see edits of the file."
	default:
		known, advice = "edits of the file cannot be seen", "Readers see edits of the file after the next `up` that changes something."
	}
	parts := []api.Unchecked{
		{Part: api.PartMachineConfigs, Reason: "the nodes' machine configs: " + known, Next: advice},
		{Part: api.PartReleases, Reason: "the CCM and its credential, the CSI driver, the CNI and the add-ons: " + known, Next: advice},
	}
	if b.file.NeedsController() || p.record.held[entryController] != "" || len(b.Observed.Scaled) > 0 {
		parts = append(parts, api.Unchecked{Part: api.PartController, Reason: "the controller and its scaled nodes: " + known, Next: advice})
	}
	return parts
}
