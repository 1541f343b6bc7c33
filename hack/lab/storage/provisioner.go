package storage

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

const (
	provisionedBy = "pv.kubernetes.io/provisioned-by"
	fsTypeKey     = "csi.storage.k8s.io/fstype"
)

func claimReference(claim *corev1.PersistentVolumeClaim) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
}

// provision acts once kube-controller-manager has handed the claim to this driver.
func (s *Sidecar) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	if claim.Spec.VolumeName != "" || claim.DeletionTimestamp != nil || claim.Annotations["volume.kubernetes.io/storage-provisioner"] != s.name {
		return nil
	}
	name := "pvc-" + string(claim.UID)
	if _, err := s.Client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	class, err := s.Client.StorageV1().StorageClasses().Get(ctx, *claim.Spec.StorageClassName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	volume, err := s.createVolume(ctx, name, claim, class)
	if err != nil {
		return s.complain(ctx, claimReference(claim), "ProvisioningFailed", fmt.Errorf("failed to provision volume with StorageClass %q: %w", class.Name, err))
	}
	_, err = s.Client.CoreV1().PersistentVolumes().Create(ctx, volume, metav1.CreateOptions{})
	return err
}

func (s *Sidecar) createVolume(ctx context.Context, name string, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) (*corev1.PersistentVolume, error) {
	fsType, parameters := cmp.Or(class.Parameters[fsTypeKey], s.Flags["default-fstype"]), map[string]string{}
	maps.Copy(parameters, class.Parameters)
	delete(parameters, fsTypeKey)
	if s.Flags["extra-create-metadata"] == "true" {
		maps.Copy(parameters, map[string]string{
			"csi.storage.k8s.io/pvc/name": claim.Name, "csi.storage.k8s.io/pvc/namespace": claim.Namespace, "csi.storage.k8s.io/pv/name": name,
		})
	}
	zones, err := s.zoneOf(ctx, claim.Annotations["volume.kubernetes.io/selected-node"])
	if err != nil {
		return nil, fmt.Errorf("error generating accessibility requirements: %w", err)
	}
	reply, err := s.controller.CreateVolume(ctx, &csi.CreateVolumeRequest{
		Name: name, Parameters: parameters, VolumeCapabilities: []*csi.VolumeCapability{mountedAs(fsType)}, AccessibilityRequirements: zones,
		CapacityRange: &csi.CapacityRange{RequiredBytes: claim.Spec.Resources.Requests.Storage().Value()},
	})
	if err != nil {
		return nil, err
	}
	made := reply.GetVolume()
	volume := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{provisionedBy: s.name}},
		Spec: corev1.PersistentVolumeSpec{
			ClaimRef: new(claimReference(claim)), AccessModes: claim.Spec.AccessModes, VolumeMode: claim.Spec.VolumeMode,
			StorageClassName: class.Name, PersistentVolumeReclaimPolicy: *class.ReclaimPolicy, MountOptions: class.MountOptions,
			Capacity: corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(made.CapacityBytes, resource.BinarySI)},
		},
	}
	volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: s.name, VolumeHandle: made.VolumeId, FSType: fsType, VolumeAttributes: made.VolumeContext}
	var terms []corev1.NodeSelectorTerm
	for _, place := range made.AccessibleTopology {
		var term corev1.NodeSelectorTerm
		for key, value := range place.Segments {
			term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}})
		}
		terms = append(terms, term)
	}
	if s.topology && len(terms) > 0 {
		volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
	}
	return volume, nil
}

// onNode returns what a node's kubelet has registered of a driver.
func (s *Sidecar) onNode(ctx context.Context, name string) (*storagev1.CSINodeDriver, error) {
	node, err := s.Client.StorageV1().CSINodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(node.Spec.Drivers, func(driver storagev1.CSINodeDriver) bool { return driver.Name == s.name })
	if i < 0 {
		return nil, fmt.Errorf("CSINode %s does not contain driver %s", name, s.name)
	}
	return &node.Spec.Drivers[i], nil
}

// zoneOf returns the place of the node that the scheduler chose, if the driver cares.
func (s *Sidecar) zoneOf(ctx context.Context, name string) (*csi.TopologyRequirement, error) {
	if !s.topology || name == "" {
		return nil, nil
	}
	driver, err := s.onNode(ctx, name)
	if err != nil || len(driver.TopologyKeys) == 0 {
		return nil, cmp.Or(err, fmt.Errorf("no topology key found on CSINode %s", name))
	}
	node, err := s.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	place := []*csi.Topology{{Segments: map[string]string{}}}
	for _, key := range driver.TopologyKeys {
		place[0].Segments[key] = node.Labels[key]
	}
	return &csi.TopologyRequirement{Requisite: place, Preferred: place}, nil
}

// reclaim deletes a released volume whose policy says so, once it is detached.
func (s *Sidecar) reclaim(ctx context.Context, volume *corev1.PersistentVolume, attachments cache.Store) error {
	if volume.Annotations[provisionedBy] != s.name || volume.Status.Phase != corev1.VolumeReleased || volume.DeletionTimestamp != nil ||
		volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return nil
	}
	for _, object := range attachments.List() {
		if name := object.(*storagev1.VolumeAttachment).Spec.Source.PersistentVolumeName; name != nil && *name == volume.Name {
			return nil
		}
	}
	if _, err := s.controller.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: volume.Spec.CSI.VolumeHandle}); err != nil {
		return s.complain(ctx, corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolume", Name: volume.Name, UID: volume.UID}, "VolumeFailedDelete", err)
	}
	return unlessGone(s.Client.CoreV1().PersistentVolumes().Delete(ctx, volume.Name, metav1.DeleteOptions{}))
}

// resize grows the volume of a claim that asks for more. A directory has no file system to grow after it.
func (s *Sidecar) resize(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	wanted := claim.Spec.Resources.Requests.Storage()
	if claim.Status.Phase != corev1.ClaimBound || wanted.Cmp(*claim.Status.Capacity.Storage()) <= 0 {
		return nil
	}
	volume, err := s.Client.CoreV1().PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err != nil || volume.Spec.CSI == nil || volume.Spec.CSI.Driver != s.name {
		return err
	}
	reply, err := s.controller.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{
		VolumeId: volume.Spec.CSI.VolumeHandle, CapacityRange: &csi.CapacityRange{RequiredBytes: wanted.Value()},
	})
	if err != nil {
		return s.complain(ctx, claimReference(claim), "VolumeResizeFailed", err)
	}
	capacity := func(part string) []byte {
		return fmt.Appendf(nil, `{%q:{"capacity":{"storage":%q}}}`, part, resource.NewQuantity(reply.CapacityBytes, resource.BinarySI))
	}
	_, err = s.Client.CoreV1().PersistentVolumes().Patch(ctx, volume.Name, types.MergePatchType, capacity("spec"), metav1.PatchOptions{})
	if err == nil {
		_, err = s.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch(ctx,
			claim.Name, types.MergePatchType, capacity("status"), metav1.PatchOptions{}, "status")
	}
	return err
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
