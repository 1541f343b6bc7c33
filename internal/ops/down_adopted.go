package ops

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// planAdoptedCredentials covers those that bear an adopted CCM's cluster name. Another cluster may have
// the same name, unless we made it up, so otherwise only the one that the cluster itself holds is deleted.
func (t *teardown) planAdoptedCredentials(ctx context.Context, steps *graph.Graph, observed *infra.Observed) error {
	name := observed.CCMName()
	if name == observed.Owner.CloudName() {
		return nil
	}
	found, err := cloudconfig.Credentials(ctx, observed.Session, name)
	if openstack.IsForbidden(err) {
		return nil
	}
	for _, credential := range found {
		kept := api.Kept{Kind: "application credential", Name: credential.Name, ID: credential.ID, Reason: "the adopted nodes' CCM uses it"}
		switch ours := ccm.UniqueName(name) || credential.ID == t.installedCredential; {
		case ours && !t.removal.AdoptedNodesStay:
			t.removeCredential(steps, credential)
			// Only the record tells the name.
			t.planned.RemoveRecordAfter(stepRemoveCredentials)
		case ours:
			t.keep(kept)
		case t.installedCredential == "":
			kept.Reason = "it may be that of another cluster whose CCM is named " + name
			t.keep(kept)
		}
	}
	return err
}
