package controller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Plan says what Install would change, but for the templates. It changes nothing itself.
func (d Desired) Plan(ctx context.Context, client *kube.Client, installed Installed) (plan addons.Plan, err error) {
	work, err := d.draft(ctx, client, installed)
	if err != nil {
		return plan, err
	}
	release, err := work.release.Compare(ctx, client)
	if err != nil {
		return plan, err
	}
	plan.ReleaseChange = api.ReleaseChange{Name: ReleaseName, Namespace: Namespace}
	if release.First {
		plan.Action, plan.Detail = graph.Create, Summary(d.File)
		return plan, nil
	}
	changes, err := work.credentials.Changes(ctx, work.choice)
	if err != nil {
		return plan, err
	}
	settings, err := installed.settingsSecret(d.Settings)
	if err != nil {
		return plan, err
	}
	login, err := work.credentials.Secret(work.choice)
	if err != nil {
		return plan, err
	}
	switch {
	case login == nil && installed[controllerconfig.LoginSecret] != nil:
		changes = append(changes, "take away its credential, which it no longer needs")
	case login != nil && !installed.holds(login) && len(changes) == 0:
		changes = append(changes, "update Secret "+login.Name)
	}
	if was := installed.Settings(); was != nil {
		changes = append(settingsChanges(was, d.Settings), changes...)
	}
	if !installed.holds(settings) && len(changes) == 0 {
		changes = append(changes, "update Secret "+settings.Name)
	}
	if work.proxy != nil && !installed.holds(work.proxy) {
		changes = append(changes, "update Secret "+proxySecret)
	}
	if release.Change != "" {
		changes = append(changes, release.Change)
	}
	plan.Diff = release.Diff
	return with(plan, changes), nil
}

func with(plan addons.Plan, changes []string) addons.Plan {
	if len(changes) == 0 || plan.Action == graph.Create {
		return plan
	}
	plan.Action, plan.Detail = graph.Update, strings.TrimPrefix(plan.Detail+"; "+strings.Join(changes, "; "), "; ")
	return plan
}

// PlanTemplates adds to a plan what Install does to the templates, and through them to the scaled servers. It makes no call.
func (d Desired) PlanTemplates(plan addons.Plan, installed Installed, scaled []infra.Server) (addons.Plan, error) {
	var changes, rolls []string
	for _, pool := range slices.Sorted(maps.Keys(d.Templates)) {
		template := d.Templates[pool]
		secret, err := controllerconfig.Encode(controllerconfig.TemplateSecret(pool), template)
		if err != nil {
			return plan, err
		}
		was := installed.Template(pool)
		outdated := xslices.Filter(scaled, func(server infra.Server) bool { return server.Pool() == pool && server.TemplateHash() != template.Hash })
		switch {
		case installed.holds(secret):
		case len(outdated) > 0 && (was == nil || was.Hash != template.Hash):
			rolls = append(rolls, fmt.Sprintf("a new template for the pool %s, which replaces its %s", pool, problem.Count(len(outdated), "scaled node")))
		case was == nil:
			changes = append(changes, "add the template of the pool "+pool)
		default:
			changes = append(changes, "update the template of the pool "+pool)
		}
	}
	for _, pool := range d.spareTemplates(installed) {
		changes = append(changes, "delete the template of the pool "+pool)
	}
	plan = with(plan, changes)
	if len(rolls) > 0 {
		plan.Action, plan.Disruptive = graph.Update, true
	}
	return with(plan, rolls), nil
}

// spareTemplates names the pools whose templates go.
func (d Desired) spareTemplates(installed Installed) []string {
	return xslices.Filter(installed.pools(), func(pool string) bool { return d.Templates[pool] == nil && !d.KeepTemplates })
}
