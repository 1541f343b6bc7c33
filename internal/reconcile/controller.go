package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/archive"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/controller"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/releases"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// inClusterController installs, updates and removes openstack-talos-controller. Package controller does the work.
// This file finds out what is to do, and controller_steps.go orders it.
type inClusterController struct {
	releases *releases.Set

	// desired lacks what follows from the cluster's identity, and the templates.
	desired controller.Desired
	// unfit says that Check has found too much wrong to plan with.
	unfit bool
	// installed is nil unless a running cluster has answered, and postponed says that it has not.
	installed  controller.Installed
	postponed  bool
	departures []controller.Departure
	// plan leads to the settings of desiredFor, and leaves out the templates.
	plan addons.Plan
}

// Check renders the chart, and finds out whether a new cluster can have the credential.
func (c *inClusterController) Check(ctx context.Context, b *basis, warn warn) error {
	c.desired = controller.Desired{File: b.file, Session: b.Observed.Session, NewCredential: b.restore != nil && b.restore.NewCredential}
	if !b.file.NeedsController() {
		return nil
	}
	manager, err := c.releases.CCMOptions()
	if err == nil {
		_, err = manager.Reach()
	}
	if err != nil {
		c.unfit = true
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

// finalFor returns the controller as the file has it.
func (c *inClusterController) finalFor(b *basis) (desired controller.Desired, err error) {
	desired = c.desired
	desired.CCM.ClusterName = b.Observed.Owner.CloudName()
	desired.Settings, err = controller.Settings(b.file, b.Observed.Project, b.Secrets)
	return desired, err
}

// desiredFor is finalFor, but with what the controller needs for as long as there are scaled nodes to remove.
func (c *inClusterController) desiredFor(b *basis) (controller.Desired, error) {
	desired, err := c.finalFor(b)
	if len(c.departures) > 0 || b.restore != nil && len(b.Observed.Scaled) > 0 {
		desired.Settings.Karpenter, desired.KeepTemplates = true, true
	}
	return desired, err
}

// Diff costs a cluster that has never had the controller one call.
func (c *inClusterController) Diff(ctx context.Context, b *basis, warn warn) error {
	switch {
	case b.restore != nil:
		return c.checkScaledCanGo(b)
	case !b.running():
		return c.checkBackups(ctx, b, warn)
	case !b.kubernetesAnswered():
		c.postponed = b.file.NeedsController() || len(b.Observed.Scaled) > 0
		return nil
	}
	client, err := c.releases.Target.Kube(ctx)
	if err != nil {
		return err
	}
	c.installed, err = controller.Read(ctx, client)
	if err != nil {
		return err
	}
	if err := c.findDepartures(ctx, b, client); err != nil || !b.file.NeedsController() {
		return cmp.Or(err, c.checkScaledCanGo(b))
	}
	if err := c.checkBackups(ctx, b, warn); err != nil {
		return err
	}
	desired, err := c.desiredFor(b)
	if err != nil {
		return err
	}
	c.plan, err = desired.Plan(ctx, client, c.installed)
	return err
}

// former returns the settings that the run starts from, which are empty if there are none.
func (c *inClusterController) former() *controllerconfig.Settings {
	return cmp.Or(c.installed.Settings(), &controllerconfig.Settings{})
}

func (c *inClusterController) findDepartures(ctx context.Context, b *basis, client *kube.Client) (err error) {
	if !c.former().Karpenter && len(b.Observed.Scaled) == 0 {
		return nil
	}
	state := b.live().Controller.Value
	if state == nil {
		state, err = cluster.ReadController(ctx, client)
		if err != nil {
			return err
		}
	}
	c.departures, err = controller.Departures(b.file, state, b.Observed.Scaled)
	return err
}

// checkScaledCanGo refuses to leave scaled servers with nothing to drain and delete them.
func (c *inClusterController) checkScaledCanGo(b *basis) error {
	if len(b.Observed.Scaled) == 0 || b.file.NeedsController() || c.former().Karpenter {
		return nil
	}
	names := xslices.Map(b.Observed.Scaled, func(server infra.Server) string { return server.NodeName() })
	return problem.New("the file asks for no controller, and only that removes the scaled nodes %s", problem.List(names)).
		Next("Set controller.ownNodePools for this run, and take it out for the next `up`. Or delete their servers yourself.")
}

// checkBackups reads a store that is new to the cluster. One that is in use is not asked, so that its outage holds up no run.
func (c *inClusterController) checkBackups(ctx context.Context, b *basis, warn warn) error {
	wanted, was := b.file.Backup, c.former().Backup
	if wanted == nil || was != nil && was.To == wanted.To && reflect.DeepEqual(was.S3, wanted.S3) {
		return nil
	}
	if wanted.S3 == nil && c.desired.Credential != nil {
		return nil // That credential has been tried on Swift, which may not admit the user's.
	}
	limited, cancel := context.WithTimeout(ctx, 2*wait.CallTimeout)
	defer cancel()
	store, err := b.Target.Bucket(limited, wanted.To)
	var last *archive.Backup
	if err == nil {
		cloud := b.Observed
		last, err = archive.Archive{Store: store, Owner: cloud.Owner, Site: archive.SiteOf(cloud.ProjectID, cloud.Region)}.LastScheduled(limited)
	}
	switch {
	case last != nil && !b.Observed.Bootstrap().Begun():
		// The backups of an empty cluster would become the latest, and in time thin these away.
		return problem.New("%s: a cluster with this name and these secrets has left backups there, such as %s", b.file.Locate("backup.to"), store.URL(last.Name)).
			Next("Bring it back with `talosctl openstack etcd restore latest`. To start an empty one, name another prefix, or delete those backups.")
	case err == nil || ctx.Err() != nil:
		return ctx.Err()
	case limited.Err() != nil || errors.As(err, new(net.Error)):
		// The store may be on a network that only the nodes reach.
		warn("unchecked: " + wanted.To + ", which this machine does not reach: " + problem.Cause(err))
		return nil
	}
	return fmt.Errorf("%s: %w", b.file.Locate("backup.to"), err)
}

// changes says what happens to the objects of a controller that runs.
func (c *inClusterController) changes() []api.ReleaseChange {
	if len(c.plan.Diff) == 0 {
		return nil
	}
	return []api.ReleaseChange{c.plan.ReleaseChange}
}
