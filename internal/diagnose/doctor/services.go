package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// probeServices finds the Services that wait for an address, with the CCM's reason.
func (e *collector) probeServices(ctx context.Context) error {
	core := e.kube.Clientset.CoreV1()
	warnings := metav1.ListOptions{FieldSelector: "type=Warning", Limit: 2000}
	events, err := core.Events(metav1.NamespaceAll).List(ctx, warnings)
	if err != nil {
		return err
	}
	slices.SortStableFunc(events.Items, func(a, b corev1.Event) int { return b.LastTimestamp.Compare(a.LastTimestamp.Time) })
	var text strings.Builder
	for _, event := range events.Items {
		on := event.InvolvedObject
		fmt.Fprintf(&text, "%s %s %s/%s %s: %s\n",
			event.LastTimestamp.UTC().Format(time.RFC3339), on.Kind, on.Namespace, on.Name, event.Reason, event.Message)
	}
	e.keep("events.txt", text.String())
	services, err := core.Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, service := range services.Items {
		failure := pick.First(events.Items, func(event corev1.Event) bool {
			return event.InvolvedObject.UID == service.UID && event.Reason == "SyncLoadBalancerFailed"
		})
		if failure != nil && service.Spec.Type == corev1.ServiceTypeLoadBalancer && len(service.Status.LoadBalancer.Ingress) == 0 {
			e.services = append(e.services, finding(api.ServiceNotBalanced, "Service "+service.Namespace+"/"+service.Name,
				"the CCM cannot make its load balancer",
				"Mend what the event names, and the CCM tries again. `kubectl openstack-talos verify-lb` tests a plain Service.",
				"event: "+failure.Message))
		}
	}
	return nil
}
