package managed

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
)

// LocalData names, by node, what is stored only on its disk. The Node itself may be gone.
// Nobody reads a plan before the controller deletes a node, so it also looks behind storage that seems to be shared.
func (c *Cluster) LocalData(ctx context.Context) (map[string][]string, error) {
	var volumes corev1.PersistentVolumeList
	if err := c.Cache.List(ctx, &volumes, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	podsIn := func(namespace string) ([]corev1.Pod, error) {
		var pods corev1.PodList
		err := c.Cache.List(ctx, &pods, client.InNamespace(namespace), client.UnsafeDisableDeepCopy)
		return pods.Items, err
	}
	local, err := cluster.LocalAmong(volumes.Items, podsIn)
	if err != nil {
		return nil, err
	}
	pods, err := podsIn(metav1.NamespaceAll)
	if err != nil {
		return nil, err
	}
	for i := range pods {
		// Once evicted from a sick node, such a pod waits for it, and so still tells of the data.
		if node := pods[i].Spec.NodeSelector[corev1.LabelHostname]; node != "" && writesToHost(&pods[i]) {
			local[node] = append(local[node], "the hostPath of pod "+pods[i].Namespace+"/"+pods[i].Name)
		}
	}
	if slices.ContainsFunc(volumes.Items, isLonghorn) {
		err = c.addLonghornReplicas(ctx, local)
	}
	// The cache lists in no fixed order, and a report that changes is written again.
	for _, names := range local {
		slices.Sort(names)
	}
	return local, err
}

// writesToHost reports whether a pod that has not ended may write to its node's disk.
func writesToHost(pod *corev1.Pod) bool {
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return false
	}
	writable := func(mount corev1.VolumeMount) bool {
		return !mount.ReadOnly && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.HostPath != nil })
	}
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return slices.ContainsFunc(c.VolumeMounts, writable) })
}

func isLonghorn(volume corev1.PersistentVolume) bool {
	return volume.Spec.CSI != nil && volume.Spec.CSI.Driver == "driver.longhorn.io"
}

// addLonghornReplicas counts every replica, as the other copies may be on nodes that go at the same time.
func (c *Cluster) addLonghornReplicas(ctx context.Context, local map[string][]string) error {
	// The first list waits for a new watch.
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	replicas := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "longhorn.io/v1beta2", Kind: "ReplicaList"}}
	err := c.Cache.List(ctx, replicas, client.UnsafeDisableDeepCopy)
	if meta.IsNoMatchError(err) {
		return nil
	}
	for _, replica := range replicas.Items {
		if node := replica.Labels["longhornnode"]; node != "" {
			local[node] = append(local[node], "the Longhorn replica "+replica.Name)
		}
	}
	return err
}
