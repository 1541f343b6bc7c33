package controller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
)

const (
	// grace is how long the controller may report a fault. It tries again every 20 seconds.
	grace = 90 * time.Second

	readLogs = "The logs: kubectl logs -n " + Namespace + " deployment/" + ReleaseName

	nodeClassesPath = "/apis/" + controllerconfig.NodeClassGroup + "/" + controllerconfig.NodeClassVersion + "/" + controllerconfig.NodeClassResource
)

// await returns once the controller runs, has taken up its settings, and can build the nodes of each pool that scales.
func (d *draft) await(ctx context.Context, task *progress.Task, client *kube.Client) error {
	addon := addons.Addon{Release: &helm.Release{Secrets: d.CCM.Secrets}, Subject: "the controller", Ready: d.running, Grace: grace}
	if err := addon.Await(ctx, task, client, !d.changed); err != nil {
		return err
	}
	task.Result("%s", strings.Join(jobs(d.Settings), ", "))
	return nil
}

// running looks once.
func (d *draft) running(ctx context.Context, _ *progress.Task, client *kube.Client, restartCrashed bool) (p workload.Progress, err error) {
	deployment, err := readDeployment(ctx, client)
	switch {
	case err != nil:
		return p, err
	case deployment == nil:
		return p, problem.New("Deployment %s was deleted while the run was under way", ReleaseName).Next("Run `up` again.")
	case deployment.Desired == 0:
		return p, nil // The user has paused it with controller.values.
	}
	nodes, err := client.Nodes(ctx)
	if err != nil {
		return p, err
	}
	p, err = deployment.Running(ctx, client, nodes, workload.Check{Explain: explain, RestartCrashed: restartCrashed})
	if err != nil || p.Pending != "" {
		return p, err
	}
	p, err = applied(ctx, client)
	if err != nil || p.Pending != "" || !d.Settings.Karpenter {
		return p, err
	}
	classes, err := kube.ListCustom[cluster.NodeClass](ctx, client, nodeClassesPath)
	return classesReady(d.Settings, classes), err
}

// readDeployment returns nil if there is none.
func readDeployment(ctx context.Context, client *kube.Client) (*workload.Workload, error) {
	all, err := workload.List(ctx, client, Namespace, workload.Deployment)
	for _, found := range all {
		if found.Name == ReleaseName {
			return found, nil
		}
	}
	return nil, err
}

// explain returns nil for a pod that runs, or is on its way. One that has no node yet may be waiting for the CNI.
func explain(ctx context.Context, client *kube.Client, pod *corev1.Pod) *workload.Fault {
	fault := workload.Explain(ctx, client, pod)
	if fault == nil || pod.Spec.NodeName == "" {
		return nil
	}
	fault.Next = "Check controller.image and controller.values, and that the control planes can pull the image."
	if fault.Cause == workload.Crashed {
		fault.Next = readLogs
	}
	return fault
}

// applied reads the controller's own word on the settings that are stored now.
func applied(ctx context.Context, client *kube.Client) (p workload.Progress, err error) {
	settings, err := client.CoreV1().Secrets(Namespace).Get(ctx, controllerconfig.SettingsSecret, metav1.GetOptions{})
	if err != nil {
		return p, err
	}
	status, err := client.CoreV1().ConfigMaps(Namespace).Get(ctx, controllerconfig.StatusConfigMap, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return p, err
	}
	report, err := controllerconfig.ReadStatus[controllerconfig.Applied](status, controllerconfig.StatusApplied)
	switch {
	case report == nil || report.Checksum != controllerconfig.Checksum(settings):
		p.Pending = "it has not taken up its settings yet"
	case report.Error != "":
		p = faulty(report.Error, "Its pod must reach the cloud's APIs from the pod network of the control planes. "+readLogs)
	}
	return p, err
}

// classesReady looks only at the node classes that the controller writes itself.
func classesReady(settings *controllerconfig.Settings, classes []cluster.NodeClass) workload.Progress {
	for _, pool := range slices.Sorted(maps.Keys(settings.Pools)) {
		if settings.Pools[pool].Autoscale == nil {
			continue
		}
		class := cmp.Or(pick.First(classes, func(class cluster.NodeClass) bool { return class.Name == pool }), &cluster.NodeClass{})
		ready := class.Status.Conditions.Get("Ready")
		switch {
		case ready.Status == "" || ready.Status == metav1.ConditionUnknown || ready.ObservedGeneration != class.Generation:
			return workload.Progress{Pending: "the node class " + pool + " is not Ready yet"}
		case ready.Status == metav1.ConditionFalse:
			return faulty(fmt.Sprintf("the node class %s is not Ready: %s", pool, ready.Message),
				"Read `kubectl describe "+controllerconfig.NodeClassResource+" "+pool+"`.")
		}
	}
	return workload.Progress{}
}

func faulty(message, next string) workload.Progress {
	return workload.Progress{Pending: message, Fault: &workload.Fault{Message: message, Next: next}}
}
