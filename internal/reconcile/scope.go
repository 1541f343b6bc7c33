package reconcile

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/controller"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// limited reports whether the run changes only some nodes.
func (i Intent) limited() bool { return i.Scope.Bounded() }

// checkScope refuses bounds that cannot be kept.
func checkScope(in Input) error {
	scope, file := in.Intent.Scope, in.Target.Spec
	pools := xslices.Map(file.Pools(), func(pool spec.NodePool) string { return pool.Name })
	for _, server := range in.Observed.Servers {
		pools = append(pools, server.Pool())
	}
	unknown := pick.First(scope.Pools, func(pool string) bool { return !slices.Contains(pools, pool) })
	switch {
	case scope.Limit < 0:
		return problem.Usage("the limit %d is negative", scope.Limit).Next("Give the number of nodes that may change.")
	case !scope.Bounded():
		return nil
	case unknown != nil:
		return problem.Usage("the cluster %s has no pool %q", file.Name, *unknown).
			Next("Choose from: %s. The control planes are the pool %s.", problem.List(pick.Distinct(pools)), spec.ControlPlanePool)
	case in.Intent.AdoptCAs:
		return problem.Usage("--talosconfig may change the CAs, which all nodes must share").Next("Leave out --pool and --limit for that run.")
	case !in.Observed.Bootstrap().Done:
		return problem.New("the cluster %s does not run yet, so there is nothing to roll out", file.Name).Next("Build it without --pool and --limit.")
	}
	return nil
}

// narrowable reports whether the plan, which may be nil, is a whole one from which a limited run can pick.
func (p *Plan) narrowable() bool { return p != nil && p.compared && p.basis.Intent.limited() }

// narrow plans the part of a whole plan that the scope admits. What is wrong only with the rest holds nothing up.
func narrow(ctx context.Context, in Input, whole *Plan) (*Plan, error) {
	selection, err := whole.basis.decision.Select(in.Intent.Scope, whole.basis.spent)
	if err != nil {
		return nil, err
	}
	in.Previous, in.only = whole, selection
	return planOnce(ctx, in, nil)
}

// describeScope returns nil unless the plan is limited.
func (b *basis) describeScope() *api.Scope {
	if b.only == nil {
		return nil
	}
	return &api.Scope{Pools: b.only.Pools, Limit: b.only.Limit, Left: b.only.Left}
}

// templatePools names the pools of which the run writes a template. A new template replaces all
// scaled nodes of its pool, which no limit could bound, so a limited run writes it only for a pool that is named.
func (b *basis) templatePools() (names []string) {
	for _, pool := range b.file.Workers {
		named := b.only != nil && b.only.Limit == 0 && b.only.Covers(pool.Name)
		if b.writesTemplates() || named && b.file.ControllerBuildsWorkers() {
			names = append(names, pool.Name)
		}
	}
	return names
}

// controlledPools stands in for inClusterController in a limited run. It tells the
// controller of the pools that the run changes, and leaves all else of it as it is.
type controlledPools struct {
	installed controller.Installed
}

func (c *controlledPools) Diff(ctx context.Context, b *basis, _ warn) error {
	if !b.kubernetesAnswered() || !b.file.NeedsController() && len(b.Observed.TemplateImages()) == 0 {
		return nil
	}
	client, err := b.observedCluster().Kube(ctx)
	if err != nil {
		return err
	}
	if c.installed, err = controller.Read(ctx, client); err != nil {
		return err
	}
	if former := c.installed.Settings(); b.file.SignsKubeletCertificates() && (former == nil || !former.KubeletCertificates) {
		return problem.New("%s: the changed kubelets would ask for certificates, which no controller approves yet", b.file.Locate("kubernetes.kubeletCertificates")).
			Next("Apply that edit in a run without --pool and --limit.")
	}
	return nil
}

func (c *controlledPools) Steps(p *pass) error {
	former := c.installed.Settings()
	if former == nil {
		return nil
	}
	c.addSizes(p, former)
	return c.addTemplates(p, former)
}

// addSizes comes before the roll, or the healer would rebuild the nodes that an interrupted run has removed.
func (c *controlledPools) addSizes(p *pass, former *controllerconfig.Settings) {
	settings := *former
	settings.Pools = maps.Clone(former.Pools)
	var changed []string
	for _, name := range slices.Sorted(maps.Keys(former.Pools)) {
		if !p.only.Covers(name) {
			continue
		}
		size := former.Pools[name]
		pool := cmp.Or(pick.First(p.file.Pools(), func(pool spec.NodePool) bool { return pool.Name == name }), &spec.NodePool{})
		// The count goes toward the file's as far as the nodes do.
		size.Count = min(max(p.decision.Membership.Sizes[name], min(size.Count, pool.Count)), max(size.Count, pool.Count))
		// To begin or end scaling takes the whole controller, and new bounds may remove any number of scaled nodes.
		if pool.Autoscale != nil && size.Autoscale != nil && p.only.Limit == 0 {
			size.Autoscale = pool.Autoscale
		}
		if !reflect.DeepEqual(size, former.Pools[name]) {
			settings.Pools[name], changed = size, append(changed, name)
		}
	}
	if len(changed) == 0 {
		return
	}
	p.graph.Add(graph.Step{
		ID: stepControllerFirst, Action: graph.Update, Resource: api.ResourceController, Name: "ahead of the nodes", After: infra.AfterEndpoint(),
		Detail: "change the count or autoscale of " + problem.List(changed),
		Run: p.connect().WithKube(func(ctx context.Context, _ *progress.Task, client *kube.Client) error {
			return controller.WriteSettings(ctx, client, &settings)
		}),
	})
	p.graph.Delay(roll.Step, stepControllerFirst)
}

// addTemplates comes after the roll, so that a change which fails on a fixed node reaches no scaled one.
func (c *controlledPools) addTemplates(p *pass, former *controllerconfig.Settings) error {
	current := func() (controller.Desired, error) {
		templates, err := p.templates(c.installed)
		maps.DeleteFunc(templates, func(pool string, _ *controllerconfig.Template) bool {
			_, known := former.Pools[pool]
			return !known
		})
		return controller.Desired{Templates: templates, KeepTemplates: true}, err
	}
	desired, err := current()
	if err != nil {
		return err
	}
	plan, err := desired.PlanTemplates(addons.Plan{}, c.installed, p.Observed.Scaled)
	if err != nil || plan.Action == "" {
		return err
	}
	step := plan.Step(steps.Controller, api.ResourceController, steps.Nodes)
	for _, pool := range p.templatedPools() {
		step.After = append(step.After, infra.AfterTemplate(pool)...)
	}
	step.Run = p.connect().WithKube(func(ctx context.Context, _ *progress.Task, client *kube.Client) error {
		// Only now are the IDs of new images known.
		desired, err := current()
		if err != nil {
			return err
		}
		if err := p.layout.RecordTemplateImages(ctx, pick.Distinct(append(p.templateImages(), p.Observed.TemplateImages()...))); err != nil {
			return err
		}
		return controller.WriteTemplates(ctx, client, desired.Templates)
	})
	p.graph.Add(step)
	return nil
}
