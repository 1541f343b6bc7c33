package heal

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/controller/managed"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// repair takes one step for a node. What a step leaves, also one that is cut short, is the symptom for the next.
func (h *healer) repair(ctx context.Context, fleet *infra.Fleet, l look, n sickNode) error {
	switch n.symptom {
	case serverGone:
		h.announce(n, "Releasing", "its pods and volumes are released")
		return h.release(ctx, n.name)
	case vacant:
		return h.launch(ctx, fleet, l, n)
	}
	h.announce(n, "Replacing", "it is being replaced")
	return h.remove(ctx, fleet, n)
}

// remove deletes a node's server, and releases the node in the instant that Nova no longer has it.
// The CCM deletes the Node a few seconds later, and its volumes would then take up to a minute more to move.
func (h *healer) remove(ctx context.Context, fleet *infra.Fleet, n sickNode) error {
	deleteServer := fleet.Vacate
	if n.scaled() {
		deleteServer = fleet.Remove
	}
	watching, stop := context.WithCancel(ctx)
	defer stop()
	var deleting sync.WaitGroup
	var deleteErr error
	deleting.Go(func() {
		if deleteErr = deleteServer(ctx, *n.server); deleteErr != nil {
			stop()
		}
	})
	err := wait.For(watching, "the server to be gone", repairTimeout, func(ctx context.Context) (string, error) {
		if server, err := fleet.Server(ctx, n.server.ID); server != nil || err != nil {
			return "Nova has not confirmed it", nil
		}
		return "", nil
	})
	if err == nil && n.object != nil {
		err = h.release(ctx, n.name)
	}
	deleting.Wait()
	if deleteErr != nil || err != nil || !n.scaled() {
		return cmp.Or(deleteErr, err)
	}
	return h.deleteClaim(ctx, n.server.Claim())
}

// release lets the pods and volumes of a node whose server is gone start elsewhere.
// The attachments go last, as Kubernetes would make them again for the pods.
func (h *healer) release(ctx context.Context, node string) error {
	if err := h.kube.DeleteNode(ctx, node); err != nil {
		return fmt.Errorf("deleting the Node: %w", err)
	}
	if err := h.kube.DeletePodsOn(ctx, node); err != nil {
		return fmt.Errorf("deleting its pods: %w", err)
	}
	_, err := h.kube.DeleteAttachments(ctx, func(name string) bool { return name == node })
	return err
}

// deleteClaim is for a Node that lacked Karpenter's finalizer, which otherwise does the same.
func (h *healer) deleteClaim(ctx context.Context, name string) error {
	claim := &unstructured.Unstructured{}
	claim.SetAPIVersion("karpenter.sh/v1")
	claim.SetKind("NodeClaim")
	claim.SetName(name)
	return client.IgnoreNotFound(h.cluster.Cache.Delete(ctx, claim))
}

// launch builds a fixed worker on a vacant port. Its name is new, as the CCM and Kubernetes may still know the old one.
func (h *healer) launch(ctx context.Context, fleet *infra.Fleet, l look, n sickNode) error {
	zones, err := fleet.Zones(ctx)
	if err != nil {
		return err
	}
	// Its own zone counts also while that is down, or its volumes would have no node when it is back.
	next, last := l.successors[n.pool], cmp.Or(h.zones[n.name], n.vacancy.Zone)
	zone := chooseZone(n.pool, last, next.template.Zones, tiedZones(l.volumes.All, append(zones, last)), l.servers)
	// An attempt that was cut short has made a token either for the port's name, or for this one.
	name := managed.NodeName(l.settings.Owner.Name, n.pool, n.id+n.name)
	if err := h.cluster.RevokeToken(ctx, n.name); err != nil {
		return err
	}
	h.announce(n, "Launching", name+" takes its place")
	_, err = h.cluster.Launch(ctx, managed.Worker{Template: next.template, Flavor: next.flavor, Name: name, Zone: zone, Vacancy: n.vacancy})
	return err
}

// finishJoins does for the fixed workers that the controller has built what `up` does for its own.
func (h *healer) finishJoins(ctx context.Context, o *observed) (errs error) {
	finished := map[string]bool{}
	for _, server := range o.servers {
		object := o.nodes[server.NodeName()]
		if object == nil || server.TemplateHash() == "" || server.Claim() != "" {
			continue
		}
		var err error
		if !h.finished[server.ID] {
			err = errors.Join(h.cluster.RevokeToken(ctx, object.Name), h.label(ctx, object, server.Pool()))
		}
		finished[server.ID], errs = err == nil, errors.Join(errs, err)
	}
	h.finished = finished
	return errs
}

// label gives a Node the labels that its kubelet may not set. Once they are on record, they are for `up` to change.
func (h *healer) label(ctx context.Context, object *corev1.Node, pool string) error {
	if _, recorded := object.Annotations[keys.Labels]; recorded {
		return nil
	}
	template, err := h.cluster.Template(ctx, pool)
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	changes := kube.LabelPatch(*object, machineconfig.RestrictedLabels(spec.NodePool{Machine: spec.Machine{Labels: template.Labels}}))
	if changes == nil {
		return nil
	}
	patch, err := json.Marshal(changes)
	if err == nil {
		_, err = h.kube.CoreV1().Nodes().Patch(ctx, object.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}
