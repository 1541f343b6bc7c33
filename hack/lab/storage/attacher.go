package storage

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

type object = map[string]any

// nodeIDKey keeps the server's ID on an attachment, for a detach after the Node is gone.
const nodeIDKey = "csi.alpha.kubernetes.io/node-id"

func (s *Sidecar) attach(ctx context.Context, attachment *storagev1.VolumeAttachment) error {
	leaving := attachment.DeletionTimestamp != nil
	if attachment.Spec.Attacher != s.name || attachment.Status.Attached && !leaving || leaving && len(attachment.Finalizers) == 0 {
		return nil
	}
	patch := func(changes object, subresources ...string) error {
		text, err := json.Marshal(changes)
		if err == nil {
			_, err = s.Client.StorageV1().VolumeAttachments().Patch(ctx, attachment.Name, types.MergePatchType, text, metav1.PatchOptions{}, subresources...)
		}
		return err
	}
	failed := func(field string, err error) error {
		return errors.Join(err, patch(object{"status": object{field: object{"message": err.Error()}}}, "status"))
	}
	volume, err := s.Client.CoreV1().PersistentVolumes().Get(ctx, *attachment.Spec.Source.PersistentVolumeName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	source := volume.Spec.CSI
	if leaving {
		if _, err := s.controller.ControllerUnpublishVolume(ctx, &csi.ControllerUnpublishVolumeRequest{
			VolumeId: source.VolumeHandle, NodeId: attachment.Annotations[nodeIDKey],
		}); err != nil {
			return failed("detachError", err)
		}
		return unlessGone(patch(object{"metadata": object{"finalizers": nil}}))
	}
	node, err := s.onNode(ctx, attachment.Spec.NodeName)
	if err != nil {
		return failed("attachError", err)
	}
	if err := patch(object{"metadata": object{"finalizers": []string{"external-attacher/lab"}, "annotations": object{nodeIDKey: node.NodeID}}}); err != nil {
		return err
	}
	reply, err := s.controller.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{
		VolumeId: source.VolumeHandle, NodeId: node.NodeID, VolumeCapability: mountedAs(source.FSType),
	})
	if err != nil {
		return failed("attachError", err)
	}
	return patch(object{"status": object{"attached": true, "attachmentMetadata": reply.PublishContext, "attachError": nil}}, "status")
}
