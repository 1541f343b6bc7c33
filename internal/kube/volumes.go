package kube

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// VolumeName names a PersistentVolume for people, who know it by its claim.
func VolumeName(volume corev1.PersistentVolume) string {
	if claim := volume.Spec.ClaimRef; claim != nil {
		return volume.Name + " (" + claim.Namespace + "/" + claim.Name + ")"
	}
	return volume.Name
}

// Released reports whether a volume's claim has been deleted. The volume goes on naming it.
func Released(volume corev1.PersistentVolume) bool {
	return volume.Status.Phase == corev1.VolumeReleased || volume.Status.Phase == corev1.VolumeFailed
}

// VolumeTerms returns the terms of which a node must meet one to mount the volume, or nil if any node can.
func VolumeTerms(volume corev1.PersistentVolume) []corev1.NodeSelectorTerm {
	if volume.Spec.NodeAffinity == nil || volume.Spec.NodeAffinity.Required == nil {
		return nil
	}
	return volume.Spec.NodeAffinity.Required.NodeSelectorTerms
}

// CanMount reports whether the volume's affinity admits a node of that name and those labels.
func CanMount(volume corev1.PersistentVolume, name string, nodeLabels labels.Set) bool {
	terms := VolumeTerms(volume)
	return len(terms) == 0 || slices.ContainsFunc(terms, func(term corev1.NodeSelectorTerm) bool {
		return meets(nodeLabels, term.MatchExpressions) && meets(labels.Set{metav1.ObjectNameField: name}, term.MatchFields)
	})
}

func meets(values labels.Set, rules []corev1.NodeSelectorRequirement) bool {
	return !slices.ContainsFunc(rules, func(rule corev1.NodeSelectorRequirement) bool {
		value, has := values[rule.Key]
		switch rule.Operator {
		case corev1.NodeSelectorOpIn:
			return !has || !slices.Contains(rule.Values, value)
		case corev1.NodeSelectorOpNotIn:
			return has && slices.Contains(rule.Values, value)
		}
		// The library is too slow for the two usual operators, as it validates each time.
		requirement, err := labels.NewRequirement(rule.Key, otherOperators[rule.Operator], rule.Values)
		return err != nil || !requirement.Matches(values)
	})
}

var otherOperators = map[corev1.NodeSelectorOperator]selection.Operator{
	corev1.NodeSelectorOpExists: selection.Exists, corev1.NodeSelectorOpDoesNotExist: selection.DoesNotExist,
	corev1.NodeSelectorOpGt: selection.GreaterThan, corev1.NodeSelectorOpLt: selection.LessThan,
}

// VolumesOf names the PersistentVolumes that only that CSI driver can mount, other than the released ones.
func (c *Client) VolumesOf(ctx context.Context, driver string) (names []string, err error) {
	volumes, err := c.Volumes(ctx)
	for _, volume := range volumes {
		if Released(volume) {
			continue
		}
		// Kubernetes hands the volumes of its former built-in plugin to Cinder's driver.
		if volume.Spec.CSI != nil && volume.Spec.CSI.Driver == driver || volume.Spec.Cinder != nil && driver == "cinder.csi.openstack.org" {
			names = append(names, VolumeName(volume))
		}
	}
	return names, err
}

// DeleteAttachments deletes the VolumeAttachments of the nodes whose server is gone, and counts them.
// Kubernetes would wait six minutes for their kubelets, and so would each pod that needs such a volume.
// The finalizers stay: the driver lifts them once it has seen the volume detached.
func (c *Client) DeleteAttachments(ctx context.Context, gone func(node string) bool) (deleted int, err error) {
	attachments := c.StorageV1().VolumeAttachments()
	list, err := attachments.List(ctx, metav1.ListOptions{})
	if err != nil {
		return 0, fmt.Errorf("listing VolumeAttachments: %w", err)
	}
	for _, attachment := range list.Items {
		if !gone(attachment.Spec.NodeName) {
			continue
		}
		err := attachments.Delete(ctx, attachment.Name, metav1.DeleteOptions{})
		if IgnoreNotFound(err) != nil {
			return deleted, fmt.Errorf("deleting VolumeAttachment %s: %w", attachment.Name, err)
		}
		deleted++
	}
	return deleted, nil
}

// DeletePodsOn removes at once the pods of a node whose kubelet will never end them.
func (c *Client) DeletePodsOn(ctx context.Context, node string) error {
	core := c.CoreV1()
	pods, err := core.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		// A StatefulSet's pod may be back under its name, on another node.
		now := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
		if err := core.Pods(pod.Namespace).Delete(ctx, pod.Name, now); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return err
		}
	}
	return nil
}
