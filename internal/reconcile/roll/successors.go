package roll

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// driverTime is how long the CSI drivers of others get to register. They may be meant for some nodes only.
const driverTime = 2 * time.Minute

// awaitSuccessors is the gate of a drain: the nodes that stay must have what the pods of the leaving
// one select and mount with. It also covers a node that an interrupted run built. Taints need
// no wait, as a worker registers with them, and Talos gives a control plane its own with its labels.
func (j job) awaitSuccessors(ctx context.Context, old *node) error {
	start := time.Now()
	return j.await(ctx, "the other nodes to be complete", gateTimeout, func(ctx context.Context, p poll) (string, error) {
		nodes, err := cluster.ListNodes(ctx, p.kubernetes)
		if err != nil {
			return pendingOr(err)
		}
		drivers, err := p.drivers(ctx)
		if err != nil {
			return pendingOr(err)
		}
		alive := kube.NodeReady(nodes[old.Name])
		for _, n := range j.pick(func(n *node) bool { return n.stays() && kube.NodeReady(nodes[n.Name]) && !j.Waits(n.Name) }) {
			if err := j.Label(ctx, p.kubernetes, n.Node, nodes[n.Name]); err != nil {
				return pendingOr(err)
			}
			// A dead node serves nothing, so nothing is gained by keeping it.
			if !alive || !succeeds(n, old) {
				continue
			}
			if pending := p.lackingLabel(ctx, n, nodes[n.Name]); pending != "" {
				return pending, nil
			}
		}
		if !alive {
			return "", nil
		}
		volumes, err := p.kubernetes.Volumes(ctx)
		if err != nil {
			return pendingOr(err)
		}
		return j.lackingDriver(old, nodes, volumes, drivers, time.Since(start))
	})
}

// lackingDriver names a CSI driver of an old node that is still waited for, or returns "". Cinder's is expected
// on every successor. Any other is given up after driverTime, which is an error if that strands a volume.
func (r *roll) lackingDriver(
	old *node, objects map[string]corev1.Node, all []corev1.PersistentVolume, drivers map[string][]string, waited time.Duration,
) (string, error) {
	for _, driver := range drivers[old.Name] {
		for _, n := range r.pick(func(n *node) bool { return n.stays() && succeeds(n, old) && kube.NodeReady(objects[n.Name]) }) {
			expected := driver == csi.Driver || n.was == nil && n.Pool.Name == old.Pool.Name && waited < driverTime
			if expected && !slices.Contains(drivers[n.Name], driver) {
				return n.Name + " has not registered the CSI driver " + driver, nil
			}
		}
		if driver == csi.Driver {
			continue
		}
		// The local ones are lost whatever the other nodes have, which the plan has said.
		volumes := slices.DeleteFunc(slices.Clone(all), func(volume corev1.PersistentVolume) bool {
			return volume.Spec.CSI == nil || volume.Spec.CSI.Driver != driver || slices.Contains(old.was.LocalVolumes, kube.VolumeName(volume))
		})
		hosts := slices.DeleteFunc(r.hostsToBe(objects), func(h host) bool { return !slices.Contains(drivers[h.name], driver) })
		losses := loss.Of("removing "+old.Name, api.Strands, "PersistentVolume", stranded(volumes, hostNow(objects[old.Name]), hosts))
		switch {
		case len(losses) == 0:
		case waited < driverTime:
			return "no node that could take its volumes has registered the CSI driver " + driver, nil
		case !r.DeleteLocalData:
			losses[0].Next = "Have the CSI driver " + driver + " run on a node that stays, or accept that with --delete-local-data, which leaves the volume as it is."
			return "", loss.Refuse(losses)
		}
	}
	return "", nil
}

func (n *node) stays() bool { return n.was == nil || !n.was.leaving() }

// succeeds reports whether a node is there for the pods of an old one: it is of the same pool, or that pool is gone.
func succeeds(n, old *node) bool {
	if old.was.pool.Name == "" {
		return !n.Pool.ControlPlane
	}
	return n.Pool.Name == old.Pool.Name
}

// drivers lists the CSI drivers that each node's kubelet knows.
func (p poll) drivers(ctx context.Context) (map[string][]string, error) {
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	list, err := p.kubernetes.StorageV1().CSINodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	drivers := map[string][]string{}
	for _, found := range list.Items {
		for _, driver := range found.Spec.Drivers {
			drivers[found.Name] = append(drivers[found.Name], driver.Name)
		}
	}
	return drivers, nil
}

// lackingLabel names a label of a node's config that Talos has not put on its Node yet, or returns "".
func (p poll) lackingLabel(ctx context.Context, n *node, object corev1.Node) string {
	if n.was != nil && n.was.Talos.Err != nil {
		return ""
	}
	running, err := p.machine(n).Config(ctx)
	if err != nil {
		return n.Name + ": " + talos.Reason(err)
	}
	for _, key := range slices.Sorted(maps.Keys(running.Machine().NodeLabels())) {
		if _, found := object.Labels[key]; !found {
			return n.Name + " lacks the label " + key
		}
	}
	return ""
}
