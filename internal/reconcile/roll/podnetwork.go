package roll

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
)

// podNetwork says why a node cannot give pods an address yet, or returns "". A Node is
// Ready as soon as Flannel's init container has written its config, before Flannel runs.
func (p poll) podNetwork(ctx context.Context, node string) string {
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	pods, err := p.kubernetes.Clientset.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{
		LabelSelector: "k8s-app=flannel", FieldSelector: "spec.nodeName=" + node,
	})
	if err != nil {
		return err.Error()
	}
	for _, pod := range pods.Items {
		if !kube.PodReady(&pod) {
			return "the pod " + pod.Name + " is not Ready"
		}
	}
	return ""
}
