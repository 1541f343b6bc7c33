package review

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// ErrStale is a saved plan that does not say what the run would do.
var ErrStale = errors.New("the saved plan does not hold")

const planAgain = "Save a new plan with `plan --out FILE`, and have it reviewed."

func stale(format string, args ...any) *problem.Error {
	return problem.New("%w: %s", ErrStale, fmt.Sprintf(format, args...)).Next(planAgain)
}

// Save records what a plan was made from.
func Save(ctx context.Context, file *spec.Cluster, observed *infra.Observed, plan *api.Plan) (*api.SavedPlan, error) {
	inputs, err := Inputs(ctx, file, observed.ProjectID)
	if err != nil {
		return nil, err
	}
	return &api.SavedPlan{
		APIVersion: api.SavedPlanAPIVersion, Kind: api.SavedPlanKind, PluginVersion: buildinfo.Version(),
		ProjectID: observed.ProjectID, Plan: plan, Inputs: inputs, Servers: serversOf(observed), LastApplied: lastApplied(observed),
	}, nil
}

func serversOf(observed *infra.Observed) map[string]string {
	names := map[string]string{}
	for _, server := range observed.Servers {
		names[server.ID] = server.NodeName()
	}
	return names
}

// lastApplied tells that another file has been applied since, which a reader's plan could otherwise take back unseen.
func lastApplied(observed *infra.Observed) string {
	record := observed.FileRecord()
	if len(record) == 0 {
		return ""
	}
	sum := sha256.Sum256(fmt.Append(nil, record)) // This sorts the keys.
	return fmt.Sprintf("%x", sum[:8])
}

// CheckFile refuses a plan that another version of the plugin made, or that was made from another file.
func CheckFile(ctx context.Context, saved *api.SavedPlan, file *spec.Cluster) error {
	switch version := buildinfo.Version(); {
	case saved.PluginVersion != version && saved.PluginVersion != "":
		// Another version may make other configs and charts from the same file.
		return stale("version %s of the plugin made it, and this is %s", saved.PluginVersion, version).
			Next("Apply it with that version, or save a new plan with this one.")
	case saved.APIVersion != api.SavedPlanAPIVersion || saved.PluginVersion == "" || saved.Plan == nil || saved.Inputs == nil || saved.Servers == nil:
		return problem.Usage("the saved plan is incomplete, or of an unknown format").Next(saveOne)
	case saved.Plan.Cluster != file.Name:
		return stale("it is for the cluster %s, and the file is that of %s", saved.Plan.Cluster, file.Name).
			Next("Name that cluster's file with -f, or this cluster's plan with --plan.")
	}
	inputs, err := Inputs(ctx, file, saved.ProjectID)
	if err != nil {
		return err
	}
	if edited := differing(saved.Inputs, inputs); len(edited) > 0 {
		return stale("the file has changed since it was made, in %s", problem.List(edited))
	}
	return nil
}

// differing returns the keys at which two maps differ, in order.
func differing(a, b map[string]string) []string {
	keys := pick.Distinct(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)))
	return slices.DeleteFunc(keys, func(key string) bool { return a[key] == b[key] })
}

// CheckPlace refuses a plan for another project or region, or for another cluster of the same name.
func CheckPlace(saved *api.SavedPlan, observed *infra.Observed) error {
	switch plan := saved.Plan; {
	case saved.ProjectID != observed.ProjectID || plan.Region != observed.Region:
		return stale("it is for the project %s (%s) in the region %s, and this login is for %s (%s) in %s",
			plan.Project, saved.ProjectID, plan.Region, observed.ProjectName, observed.ProjectID, observed.Region).
			Next("Choose the right entry of clouds.yaml with --os-cloud.")
	case plan.ID != "" && plan.ID != observed.Owner.ClusterID:
		return stale("it is for the cluster with the ID %s, and this run does not have that cluster's secrets", plan.ID).
			Next("Give this run the same state, or the same --secrets. If the cluster was removed or rebuilt, save a new plan.")
	}
	return nil
}

// Unlisted refuses a plan that differs from the saved one. A change to a part that the saved plan left unchecked
// is refused too, unless allowUnchecked is set. It returns the plan with only those changes, which nobody has approved, or nil.
func Unlisted(saved *api.SavedPlan, observed *infra.Observed, plan *api.Plan, allowUnchecked bool) (*api.Plan, error) {
	found := compare(saved.Plan, plan)
	servers := serversOf(observed)
	var moved []string
	for _, id := range differing(saved.Servers, servers) {
		if name, was := saved.Servers[id]; was {
			moved = append(moved, "the server of "+name+" is gone")
		} else {
			moved = append(moved, "the server of "+servers[id]+" is new")
		}
	}
	slices.Sort(moved)
	if saved.LastApplied != lastApplied(observed) {
		moved = append(moved, "another run of `up` has applied a file to it")
	}
	if moved = append(moved, found.moved...); len(moved) > 0 {
		return nil, stale("the cluster has changed since it was made:%s", list(moved))
	}
	if len(found.unchecked) > 0 && !allowUnchecked {
		return nil, stale("it lacks these changes, in parts that it could not compare:%s", list(found.unchecked)).
			Next("Pass --allow-unchecked to make them too, or save a plan with a login and keys that can compare them.")
	}
	if len(found.unchecked) == 0 {
		return nil, nil
	}
	return found.unlisted, nil
}

// CheckSecondPass refuses all that a run finds to do once it has applied a saved plan, unless allowUnchecked is set.
func CheckSecondPass(plan *api.Plan, allowUnchecked bool) error {
	more := xslices.Filter(plan.Changes, func(change api.Change) bool { return change.Resource != api.ResourceRecord })
	if len(more) == 0 || allowUnchecked {
		return nil
	}
	return stale("its changes are made, and the cluster now shows that it needs more:%s", list(xslices.Map(more, describe)))
}

func list(lines []string) string {
	const most = 12
	if len(lines) > most {
		lines = append(lines[:most-1:most-1], fmt.Sprintf("and %d more", len(lines)-most+1))
	}
	return "\n- " + strings.Join(lines, "\n- ")
}
