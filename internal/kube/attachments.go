package kube

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DeleteAttachments deletes the VolumeAttachments of the nodes whose server is gone, and counts them.
// Kubernetes would wait six minutes for their kubelets, and so would each pod that needs such a volume.
// The finalizers stay: the driver lifts them once it has seen the volume detached.
func (c *Client) DeleteAttachments(ctx context.Context, gone func(node string) bool) (deleted int, err error) {
	attachments := c.Clientset.StorageV1().VolumeAttachments()
	list, err := attachments.List(ctx, metav1.ListOptions{})
	if err != nil {
		return 0, fmt.Errorf("listing VolumeAttachments: %w", err)
	}
	for _, attachment := range list.Items {
		if !gone(attachment.Spec.NodeName) {
			continue
		}
		err := attachments.Delete(ctx, attachment.Name, metav1.DeleteOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return deleted, fmt.Errorf("deleting VolumeAttachment %s: %w", attachment.Name, err)
		}
		deleted++
	}
	return deleted, nil
}
