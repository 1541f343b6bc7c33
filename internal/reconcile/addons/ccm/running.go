package ccm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
)

// grace is how long a fault may last that often passes by itself on a cluster this young.
const grace = time.Minute

func explain(ctx context.Context, kubeClient *kube.Client, pod *corev1.Pod) *workload.Fault {
	fault := workload.Explain(ctx, kubeClient, pod)
	switch {
	case fault == nil:
	case fault.Cause == workload.BadImage, fault.Cause == workload.PullFailed:
		fault.Next = "The nodes must reach its registry. Check their DNS and proxy, or set a registry mirror or the values image.repository and image.tag."
	case fault.Cause == workload.Crashed:
		fault.Next = "The nodes themselves must resolve, reach and trust Keystone and the catalog's addresses. " +
			"Its log: kubectl logs --previous -n " + pod.Namespace + " " + pod.Name
	}
	return fault
}

// addon returns the CCM without a chart, which is enough to wait for it or to remove it.
func addon() *addons.Addon {
	release := &helm.Release{Name: ReleaseName, Namespace: Namespace}
	return &addons.Addon{Release: release, Subject: "the CCM", Ready: running, Grace: grace}
}

// running looks once at whether the CCM's pods are ready, and one of them leads.
func running(ctx context.Context, task *progress.Task, kubeClient *kube.Client, restartCrashed bool) (p workload.Progress, err error) {
	instances, err := findInstances(ctx, kubeClient, Namespace)
	if err != nil {
		return p, err
	}
	// Argo CD installs without Helm.
	w := cmp.Or(pick.First(instances, instance.inOurRelease), pick.First(instances, instance.usesOurSecret))
	if w == nil {
		return p, problem.New("Helm release %s holds no DaemonSet or Deployment in %s that runs %s", ReleaseName, Namespace, program).
			Next("Check the chart and the overlay or, with gitops.managed, the engine that is to install them.")
	}
	nodes, err := kubeClient.Nodes(ctx)
	if err != nil {
		return p, err
	}
	p, err = w.Running(ctx, kubeClient, nodes, workload.Check{Explain: explain, RestartCrashed: restartCrashed})
	if p.NoPods && p.Fault == nil && w.Desired == 0 {
		// Nodes may have yet to register, or the workload can never have a pod.
		p = workload.Progress{Pending: "waiting for a node with the label " + kube.ControlPlaneLabel}
		if slices.ContainsFunc(nodes, func(node corev1.Node) bool { return labels.Set(node.Labels).Has(kube.ControlPlaneLabel) }) {
			p.Pending = fmt.Sprintf("no node fits %s, which selects %s", w, labels.Set(w.Template.Spec.NodeSelector))
			p.Fault = &workload.Fault{Cause: workload.NoPods, Message: p.Pending, Next: "Check the values nodeSelector and tolerations."}
		}
	}
	if p.Pending != "" || err != nil {
		return p, err
	}
	if workload.Flag(w.container, "leader-elect") != "false" && workload.Flag(w.container, "leader-elect-resource-name") == "" {
		renewed, err := leaseRenewal(ctx, kubeClient)
		if err != nil || renewed.Before(workload.Youngest(p.Ready).CreationTimestamp.Time) {
			return workload.Progress{Pending: "waiting for a pod to take the lead"}, err
		}
	}
	task.Result("%s, %d of %d pods ready", workload.Tag(w.container.Image), len(p.Ready), w.Desired)
	return p, nil
}

// awaitGone waits for the pods of our release to end.
func awaitGone(ctx context.Context, kubeClient *kube.Client, workloads []instance) error {
	return wait.For(ctx, "the CCM's pods to end", 3*time.Minute, func(ctx context.Context) (string, error) {
		nodes, err := kubeClient.Nodes(ctx)
		if err != nil {
			return "", err
		}
		for _, w := range workloads {
			pods, err := w.Pods(ctx, kubeClient)
			if err != nil {
				return "", err
			}
			for _, pod := range pods {
				if w.inOurRelease() && (pod.DeletionTimestamp == nil || !kube.NodeLost(nodes, pod.Spec.NodeName)) {
					return "pod " + pod.Name + " is still there", nil
				}
			}
		}
		return "", nil
	})
}
