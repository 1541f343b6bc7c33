package reconcile

import (
	"context"
	"fmt"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/controller"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/releases"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const kindController = "controller"

// inClusterController installs, updates and removes openstack-talos-controller. Package controller does the work.
type inClusterController struct {
	releases *releases.Set

	// desired lacks what a new cluster gets only with its secrets, and the templates.
	desired controller.Desired
	// installed is nil unless a running cluster has answered, and postponed says that it has not.
	installed controller.Installed
	postponed bool
	// plan leaves out the templates.
	plan addons.Plan
}

// Check renders the chart, and finds out whether a new cluster can have the credential.
func (c *inClusterController) Check(ctx context.Context, b *basis, warn warn) error {
	c.desired = controller.Desired{File: b.file, Session: b.Observed.Session}
	if !b.file.NeedsController() {
		return nil
	}
	manager, err := c.releases.CCMOptions()
	if err == nil {
		_, err = manager.Reach()
	}
	if err != nil {
		return nil //nolint:nilerr // It is the CCM's finding too.
	}
	manager.KubernetesVersion = b.finalKubernetes()
	c.desired.CCM = manager
	if err := controller.Check(ctx, b.file, manager); err != nil {
		return err
	}
	if entry := b.file.Controller.CredentialCloud; entry != "" {
		c.desired.Credential, err = b.Target.LoadLogin(entry, b.Observed.Region)
		if err != nil {
			return fmt.Errorf("%s: %w", b.file.Locate("controller.credentialCloud"), err)
		}
	}
	desired, err := c.desiredFor(b)
	if err != nil || b.Observed.Bootstrap().Done {
		return err // A running cluster may hold a credential already, and is asked itself.
	}
	return desired.CheckCredential(ctx, func(event api.Event) { warn(event.Detail) })
}

// desiredFor adds what follows from the cluster's identity.
func (c *inClusterController) desiredFor(b *basis) (desired controller.Desired, err error) {
	desired = c.desired
	desired.CCM.ClusterName = b.Observed.Owner.CloudName()
	desired.Settings, err = controller.Settings(b.file, b.Observed.Project, b.Secrets)
	return desired, err
}

// Diff costs a cluster that has never had the controller one call.
func (c *inClusterController) Diff(ctx context.Context, b *basis, _ warn) error {
	if !b.kubernetesAnswered() {
		c.postponed = b.running() && (b.file.NeedsController() || len(b.Observed.Scaled) > 0)
		return nil
	}
	client, err := c.releases.Target.Kube(ctx)
	if err != nil {
		return err
	}
	c.installed, err = controller.Read(ctx, client)
	if err != nil || !b.file.NeedsController() {
		return err
	}
	desired, err := c.desiredFor(b)
	if err != nil {
		return err
	}
	c.plan, err = desired.Plan(ctx, client, c.installed)
	return err
}

// changes says what happens to the objects of a controller that runs.
func (c *inClusterController) changes() []api.ReleaseChange {
	if len(c.plan.Diff) == 0 {
		return nil
	}
	return []api.ReleaseChange{c.plan.ReleaseChange}
}

func (c *inClusterController) Steps(p *pass) error {
	// Without a name for the CCM, Check has found a fault.
	if c.postponed || !p.file.NeedsController() || c.desired.CCM.ClusterName == "" {
		return nil
	}
	desired, err := c.desiredFor(p.basis)
	if err != nil {
		return err
	}
	return c.addInstall(p, desired)
}

// addInstall follows the roll, as a scaled node must not be newer than the control planes.
func (c *inClusterController) addInstall(p *pass, desired controller.Desired) error {
	plan, err := c.planWithTemplates(p, desired)
	if err != nil {
		return err
	}
	step := plan.Step(steps.Controller, kindController, steps.API, releases.CCMStep, releases.CNIStep, roll.Step)
	for _, pool := range p.templatedPools() {
		step.After = append(step.After, infra.AfterTemplate(pool)...)
	}
	step.Run = p.connect().WithKube(func(ctx context.Context, task *progress.Task, client *kube.Client) (err error) {
		desired.Templates, err = p.templates(c.installed)
		if err != nil {
			return err
		}
		return desired.Install(ctx, task, client)
	})
	p.controllerChanges = plan.Action != ""
	p.graph.Add(step)
	return nil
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
	return desired.PlanTemplates(c.plan, c.installed, p.Observed.Scaled)
}
