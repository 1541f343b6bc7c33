package roll

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/talos/pkg/machinery/config"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"
	"k8s.io/kubectl/pkg/drain"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

// The values of keys.Changing.
const (
	ourCordon   = "cordoned"
	theirCordon = "was-cordoned"
)

const detachTimeout, unbalanceTimeout = 3 * time.Minute, 3 * time.Minute

// edit changes a Node, and writes it if change returns true. One that does not exist is no error.
func (p poll) edit(ctx context.Context, name string, change func(*corev1.Node) bool) (found bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	nodes := p.kubernetes.CoreV1().Nodes()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		object, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if err == nil && change(object) {
			_, err = nodes.Update(ctx, object, metav1.UpdateOptions{})
		}
		return err
	})
	return err == nil, ignoreNotFound(err)
}

// drain empties a node of its pods and their volumes.
func (j job) drain(ctx context.Context, n *node) error {
	var registered bool
	err := j.retry(ctx, "the cordon", func(ctx context.Context, p poll) (err error) {
		registered, err = p.edit(ctx, n.Name, cordon)
		return err
	})
	// The pods of the only node have nowhere to go.
	if err != nil || !registered || n.was.server.Off() || len(j.pick(func(n *node) bool { return n.present.Load() })) == 1 {
		return err
	}
	return runStages(ctx, n, j.evict, j.awaitDetached)
}

// cordon notes in the same write whether the cordon is ours to lift.
func cordon(object *corev1.Node) bool {
	if object.Annotations[keys.Changing] == "" {
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, keys.Changing, map[bool]string{false: ourCordon, true: theirCordon}[object.Spec.Unschedulable])
	}
	object.Spec.Unschedulable = true
	return true
}

// evict has the node's pods leave within their disruption budgets.
func (j job) evict(ctx context.Context, n *node) error {
	kubeClient, err := j.kubeClient()
	if err != nil {
		return err
	}
	helper := &drain.Helper{
		Client: kubeClient, Out: io.Discard, ErrOut: io.Discard,
		Force: j.DeleteLocalData, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true, GracePeriodSeconds: -1,
		// Short rounds keep the list of pods that are left current.
		Timeout: 10 * time.Second, EvictErrorRetryDelay: time.Second,
	}
	err = wait.For(ctx, "its pods to leave", j.DrainTimeout, func(ctx context.Context) (string, error) {
		pods, err := podsToEvict(ctx, helper, n.Name)
		if err != nil || len(pods) == 0 {
			return pendingOr(err)
		}
		names := xslices.Map(pods, func(pod corev1.Pod) string { return pod.Namespace + "/" + pod.Name })
		j.task.Status("draining %s", problem.List(names))
		_ = helper.DeleteOrEvictPods(pods) // The next list shows what did not go.
		return problem.List(names), nil
	})
	if !wait.IsTimeout(err) || ctx.Err() != nil {
		return err
	}
	pods, unread := podsToEvict(ctx, helper, n.Name)
	if unread != nil {
		return err
	} else if len(pods) == 0 {
		return nil
	}
	reasons := xslices.Map(pods, func(pod corev1.Pod) string {
		return pod.Namespace + "/" + pod.Name + " " + whyItStays(ctx, kubeClient, pod)
	})
	return problem.New("it is not drained after %s: the pod %s", j.DrainTimeout, problem.List(reasons)).
		Next("The node is cordoned, and was not deleted or rebooted. Make room for the pod, loosen its budget or raise --drain-timeout.")
}

// podsToEvict points the helper at ctx. It lists nothing on a dead node, whose pods never finish leaving.
func podsToEvict(ctx context.Context, helper *drain.Helper, name string) ([]corev1.Pod, error) {
	helper.Ctx = ctx
	object, err := helper.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && !kube.NodeReady(*object) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	pods, errs := helper.GetPodsForDeletion(name)
	switch err := errors.Join(errs...); {
	case err == nil:
		return pods.Pods(), nil
	case pods == nil || kube.Transient(err):
		return nil, err
	default:
		// The flag that the library names is kubectl's.
		return nil, problem.New("it cannot be drained: %s", strings.ReplaceAll(err.Error(), " (use --force to override)", "")).
			Next("Delete those pods, or accept their loss with --delete-local-data. The node is cordoned, and nothing was deleted.")
	}
}

