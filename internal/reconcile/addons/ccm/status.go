package ccm

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Status describes the cluster's CCM. It needs no cloud.
func Status(ctx context.Context, kubeClient *kube.Client) (*api.CCM, error) {
	found, err := survey(ctx, kubeClient)
	if err != nil && (found == nil || !apierrors.IsForbidden(err)) {
		return nil, err
	}
	state := &api.CCM{Ours: found.installed(), ClusterName: found.clusterName(), Credential: cloudconfig.MadeIn(found.Secret)}
	if state.Ours {
		r := found.release
		state.Release = &api.Release{Name: r.Name, Chart: r.ChartName + "-" + r.ChartVersion, Revision: r.Revision, Status: r.Status}
	}
	if len(found.workloads) == 0 {
		return state, nil
	}
	first := found.workloads[0]
	state.Installed, state.Workload, state.Image = true, first.String(), first.container.Image
	settings, err := first.settings(ctx, kubeClient)
	if err != nil {
		return nil, err
	}
	var secrets []string
	if settings != nil {
		secrets = settings.Secrets()
		state.LoadBalancing = settings.LoadBalancing()
	}
	for _, w := range found.workloads {
		state.Desired += w.Desired
		pods, err := w.Pods(ctx, kubeClient)
		if err != nil {
			return nil, err
		}
		for _, pod := range pods {
			described := api.CCMPod{Name: pod.Name, Namespace: pod.Namespace, Node: pod.Spec.NodeName, Ready: kube.PodReady(&pod)}
			if fault := workload.Explain(ctx, kubeClient, &pod); fault != nil {
				described.Problem = redact.New(secrets...).Text(fault.Problem())
			}
			state.Pods = append(state.Pods, described)
			if described.Ready {
				state.Ready++
			}
		}
	}
	return state, nil
}

// Facts returns what the health rules know of a CCM. The lease is left to the caller.
func Facts(state *api.CCM) cluster.CCM {
	facts := cluster.CCM{Workload: state.Workload, Pods: len(state.Pods), Ready: state.Ready}
	facts.Leading.Err = cluster.ErrNotAsked
	for _, pod := range state.Pods {
		if pod.Problem != "" {
			facts.PodProblem = "pod " + pod.Name + " " + pod.Problem
			break
		}
	}
	return facts
}
