package controller

import (
	"slices"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// trim takes from an object, before it is cached, the large fields that neither we nor Karpenter read.
// A cached Pod or Node must therefore never be sent back whole. A patch that is computed from one leaves those fields alone.
func trim(object any) (any, error) {
	if meta, ok := object.(metav1.Object); ok {
		meta.SetManagedFields(nil)
	}
	switch object := object.(type) {
	case *corev1.Node:
		object.Status.Images = nil
	case *corev1.Pod:
		trimPod(object)
	case *certificatesv1.CertificateSigningRequest:
		// One that has its certificate stays for an hour, and is never answered again.
		if len(object.Status.Certificate) > 0 {
			object.Spec.Request, object.Status.Certificate = nil, nil
		}
	}
	return object, nil
}

// trimPod keeps what decides where a pod fits, whether it may be evicted, and where its data lies.
func trimPod(pod *corev1.Pod) {
	delete(pod.Annotations, corev1.LastAppliedConfigAnnotation)
	// The clone frees the array, in which each volume has room for every kind of source.
	pod.Spec.Volumes = slices.Clone(slices.DeleteFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		return volume.Projected != nil || volume.ConfigMap != nil || volume.Secret != nil || volume.DownwardAPI != nil
	}))
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			c.Command, c.Args, c.Env, c.EnvFrom = nil, nil, nil, nil
			c.StartupProbe, c.ReadinessProbe, c.LivenessProbe, c.Lifecycle, c.SecurityContext = nil, nil, nil, nil, nil
		}
	}
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i, status := range statuses {
			// While a pod is resized in place, it takes up the greater of these and its spec.
			statuses[i] = corev1.ContainerStatus{Name: status.Name, Resources: status.Resources, AllocatedResources: status.AllocatedResources}
		}
	}
}