func whyItStays(ctx context.Context, kubeClient *kube.Client, pod corev1.Pod) string {
	if pod.DeletionTimestamp != nil {
		return "is still terminating"
	}
	if budgets, err := kubeClient.PolicyV1().PodDisruptionBudgets(pod.Namespace).List(ctx, metav1.ListOptions{}); err == nil {
		for _, budget := range budgets.Items {
			if selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector); err == nil && selector.Matches(labels.Set(pod.Labels)) {
				return "is held by the PodDisruptionBudget " + budget.Name
			}
		}
	}
	return "cannot be evicted"
}

// awaitDetached lets the kubelet give back the volumes of the pods that left. Of one that it still
// held when it stopped, Kubernetes would let go only after six minutes, and the pod would wait that
// long. A DaemonSet's volume never leaves, and must not keep the node for ever.
func (j job) awaitDetached(ctx context.Context, n *node) error {
	var volumes []string
	err := j.await(ctx, "its volumes to be detached", min(detachTimeout, j.DrainTimeout), func(ctx context.Context, p poll) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
		defer cancel()
		// One that was found dead during its drain gives nothing back.
		if object, err := p.object(ctx, n.Name); err == nil && !kube.NodeReady(object) {
			return "", nil
		}
		list, err := p.kubernetes.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
		if err != nil {
			return pendingOr(err)
		}
		volumes = nil
		for _, attachment := range list.Items {
			if attachment.Spec.NodeName == n.Name {
				volumes = append(volumes, *cmp.Or(attachment.Spec.Source.PersistentVolumeName, &attachment.Name))
			}
		}
		return problem.List(volumes), nil
	})
	if wait.IsTimeout(err) && ctx.Err() == nil && len(volumes) > 0 {
		j.task.Warn("the volume %s is still attached to %s; a pod that needs it elsewhere may wait some minutes", problem.List(volumes), n.Name)
		return nil
	}
	return err
}

// leaveServices has the CCM take a node out of the Services' load balancers while it still forwards
// their traffic. A CCM that does not do so must not keep the node for ever.
func (j job) leaveServices(ctx context.Context, n *node) error {
	if !j.serves(n.was) {
		return nil
	}
	var services []string
	err := j.await(ctx, "the CCM to take it out of load balancers", unbalanceTimeout, func(ctx context.Context, p poll) (string, error) {
		found, err := j.Observed.ServicesSendingTo(ctx, n.Address)
		if err != nil || len(found) == 0 {
			return "", err
		}
		services = found
		if _, err := p.edit(ctx, n.Name, func(object *corev1.Node) bool {
			_, excluded := object.Labels[corev1.LabelNodeExcludeBalancers]
			metav1.SetMetaDataLabel(&object.ObjectMeta, corev1.LabelNodeExcludeBalancers, "")
			return !excluded
		}); err != nil {
			return pendingOr(err)
		}
		return problem.List(services), nil
	})
	if wait.IsTimeout(err) && ctx.Err() == nil {
		j.task.Warn("%s goes though the load balancer of %s still sends to it; `ccm status` may say why", n.Name, problem.List(services))
		return nil
	}
	return err
}

func (j job) uncordon(ctx context.Context, n *node) error {
	return j.retry(ctx, "the uncordon", func(ctx context.Context, p poll) error {
		_, err := p.edit(ctx, n.Name, func(object *corev1.Node) bool {
			mark := object.Annotations[keys.Changing]
			delete(object.Annotations, keys.Changing)
			object.Spec.Unschedulable = object.Spec.Unschedulable && mark != ourCordon
			return mark != ""
		})
		return err
	})
}

// retaint does what a worker may not: its kubelet sets taints only when it first registers.
func (p poll) retaint(ctx context.Context, n *node, running, wanted config.Provider) error {
	was, is := machineconfig.RegisteredTaints(running), machineconfig.RegisteredTaints(wanted)
	if slices.Equal(was, is) {
		return nil
	}
	_, err := p.edit(ctx, n.Name, func(object *corev1.Node) bool {
		object.Spec.Taints = slices.DeleteFunc(object.Spec.Taints, func(taint corev1.Taint) bool {
			return slices.ContainsFunc(slices.Concat(was, is), func(ours [3]string) bool { return ours[0] == taint.Key && ours[2] == string(taint.Effect) })
		})
		for _, taint := range is {
			object.Spec.Taints = append(object.Spec.Taints, corev1.Taint{Key: taint[0], Value: taint[1], Effect: corev1.TaintEffect(taint[2])})
		}
		return true
	})
	return err
}
