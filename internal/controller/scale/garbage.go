package scale

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	karpenter "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/controller/managed"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

// The fleet is tidied every tidyInterval, and after a claim has gone, but then not more often than every tidyPause.
const (
	tidyInterval = 5 * time.Minute
	tidyPause    = 10 * time.Second
)

// orphans returns the scaled servers whose claim is gone. A new claim of the same name has another UID, and so another server.
func orphans(cluster string, v *view) (found []*infra.Server) {
	claims := xslices.ToMap(v.claims, func(claim *karpenter.NodeClaim) (string, *karpenter.NodeClaim) { return claim.Name, claim })
	for _, server := range v.servers {
		claim := claims[server.Claim()]
		if claim == nil {
			found = append(found, server)
			continue
		}
		// A restore by another tool keeps a claim's status, but not its UID.
		id, _ := kube.ParseProviderID(claim.Status.ProviderID)
		if id.ServerID != server.ID && managed.NodeName(cluster, server.Pool(), string(claim.UID)) != server.NodeName() {
			found = append(found, server)
		}
	}
	return found
}

// collectGarbage removes the servers that a stopped launch or a restore has left without a claim.
// It takes two passes for one with a Node: the first drains that, and the second deletes the server.
func (u *upkeep) collectGarbage(ctx context.Context, v *view) error {
	settings, err := u.Settings(ctx)
	if err != nil {
		return err
	}
	var failures []error
	for _, server := range orphans(settings.Owner.Name, v) {
		node := v.nodes[server.NodeName()]
		volumes := dataOn(v.local, server.NodeName(), server)
		switch {
		case len(volumes) > 0 && node != nil:
			u.warn(node, reasonLocalData, "The node has lost its NodeClaim, and stays as it holds the only copy of "+problem.List(volumes))
		case len(volumes) > 0:
			u.Log.Debug("keeping a server without a claim for its local data", "server", server.Name)
		case node == nil:
			u.collect(ctx, server)
		case node.Annotations[keys.LocalData] != "":
			failures = append(failures, u.protect(ctx, node, false))
		case node.Annotations[karpenter.DoNotDisruptAnnotationKey] != "true":
			failures = append(failures, u.drain(ctx, node))
		}
	}
	return errors.Join(failures...)
}

// drain deletes a Node. For the sake of its finalizer, Karpenter first evicts the pods within their budgets.
// A Node that Karpenter has not labelled yet has none, as it still has the taint that it registered with.
func (u *upkeep) drain(ctx context.Context, node *corev1.Node) error {
	if !node.DeletionTimestamp.IsZero() {
		return nil
	}
	held := node.DeepCopy()
	if nodeutils.IsManaged(node, u) && controllerutil.AddFinalizer(held, karpenter.TerminationFinalizer) {
		if err := u.Cache.Patch(ctx, held, client.StrategicMergeFrom(node)); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	u.Log.Info("draining a node without a claim", "node", node.Name)
	return client.IgnoreNotFound(u.Cache.Delete(ctx, held))
}

// collect removes a server in the background, as that can take minutes.
func (u *upkeep) collect(ctx context.Context, listed *infra.Server) {
	if _, busy := u.removing.LoadOrStore(listed.ID, true); busy {
		return
	}
	go func() {
		defer u.removing.Delete(listed.ID)
		// The list may be a minute old, and a volume may have been attached since.
		server, err := u.confirm(ctx, nil, kube.ProviderID{ServerID: listed.ID}.String())
		if err == nil && server != nil && len(server.DoomedVolumes()) == 0 {
			u.Log.Info("deleting a server without a claim", "server", server.Name, "claim", server.Claim())
			err = u.remove(ctx, server)
			u.untidy.Store(true)
		}
		if err != nil {
			u.Log.Warn("a server without a claim cannot be deleted", "server", listed.Name, "error", err)
		}
		// Nova is not asked again before the list is new.
		_ = wait.Sleep(ctx, idleAge)
	}()
}

// tidy removes the ports and volumes that belong to no claim and no server.
func (u *upkeep) tidy(ctx context.Context, v *view) error {
	since := time.Since(u.tidied)
	if since < tidyPause || since < tidyInterval && !u.untidy.Load() {
		return nil
	}
	fleet, err := u.Fleet(ctx)
	if err != nil {
		return err
	}
	wanted := map[string]bool{}
	for _, server := range v.servers {
		wanted[server.NodeName()] = true
	}
	for _, claim := range v.claims {
		class := &nodeClass{}
		if err := u.Cache.Get(ctx, client.ObjectKey{Name: claim.Spec.NodeClassRef.Name}, class); client.IgnoreNotFound(err) != nil {
			return err
		}
		wanted[cmp.Or(claim.Annotations[keys.Node], managed.NodeName(fleet.Owner.Name, class.Spec.Pool, string(claim.UID)))] = true
	}
	u.untidy.Store(false)
	u.tidied = time.Now()
	return fleet.Tidy(ctx, func(node string) bool { return wanted[node] })
}
