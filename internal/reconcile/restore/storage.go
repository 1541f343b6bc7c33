package restore

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
)

const (
	// originalPrefix makes a volume's ID one that Cinder does not know, and leaves it readable.
	originalPrefix = "original-"
	// noDriver names a CSI driver that does not exist. Another handle would not do: many drivers mount by a volume's attributes.
	noDriver = "cut-off.openstack-talos"
	// sourceAttribute holds what such a volume was in the original, in JSON.
	sourceAttribute = "original"
)

// separateVolumes keeps the PersistentVolumes, so that no pod starts on an empty one, and leads them nowhere.
func separateVolumes(objects *backup.Objects) {
	for _, prefix := range []string{
		"volumeattachments/", "snapshot.storage.k8s.io/volumesnapshotcontents/", "groupsnapshot.storage.k8s.io/volumegroupsnapshotcontents/",
	} {
		objects.Delete(objects.Keys(prefix)...)
	}
	for key, volume := range backup.List[corev1.PersistentVolume](objects, "persistentvolumes/") {
		if id := cinderID(volume); id != nil {
			*id = originalPrefix + *id
		} else if onNetwork(volume) {
			cutOff(volume)
		} else {
			continue
		}
		objects.Replace(key, volume)
	}
	for key, claim := range backup.List[corev1.PersistentVolumeClaim](objects, "persistentvolumeclaims/") {
		// A driver names a volume after its claim's UID, and adopts one that the original has made since.
		if claim.Spec.VolumeName == "" {
			claim.UID = uuid.NewUUID()
			objects.Replace(key, claim)
		}
	}
}

// cinderID is nil for a volume that is not Cinder's.
func cinderID(volume *corev1.PersistentVolume) *string {
	switch source := volume.Spec; {
	case source.CSI != nil && source.CSI.Driver == csi.Driver:
		return &source.CSI.VolumeHandle
	case source.Cinder != nil:
		return &source.Cinder.VolumeID
	}
	return nil
}

func onNetwork(volume *corev1.PersistentVolume) bool {
	return volume.Spec.Local == nil && volume.Spec.HostPath == nil
}

// cutOff also takes the volume from its provisioner, which would delete the data with the claim.
func cutOff(volume *corev1.PersistentVolume) {
	volume.Spec.PersistentVolumeSource = corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
		Driver: noDriver, VolumeHandle: originalPrefix + volume.Name, VolumeAttributes: asAttributes(volume.Spec.PersistentVolumeSource),
	}}
	volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	delete(volume.Annotations, "pv.kubernetes.io/provisioned-by")
	delete(volume.Annotations, "pv.kubernetes.io/migrated-to")
	// Nothing would lift those of its former driver.
	volume.Finalizers = slices.DeleteFunc(volume.Finalizers, func(name string) bool { return name != "kubernetes.io/pv-protection" })
}

func asAttributes(source any) map[string]string {
	text, _ := json.Marshal(source) // Kubernetes' types always encode.
	return map[string]string{sourceAttribute: string(text)}
}

// sharedVolumes names the PersistentVolumes that a login to another project does not keep a cluster from.
func sharedVolumes(objects *backup.Objects) (names []string) {
	for key, volume := range backup.List[corev1.PersistentVolume](objects, "persistentvolumes/") {
		if cinderID(volume) == nil && onNetwork(volume) && (volume.Spec.CSI == nil || volume.Spec.CSI.Driver != noDriver) {
			names = append(names, strings.TrimPrefix(key, "persistentvolumes/"))
		}
	}
	slices.Sort(names)
	return names
}

// separatePods cuts off the storage that pods name without a claim, also in the templates of Kubernetes' own workloads.
func separatePods(objects *backup.Objects) {
	separateIn(objects, "pods/", func(o *corev1.Pod) *corev1.PodSpec { return &o.Spec })
	separateIn(objects, "controllers/", func(o *corev1.ReplicationController) *corev1.PodSpec {
		return &cmp.Or(o.Spec.Template, &corev1.PodTemplateSpec{}).Spec
	})
	separateIn(objects, "deployments/", func(o *appsv1.Deployment) *corev1.PodSpec { return &o.Spec.Template.Spec })
	separateIn(objects, "replicasets/", func(o *appsv1.ReplicaSet) *corev1.PodSpec { return &o.Spec.Template.Spec })
	separateIn(objects, "daemonsets/", func(o *appsv1.DaemonSet) *corev1.PodSpec { return &o.Spec.Template.Spec })
	separateIn(objects, "jobs/", func(o *batchv1.Job) *corev1.PodSpec { return &o.Spec.Template.Spec })
	separateIn(objects, "cronjobs/", func(o *batchv1.CronJob) *corev1.PodSpec { return &o.Spec.JobTemplate.Spec.Template.Spec })
	sets := separateIn(objects, "statefulsets/", func(o *appsv1.StatefulSet) *corev1.PodSpec { return &o.Spec.Template.Spec })
	// A StatefulSet with a partition makes some of its pods from an earlier revision.
	for key, revision := range backup.List[appsv1.ControllerRevision](objects, "controllerrevisions/") {
		if owner := metav1.GetControllerOf(revision); owner != nil && sets[owner.UID] {
			objects.Delete(key)
		}
	}
}

// separateIn returns the objects that it has changed.
func separateIn[T any, P interface {
	*T
	runtime.Object
	GetUID() types.UID
}](objects *backup.Objects, prefix string, podOf func(P) *corev1.PodSpec) map[types.UID]bool {
	changed := map[types.UID]bool{}
	for key, object := range backup.List[T, P](objects, prefix) {
		volumes := podOf(object).Volumes
		for i, volume := range volumes {
			if leavesCluster(volume.VolumeSource) {
				volumes[i].VolumeSource = corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: noDriver, VolumeAttributes: asAttributes(volume.VolumeSource)}}
				changed[object.GetUID()] = true
				objects.Replace(key, object)
			}
		}
	}
	return changed
}

// leavesCluster is true of every source that is not known to lie on the node or in the cluster, or to be only read.
func leavesCluster(source corev1.VolumeSource) bool {
	source.HostPath, source.EmptyDir, source.Image = nil, nil, nil
	source.Secret, source.ConfigMap, source.DownwardAPI, source.Projected = nil, nil, nil, nil
	source.PersistentVolumeClaim, source.Ephemeral = nil, nil
	return source != corev1.VolumeSource{}
}
