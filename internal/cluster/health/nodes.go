package health

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Nodes returns the first fault of each node. What could not be asked of any node is not judged.
func Nodes(cluster *cluster.Cluster) (faults []Fault) {
	for _, name := range slices.Sorted(maps.Keys(cluster.Nodes)) {
		if fault := judge(cluster, cluster.Nodes[name]); fault.Code != "" {
			faults = append(faults, fault)
		}
	}
	return faults
}

func judge(cluster *cluster.Cluster, node *cluster.Node) Fault {
	replace := "`talosctl openstack node replace " + node.Name + "`"
	ifLasting := "If it stays so, run " + replace + ". `doctor` looks for the cause."
	object, registered := cluster.Kubernetes[node.Name]
	ready := corev1.NodeCondition{Status: corev1.ConditionFalse}
	for _, condition := range object.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			ready = condition
		}
	}
	member := cluster.Etcd.Find(node.Name)
	switch {
	case node.Status == "BUILD":
	case !openstack.ServerRuns(node.Status):
		return Fault{ServerDown, node.Name, "its server is " + node.Status, "Start the server, or run " + replace + "."}
	case node.Unread != nil && cluster.NoTalos == nil:
		return Fault{NodeSilent, node.Name, "Talos does not answer: " + node.Unread.Error(), ifLasting}
	case member != nil && !member.Healthy && !member.Learner:
		return Fault{EtcdMemberDown, node.Name, "its etcd member is not healthy: " + member.Problem, ifLasting}
	case node.Unread == nil && !node.Boot.Done():
		return Fault{BootUnfinished, node.Name, "it is " + node.Boot.String(), "If it stays so, give the service what it waits for. `doctor` looks for the cause."}
	case cluster.NoKubernetes != nil:
	case !registered:
		return Fault{NodeMissing, node.Name, "it has not joined the cluster", ifLasting}
	case ready.Status == corev1.ConditionUnknown:
		return Fault{NodeSilent, node.Name, "its kubelet has stopped reporting", ifLasting}
	case ready.Status != corev1.ConditionTrue:
		return Fault{NodeNotReady, node.Name, "not Ready: " + cmp.Or(ready.Message, "its kubelet gives no reason"), ifLasting}
	}
	return Fault{}
}

// UnlikePools compares Nodes with the labels and taints of their pools, both by the node's name.
// A taint is only reported, and never put back: it could evict every pod.
func UnlikePools(nodes map[string]corev1.Node, pools map[string]spec.NodePool) (faults []Fault) {
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		faults = append(faults, unlikePool(nodes[name], pools[name])...)
	}
	return faults
}

func unlikePool(node corev1.Node, pool spec.NodePool) (faults []Fault) {
	var labels, taints []string
	for _, key := range slices.Sorted(maps.Keys(pool.Labels)) {
		if value, has := node.Labels[key]; !has || value != pool.Labels[key] {
			labels = append(labels, key+"="+pool.Labels[key])
		}
	}
	for _, taint := range pool.Taints {
		has := slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.ToString() == strings.Replace(taint, "=:", ":", 1) })
		if !has && !kube.PassingTaint(taint) {
			taints = append(taints, taint)
		}
	}
	if len(labels) > 0 {
		faults = append(faults, Fault{
			NodeUnlikePool, node.Name, "it lacks its pool's labels " + strings.Join(labels, ", "),
			"Run `up` if the file has changed. Otherwise `talosctl logs controller-runtime` says why Talos cannot set them.",
		})
	}
	if len(taints) > 0 {
		faults = append(faults, Fault{
			NodeUnlikePool, node.Name, "it lacks its pool's taints " + strings.Join(taints, ", "),
			"Run `up` if the file has changed. Otherwise add them with `kubectl taint`, or take them out of the file.",
		})
	}
	return faults
}
