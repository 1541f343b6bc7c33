package helm

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
)

// Await waits until the Deployments, DaemonSets and StatefulSets of the newest
// revision are rolled out, and records that with the revision.
func Await(ctx context.Context, kubeClient *kube.Client, namespace, name string, task *progress.Task) error {
	found, err := Find(kubeClient, namespace, name)
	if found == nil {
		return cmp.Or(err, fmt.Errorf("there is no Helm release %s in %s", name, namespace))
	}
	last := found.last
	left := slices.DeleteFunc(split(last.Manifest), func(o object) bool { return o.APIVersion != "apps/v1" })
	pods := workload.Wait{Subject: "Helm release " + name, Secrets: slices.Concat(secretsOf(last), redact.FindAll(last.Config))}
	err = pods.For(ctx, task, func(ctx context.Context) (workload.Progress, error) {
		for ; len(left) > 0; left = left[1:] {
			o := left[0]
			p, err := workload.Rollout(ctx, kubeClient, o.Kind, cmp.Or(o.Metadata.Namespace, namespace), o.Metadata.Name)
			if p.Pending != "" || err != nil {
				return p, err
			}
		}
		return workload.Progress{}, nil
	})
	if err != nil {
		return wait.Advise(err, "Look at `kubectl get pods,events -n %s`. Run `up` again to go on waiting, or with other values. "+
			"A StatefulSet takes new values only once you delete its stuck pod.", namespace)
	}
	if found.Ready {
		return nil
	}
	patch := metadataPatch(keys.Ready, strconv.Itoa(last.Version), map[string]any{})
	_, err = kubeClient.CoreV1().Secrets(namespace).Patch(ctx, recordName(last), types.MergePatchType, patch, metav1.PatchOptions{})
	return redact.New(pods.Secrets...).Error(err)
}
