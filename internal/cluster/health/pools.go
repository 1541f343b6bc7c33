package health

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// unlikePool compares each Node with the labels and taints of its pool, if the file still has that.
// A taint is only reported, and never put back: it could evict every pod.
func unlikePool(s *cluster.State) []api.Finding {
	if s.Spec == nil {
		return nil
	}
	pools := map[string]spec.NodePool{}
	for _, pool := range s.Spec.Pools() {
		pools[pool.Name] = pool
	}
	var findings []api.Finding
	for _, node := range cluster.ByName(s.Launched()) {
		if node.Kube.Value == nil {
			continue
		}
		if labels := lackingLabels(node.Kube.Value, pools[node.Pool]); len(labels) > 0 {
			findings = append(findings, api.Finding{
				Code: api.NodeUnlikePool, Subject: node.Name, Cause: "it lacks its pool's labels " + strings.Join(labels, ", "),
				Next: "Run `up` if the file has changed. Otherwise `talosctl logs controller-runtime` says why Talos cannot set them.",
			})
		}
		if taints := lackingTaints(node.Kube.Value, pools[node.Pool]); len(taints) > 0 {
			findings = append(findings, api.Finding{
				Code: api.NodeUnlikePool, Subject: node.Name, Cause: "it lacks its pool's taints " + strings.Join(taints, ", "),
				Next: "Run `up` if the file has changed. Otherwise add them with `kubectl taint`, or take them out of the file.",
			})
		}
	}
	return findings
}

func lackingLabels(node *corev1.Node, pool spec.NodePool) []string {
	var labels []string
	for _, key := range slices.Sorted(maps.Keys(pool.Labels)) {
		if value, has := node.Labels[key]; !has || value != pool.Labels[key] {
			labels = append(labels, key+"="+pool.Labels[key])
		}
	}
	return labels
}

func lackingTaints(node *corev1.Node, pool spec.NodePool) []string {
	var taints []string
	for _, taint := range pool.Taints {
		has := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.ToString() == strings.Replace(taint, "=:", ":", 1) })
		if !has && !kube.PassingTaint(taint) {
			taints = append(taints, taint)
		}
	}
	return taints
}

// poolTooSmall counts only launched servers, as `up` builds the others anew.
func poolTooSmall(s *cluster.State) []api.Finding {
	if s.Spec == nil || s.Cloud.Err != nil {
		return nil
	}
	sizes := map[string]int{}
	for _, node := range s.Launched() {
		sizes[node.Pool]++
	}
	var findings []api.Finding
	for _, pool := range s.Spec.Pools() {
		if sizes[pool.Name] < pool.Count {
			cause := "the pool " + pool.Name + " has fewer servers than the file asks for"
			findings = append(findings, api.Finding{Code: api.ServerMissing, Cause: cause, Next: "Run `up`."})
		}
	}
	return findings
}
