package restore

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
)

// unmountTimeout allows for a kubelet to end the pods that the snapshot does not hold.
const unmountTimeout = 3 * time.Minute

// forgetBalancers has the CCM build a new load balancer for each Service whose own is gone. It would look for that one for ever.
func (r *runner) forgetBalancers(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
	services, err := kubeClient.Services(ctx)
	if err != nil {
		return err
	}
	patch, count := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}}}`, ccm.BalancerAnnotation), 0
	for _, service := range services {
		if gone, err := r.observed.BalancerGone(ctx, service.Annotations[ccm.BalancerAnnotation]); err != nil {
			return err
		} else if !gone {
			continue
		}
		_, err := kubeClient.CoreV1().Services(service.Namespace).Patch(ctx, service.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		count++
	}
	task.Result("%d get a new one", count)
	return nil
}

// fixAttachments deals with the volumes that have moved between workers since the snapshot.
func (r *runner) fixAttachments(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
	volumes, err := kubeClient.Volumes(ctx)
	if err != nil {
		return err
	}
	ids := map[string]string{}
	for _, volume := range volumes {
		if source := volume.Spec.CSI; source != nil && source.Driver == csi.Driver {
			ids[volume.Name] = source.VolumeHandle
		}
	}
	if len(ids) == 0 {
		return nil
	}
	// Nova is read first, so that whatever it has attached for this etcd is in the list too.
	now, err := infra.Observe(ctx, r.observed.Project)
	if err != nil {
		return err
	}
	// A scaled server that the snapshot does not know gives up its volumes when the controller deletes it.
	for _, server := range append(now.Launched(), slices.DeleteFunc(now.Scaled, r.Unclaimed)...) {
		attachments, err := attachmentsOn(ctx, kubeClient, server, ids)
		if err != nil {
			return err
		}
		for _, id := range ids {
			attachment, held := attachments[id], server.Holds(id)
			switch {
			case attachment == nil && held:
				err = r.detachStray(ctx, task, kubeClient, server, id, ids)
			case attachment != nil && !held && r.staleAttachment(attachment):
				// Kubernetes makes it anew if a pod there needs the volume.
				same := metav1.Preconditions{ResourceVersion: &attachment.ResourceVersion}
				err = kubeClient.StorageV1().VolumeAttachments().Delete(ctx, attachment.Name, metav1.DeleteOptions{Preconditions: &same})
			}
			if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
				return err
			}
		}
	}
	return nil
}

// staleAttachment reports whether only the snapshot says that it is attached.
func (r *runner) staleAttachment(attachment *storagev1.VolumeAttachment) bool {
	revision, _ := strconv.ParseInt(attachment.ResourceVersion, 10, 64)
	return attachment.Status.Attached && revision <= r.database.Revision
}

// attachmentsOn returns a node's VolumeAttachments by the ID of their volume. ids holds those by PersistentVolume.
func attachmentsOn(ctx context.Context, kubeClient *kube.Client, server infra.Server, ids map[string]string) (map[string]*storagev1.VolumeAttachment, error) {
	list, err := kubeClient.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	found := map[string]*storagev1.VolumeAttachment{}
	for _, attachment := range list.Items {
		if name := attachment.Spec.Source.PersistentVolumeName; name != nil && attachment.Spec.NodeName == server.NodeName() {
			found[ids[*name]] = &attachment
		}
	}
	return found, nil
}

// detachStray detaches a volume of which the snapshot does not know that it is on this server, so that nothing else would.
// The Node's list of volumes in use is the snapshot's too. So the volume is put on it, and only the kubelet takes it off.
func (r *runner) detachStray(ctx context.Context, task *progress.Task, kubeClient *kube.Client, server infra.Server, id string, ids map[string]string) error {
	nodes, name := kubeClient.CoreV1().Nodes(), corev1.UniqueVolumeName("kubernetes.io/csi/"+csi.Driver+"^"+id)
	leave := func(reason string) error {
		task.Warn("the volume %s stays attached to %s, as %s. No other node can use it before `openstack server remove volume %s %s`",
			id, server.NodeName(), reason, server.ID, id)
		return nil
	}
	if !openstack.ServerRuns(server.Status) {
		return leave("that server is " + server.Status)
	}
	asked, wanted := false, false
	err := wait.For(ctx, "the volume "+id+" to be unmounted", unmountTimeout, func(ctx context.Context) (string, error) {
		node, err := nodes.Get(ctx, server.NodeName(), metav1.GetOptions{})
		if err != nil {
			return err.Error(), nil
		}
		attachments, err := attachmentsOn(ctx, kubeClient, server, ids)
		if err != nil {
			return err.Error(), nil
		}
		inUse := slices.Contains(node.Status.VolumesInUse, name)
		wanted = attachments[id] != nil
		if wanted || asked && !inUse {
			return "", nil
		}
		asked = inUse
		if !asked {
			patch, _ := json.Marshal(map[string]any{ // Strings always encode.
				"metadata": map[string]any{"resourceVersion": node.ResourceVersion},
				"status":   map[string]any{"volumesInUse": append(node.Status.VolumesInUse, name)},
			})
			_, err := nodes.Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
			asked = err == nil
		}
		task.Status("waiting for %s to unmount %s", node.Name, id)
		return "in use", nil
	})
	switch {
	case wait.IsTimeout(err) && ctx.Err() == nil:
		return leave("its kubelet has not reported it unmounted")
	case err != nil || wanted:
		return err
	}
	return r.observed.DetachVolume(ctx, server.ID, id)
}

// findOrphans only lists: a volume that the snapshot does not know holds data all the same.
func (r *runner) findOrphans(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
	services, err := kubeClient.Services(ctx)
	if err != nil {
		return err
	}
	volumes, err := kubeClient.Volumes(ctx)
	if err != nil {
		return err
	}
	balanced, ids := map[string]bool{}, map[string]bool{}
	for _, service := range services {
		if service.Spec.Type == corev1.ServiceTypeLoadBalancer {
			balanced[service.Namespace+"/"+service.Name] = true
			ids[service.Annotations[ccm.BalancerAnnotation]] = true
		}
	}
	for _, volume := range volumes {
		if csi := volume.Spec.CSI; csi != nil {
			ids[csi.VolumeHandle] = true
		}
	}
	r.Result.Orphans, err = r.observed.Orphans(ctx, balanced, ids)
	task.Result("%d found", len(r.Result.Orphans))
	return err
}
