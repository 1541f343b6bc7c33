//go:build linux

package day2

import (
	"context"
	"regexp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/test/must"
)

const (
	databaseRole = "node-role.kubernetes.io/db"
	csiZone      = "topology.cinder.csi.openstack.org/zone"
)

// keepsADatabase takes a pod with a Cinder volume, on the only node of a pool and of a zone, through what can befall that node.
func (s *site) keepsADatabase(otherPools string) {
	pool := func(settings string) fields {
		return fields{"workers": "[" + otherPools + ", {name: db, labels: {" + databaseRole + ": '', tier: data}, taints: ['db:NoSchedule'], " + settings + "}]"}
	}
	s.converge(pool("flavor: m1.small, zones: [az2]"))
	end := s.runDatabase()

	s.trying(pool("flavor: m1.small, zones: [az1]"), func() {
		const strands = `removing day2-db-\w+ strands the PersistentVolume pvc-\S+ \(default/ledger\)`
		s.run("plan", "These take --delete-local-data:", strands)
		s.run("plan -o json", `"effect": "strands"`)
		s.refuses(1, up, strands, "--delete-local-data")
	})

	old := s.pool("db")[0]
	if s.Simulator != nil {
		s.trying(pool("flavor: m1.medium"), func() {
			s.Simulator.FailServers(regexp.MustCompile("-db-"), "No valid host was found.")
			defer s.Simulator.FailServers(nil, "")
			s.exits(1, up, "No valid host", "built in the zone az2", "--delete-local-data")
			s.exits(1, up+" --delete-local-data", "No valid host", "no:zone az2")
		})
	}

	// Nova would choose az1.
	successor := s.successorAtCordon(old, func() {
		s.edit(pool("flavor: m1.medium"))
		s.run(up, `(?s)These changes disrupt.*node `+old+` +replace: flavor m1.small → m1.medium.*server day2-db-`)
	})
	_, labelled := successor.Labels[databaseRole]
	tainted := slices.ContainsFunc(successor.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == "db" })
	if !labelled || !tainted || successor.Labels["tier"] != "data" || successor.Labels[csiZone] != "az2" {
		s.Errorf("when %s was cordoned, its successor had the labels %v and the taints %v", old, successor.Labels, successor.Spec.Taints)
	}
	s.awaitDatabase(successor.Name)

	s.Must(s.Fault(fault.NodeHung, successor.Name))
	defer s.ClearFaults()
	s.run("node replace --yes "+successor.Name, "no:is still attached")
	for _, attachment := range must.Get(s.kube().StorageV1().VolumeAttachments().List(s.Context(), metav1.ListOptions{}))(s.T).Items {
		if attachment.Spec.NodeName == successor.Name && attachment.DeletionTimestamp == nil {
			s.Errorf("the server %s is gone, and its VolumeAttachment stays", successor.Name)
		}
	}
	if pods := must.Get(s.kube().CoreV1().Pods("").List(s.Context(),
		metav1.ListOptions{FieldSelector: "spec.nodeName=" + successor.Name}))(s.T); len(pods.Items) > 0 {
		s.Errorf("the server %s is gone, and its pod %s stays", successor.Name, pods.Items[0].Name)
	}
	s.awaitDatabase(s.has("db", 1)[0])

	end()
	s.converge(fields{"workers": "[" + otherPools + "]"})
}

// runDatabase returns what deletes the pod and its volume.
func (s *site) runDatabase() (end func()) {
	claims, deployments := s.kube().CoreV1().PersistentVolumeClaims("default"), s.kube().AppsV1().Deployments("default")
	name, pod := metav1.ObjectMeta{Name: "ledger"}, shopPod()
	must.Get(claims.Create(s.Context(), &corev1.PersistentVolumeClaim{ObjectMeta: name, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}}, metav1.CreateOptions{}))(s.T)
	pod.Spec.NodeSelector, pod.Spec.Tolerations = map[string]string{databaseRole: ""}, []corev1.Toleration{{Key: "db"}}
	pod.Spec.Volumes = []corev1.Volume{
		{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name.Name}}},
	}
	pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	must.Get(deployments.Create(s.Context(), &appsv1.Deployment{
		ObjectMeta: name, Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: pod},
	}, metav1.CreateOptions{}))(s.T)
	s.awaitDatabase(s.pool("db")[0])
	return func() {
		volume := must.Get(claims.Get(s.Context(), name.Name, metav1.GetOptions{}))(s.T).Spec.VolumeName
		s.Must(deployments.Delete(s.Context(), name.Name, metav1.DeleteOptions{}))
		s.Must(claims.Delete(s.Context(), name.Name, metav1.DeleteOptions{}))
		s.Eventually("the volume to go", func() string {
			if slices.ContainsFunc(must.Get(s.Kube().Volumes(s.Context()))(s.T), func(found corev1.PersistentVolume) bool { return found.Name == volume }) {
				return "it is there"
			}
			return ""
		})
	}
}

func (s *site) awaitDatabase(node string) {
	s.Helper()
	s.Eventually("the database to run on "+node, func() string {
		if slices.ContainsFunc(s.workload().Items, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node && kube.PodReady(&pod) }) {
			return ""
		}
		return "it does not"
	})
}

// successorAtCordon returns the new Node of a pool as it was at the instant when work cordoned the old one.
func (s *site) successorAtCordon(old string, work func()) (successor corev1.Node) {
	s.Helper()
	config := s.Kube().Config
	config.Timeout = 0
	ctx, cancel := context.WithTimeout(s.Context(), s.Timeout)
	defer cancel()
	// From the cache as it is. A wait for it to catch up with etcd times out unless a Node changes soon.
	changes := must.Get(must.Get(kubernetes.NewForConfig(config))(s.T).CoreV1().Nodes().Watch(ctx, metav1.ListOptions{ResourceVersion: "0"}))(s.T)
	defer changes.Stop()
	work()
	// The events wait in the watch.
	for event := range changes.ResultChan() {
		switch node, ok := event.Object.(*corev1.Node); {
		case !ok:
			s.Fatalf("the watch of Nodes failed: %v", event.Object)
		case node.Name == old && node.Spec.Unschedulable:
			return successor
		case node.Name != old && poolOf(node.Name) == poolOf(old):
			successor = *node
		}
	}
	s.Fatalf("%s was never cordoned", old)
	return successor
}
