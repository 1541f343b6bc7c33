package ccm

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
)

// State describes the CCM in a cluster, whoever installed it.
type State struct {
	Installed bool `json:"installed"`
	// Ours says that this plugin installed it. Release is then set.
	Ours    bool       `json:"ours"`
	Release *helm.Info `json:"release,omitempty"`
	// Workload is such as "DaemonSet kube-system/openstack-cloud-controller-manager".
	Workload    string `json:"workload,omitempty"`
	ClusterName string `json:"clusterName,omitempty"`
	Image       string `json:"image,omitempty"`
	Ready       int    `json:"ready"`
	Desired     int    `json:"desired"`
	Pods        []Pod  `json:"pods,omitempty"`
	// LoadBalancing is nil if cloud.conf cannot be read.
	LoadBalancing *cloudconfig.LoadBalancing `json:"loadBalancing,omitempty"`
	// Credential is set if we made the one in the cluster.
	Credential *cloudconfig.Credential `json:"credential,omitempty"`
}

// Pod is one of the CCM's pods.
type Pod struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	Node      string `json:"node,omitempty"`
	Ready     bool   `json:"ready"`
	// Problem is why it does not run, if that is known.
	Problem string `json:"problem,omitempty"`
}

// Status describes the cluster's CCM. It needs no cloud.
func Status(ctx context.Context, kubeClient *kube.Client) (*State, error) {
	found, err := survey(ctx, kubeClient)
	if err != nil && (found == nil || !apierrors.IsForbidden(err)) {
		return nil, err
	}
	state := &State{Ours: found.installed(), ClusterName: found.clusterName(), Credential: cloudconfig.MadeIn(found.secret)}
	if state.Ours {
		state.Release = found.release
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
			described := Pod{Name: pod.Name, Namespace: pod.Namespace, Node: pod.Spec.NodeName, Ready: kube.PodReady(&pod)}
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
