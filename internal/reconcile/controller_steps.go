package reconcile

import (
	"cmp"
	"context"
	"slices"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/controller"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/releases"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

var (
	stepControllerFirst = graph.NewKey("controller before the roll")
	stepScaledNodesGone = graph.NewKey("scaled nodes gone")
)

// kubeWork is the work of a step that needs Kubernetes.
type kubeWork = func(context.Context, *progress.Task, *kube.Client) error

// Steps adds, as far as each is needed: what must come before the roll, the controller
// with its new settings, the removal of scaled nodes, and the end of what only they needed.
func (c *inClusterController) Steps(p *pass) error {
	// A running cluster that was not compared has not answered, or its file has other faults.
	if c.unfit || p.running() && c.installed == nil {
		return nil
	}
	desired, err1 := c.desiredFor(p.basis)
	final, err2 := c.finalFor(p.basis)
	if err := cmp.Or(err1, err2); err != nil {
		return err
	}
	before := len(p.graph.Changes())
	c.addFirst(p, desired)
	if p.file.NeedsController() {
		if err := c.addInstall(p, desired); err != nil {
			return err
		}
	}
	c.addDepartures(p)
	c.addLast(p, final)
	p.controllerChanges = len(p.graph.Changes()) > before
	return nil
}

// rollsControlPlanes also holds for an upgrade of Kubernetes, which changes every node.
func (p *pass) rollsControlPlanes() bool {
	return slices.ContainsFunc(slices.Concat(p.layout.ControlPlanes(), p.layout.Leaving), func(node *infra.Node) bool {
		return node.Pool.ControlPlane && slices.ContainsFunc(p.nodeChanges, func(change api.NodeChange) bool {
			return change.Node == node.Name && change.Action != api.NodeNone
		})
	})
}

// addFirst lowers the counts before nodes go, or the healer would rebuild them after an interrupted run. It starts the approver
// before kubelets ask it. It waits for nothing, as the roll may be what lets the controller run.
func (c *inClusterController) addFirst(p *pass, desired controller.Desired) {
	if c.installed == nil {
		return
	}
	lowered := controller.Lowered(c.former(), p.file)
	step := graph.Step{
		ID: stepControllerFirst, Action: graph.Update, Resource: api.ResourceController, Name: "ahead of the nodes", Subject: new(""), After: infra.AfterEndpoint(),
	}
	switch {
	case desired.Settings.KubeletCertificates && !c.former().KubeletCertificates && p.rollsControlPlanes():
		settings := *cmp.Or(lowered, c.former())
		settings.Owner, settings.ProjectID, settings.KubeletCertificates = desired.Settings.Owner, desired.Settings.ProjectID, true
		desired.Settings, desired.KeepTemplates = &settings, true
		step.Detail, step.Run = "approve the kubelets' certificates", p.connect().WithKube(desired.Start)
	case lowered != nil && len(p.layout.Leaving) > 0:
		step.Detail = "lower the counts that it keeps up"
		step.Run = p.connect().WithKube(func(ctx context.Context, _ *progress.Task, client *kube.Client) error {
			return controller.WriteSettings(ctx, client, lowered)
		})
	default:
		return
	}
	p.graph.Add(step)
	p.graph.Delay(roll.Step, stepControllerFirst)
}

// prerequisites names the steps that come before the controller's. A scaled node must not be newer than the control planes,
// which also give the access for backups. A roll of workers alone is not waited for, as its drains may need scaled nodes.
func (c *inClusterController) prerequisites(p *pass) []graph.Key {
	after := []graph.Key{steps.API, stepControllerFirst}
	parts := c.releases.Parts()
	switch {
	case p.restore != nil:
		after = append(after, releases.CCMStep, steps.Nodes)
	case !p.running() || parts[cluster.PartCCM] || parts[cluster.PartCNI]:
		after = append(after, releases.CCMStep, releases.CNIStep)
	}
	if p.rollsControlPlanes() {
		after = append(after, roll.Step)
	}
	for _, pool := range p.templatedPools() {
		after = append(after, infra.AfterTemplate(pool)...)
	}
	return after
}

func (c *inClusterController) addInstall(p *pass, desired controller.Desired) error {
	plan, err := c.planWithTemplates(p, desired)
	if err != nil {
		return err
	}
	step := plan.Step(steps.Controller, api.ResourceController, c.prerequisites(p)...)
	step.Run = p.connect().WithKube(c.install(p, desired))
	if step.Action == graph.Wait {
		// It then only sees the controller at work, and a failure of that must not stop the nodes' changes.
		step.After = append(step.After, roll.Step, steps.Nodes)
		// Nor do add-ons wait for it, as a change to one may be what lets it run again.
		if len(c.departures) == 0 {
			step.ID = graph.Key{}
		}
	}
	if p.restore != nil {
		desired.Restoring = true
		step.Action, step.Detail, step.Run = graph.Update, "with the file's settings", unlessItFails(p.connect().WithKube(c.install(p, desired)))
		if unclaimed := xslices.Filter(p.Observed.Scaled, p.restore.Unclaimed); len(unclaimed) > 0 {
			step.Detail += "; it then deletes " + problem.Count(len(unclaimed), "scaled node") + " that the snapshot does not know"
			step.Disruptive = true
		}
	}
	p.graph.Add(step)
	return nil
}

// unlessItFails is for a step of a restore, which no other command can finish, and which must therefore be able to end.
func unlessItFails(run steps.Run) steps.Run {
	return func(ctx context.Context, task *progress.Task) error {
		if err := run(ctx, task); err != nil && ctx.Err() == nil {
			task.Warn("the controller is not at work, and `up` tries again: %v", err)
			task.Result("left to `up`")
		}
		return ctx.Err()
	}
}

func (c *inClusterController) install(p *pass, desired controller.Desired) kubeWork {
	return func(ctx context.Context, task *progress.Task, client *kube.Client) (err error) {
		desired.Templates, err = p.templates(c.installed)
		if err != nil {
			return err
		}
		if err := p.recordTemplateImages(ctx); err != nil {
			return err
		}
		return desired.Install(ctx, task, client)
	}
}

// planWithTemplates completes the plan, now that the layout says what the templates hold.
func (c *inClusterController) planWithTemplates(p *pass, desired controller.Desired) (plan addons.Plan, err error) {
	if c.installed == nil {
		plan.Action, plan.Detail = graph.Create, controller.Summary(p.file)
		return plan, nil
	}
	desired.Templates, err = p.templates(c.installed)
	if err != nil {
		return plan, err
	}
	plan, err = desired.PlanTemplates(c.plan, c.installed, p.Observed.Scaled)
	if plan.Action == "" && !p.templateImagesRecorded() {
		plan.Action, plan.Detail = graph.Update, "record which images its templates need"
	}
	return plan, err
}

// addDepartures follows the new fixed nodes and the new settings, which make room for the pods.
func (c *inClusterController) addDepartures(p *pass) {
	drain := controller.Drain{
		File: p.file, Project: p.Observed.Project, Timeout: cmp.Or(p.Intent.DrainTimeout, DefaultDrainTimeout), DeleteLocalData: p.Intent.DeleteLocalData,
	}
	for _, departure := range c.departures {
		p.graph.Add(graph.Step{
			ID: stepScaledNodesGone, Action: graph.Delete, Resource: api.ResourceScaling, Lead: "scaling of", Name: departure.Pool,
			Detail: "drain and delete " + problem.Count(len(departure.Nodes), "scaled node"), Disruptive: true, Losses: p.decision.ScaledLosses(departure.Pool),
			After: []graph.Key{steps.Nodes, steps.Controller, stepControllerFirst},
			Run: p.connect().WithKube(func(ctx context.Context, task *progress.Task, client *kube.Client) error {
				// A file that needs no controller may name no image, so the one that runs gets new settings and nothing else.
				if !p.file.NeedsController() {
					if err := controller.WriteSettings(ctx, client, controller.WithoutAutoscale(c.former())); err != nil {
						return err
					}
				}
				return drain.Await(ctx, task, client, departure)
			}),
		})
	}
}

// addLast takes away what the departures needed, or all of a controller that the file does not need.
func (c *inClusterController) addLast(p *pass, final controller.Desired) {
	step := graph.Step{Resource: api.ResourceController, Subject: new(""), After: []graph.Key{steps.API, stepControllerFirst, stepScaledNodesGone}}
	switch needed := p.file.NeedsController(); {
	case needed && len(c.departures) > 0:
		step.Action, step.Name, step.Detail = graph.Update, "after the scaled nodes", "take away what only they needed"
		step.Run = p.connect().WithKube(c.install(p, final))
	case !needed && (len(c.installed) > 0 || p.restore != nil):
		step.Action, step.Detail, step.Disruptive = graph.Delete, "the file asks for nothing that it does; any backups stay", true
		step.Run = p.connect().WithKube(func(ctx context.Context, task *progress.Task, client *kube.Client) error {
			if err := p.recordTemplateImages(ctx); err != nil {
				return err
			}
			return final.Uninstall(ctx, task, client)
		})
	default:
		return
	}
	p.graph.Add(step)
}
