//go:build linux

package controller

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const (
	quickRepair = "repair: {enabled: true, after: 10s}\n"
	ledgerEntry = "seventeen"
)

func TestHealHungWorker(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	const role = "node-role.kubernetes.io/db"
	r := newRig(t, quickRepair+"workers: [{name: db, count: 1, flavor: m1.small, labels: {"+role+": ''}}]")
	old := r.awaitPool("db", 1)[0]
	r.runLedger(map[string]string{role: ""})

	r.hang(old)
	successor := r.awaitReplacement("db", 1, old)
	r.awaitLedgerOn(successor.Name)
	r.awaitEvent(old.Name, "Replacing", "its kubelet has stopped reporting")
	if !slices.Equal(kube.InternalIPs(successor), kube.InternalIPs(old)) {
		r.Errorf("it had the addresses %v, and its successor has %v", kube.InternalIPs(old), kube.InternalIPs(successor))
	}
	tokens := must.Get(r.kube.CoreV1().Secrets(metav1.NamespaceSystem).List(r.Context(), metav1.ListOptions{LabelSelector: keys.Joining}))(t)
	for _, token := range tokens.Items {
		r.Errorf("the token of %s is still valid", token.Labels[keys.Joining])
	}

	r.run("status")
	r.run("plan")
	r.up()
	r.run("plan --exit-code")
	r.run("status")
	if now := r.awaitPool("db", 1)[0]; now.UID != successor.UID {
		r.Errorf("`up` has replaced %s by %s", successor.Name, now.Name)
	}
}

func TestHealOtherFailures(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	r := newRig(t, quickRepair+`workers:
- {name: web, count: 1, flavor: m1.small}
- {name: batch, count: 0, flavor: m1.small, labels: {job: batch}, autoscale: {max: 2}}`)

	r.step("a deleted server", func(r *rig) {
		old := r.awaitPool("web", 1)[0]
		r.Must(servers.Delete(r.Context(), r.cloud.Compute, serverID(old)).ExtractErr())
		r.awaitReplacement("web", 1, old)
	})
	r.step("a server in ERROR", func(r *rig) {
		old := r.awaitPool("web", 1)[0]
		r.wreck(old)
		r.awaitReplacement("web", 1, old)
	})
	r.step("a hung scaled node", func(r *rig) {
		r.runLedger(map[string]string{"job": "batch"})
		old := r.awaitPool("batch", 1)[0]
		r.hang(old)
		r.awaitLedgerOn(r.awaitReplacement("batch", 1, old).Name)
		r.Eventually("the old NodeClaim to go", func() string {
			if claims := r.nodeClaims(); len(claims) != 1 {
				return fmt.Sprintf("there are %d", len(claims))
			}
			return ""
		})
	})
}

// TestHealVetoes keeps one hung worker under one veto after another. Its local volume goes last.
func TestHealVetoes(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	r := newRig(t, quickRepair+"workers: [{name: web, count: 2, flavor: m1.small}]")
	before := r.awaitPool("web", 2)
	sick, id := before[0], serverID(before[0])

	r.step("local data", func(r *rig) {
		r.addLocalVolume(sick.Name)
		r.hang(sick)
		r.awaitHeld(sick.Name, "LocalData")
	})
	r.step("annotations", func(r *rig) {
		for key, reason := range map[string]string{keys.NoRepair: "OptedOut", keys.Changing: "Changing"} {
			r.annotate(sick.Name, key, `"true"`)
			r.awaitHeld(sick.Name, reason)
			r.annotate(sick.Name, key, "null")
		}
	})
	r.step("too many", func(r *rig) {
		r.Must(r.Fault(fault.NodeHung, clusterName+"-web-"))
		r.awaitHeld(before[1].Name, "TooManyUnhealthy")
		r.hang(sick)
	})
	r.step("a lock", func(r *rig) {
		r.Must(servers.Lock(r.Context(), r.cloud.Compute, id).ExtractErr())
		r.awaitHeld(sick.Name, "ServerLocked")
		r.Must(servers.Unlock(r.Context(), r.cloud.Compute, id).ExtractErr())
	})
	r.step("shut off", func(r *rig) {
		r.Must(servers.Stop(r.Context(), r.cloud.Compute, id).ExtractErr())
		r.awaitHeld(sick.Name, "ServerOff")
		r.Must(servers.Start(r.Context(), r.cloud.Compute, id).ExtractErr())
	})
	r.step("the lease", func(r *rig) {
		r.Must(lease.Hold(r.Context(), simulated.LogIn(r.T, r.CloudsFile, "lab"), lease.Options{Name: clusterName, Command: "up"}, func(context.Context) error {
			r.Must(r.kube.CoreV1().PersistentVolumes().Delete(r.Context(), "local", metav1.DeleteOptions{}))
			r.awaitHeld(sick.Name, "LeaseHeld")
			if held := r.holds("server", "web"); held[id] == "" || held[serverID(before[1])] == "" {
				r.Errorf("a server has gone in spite of a veto, and these are left: %v", held)
			}
			return nil
		}))
	})
	r.step("none", func(r *rig) {
		r.awaitReplacement("web", 2, before...)
		r.awaitHeld(sick.Name, "")
	})
}

// awaitReplacement waits until the first of a pool's old Nodes has gone and the pool is whole, and returns the new Node.
func (r *rig) awaitReplacement(pool string, count int, old ...corev1.Node) corev1.Node {
	r.Helper()
	r.Eventually(old[0].Name+" to go", func() string {
		if slices.ContainsFunc(r.nodes(pool), func(node corev1.Node) bool { return node.Name == old[0].Name }) {
			return "its Node is there"
		}
		return ""
	})
	fresh := slices.DeleteFunc(r.awaitPool(pool, count), func(node corev1.Node) bool {
		return slices.ContainsFunc(old, func(was corev1.Node) bool { return was.Name == node.Name })
	})
	if len(fresh) != 1 {
		r.Fatalf("the pool %s has %d new nodes", pool, len(fresh))
	}
	return fresh[0]
}

// runLedger writes to a new Cinder volume, and then runs the Deployment ledger, whose pods read that as they start.
func (r *rig) runLedger(nodeLabels map[string]string) {
	r.Helper()
	name, pods := metav1.ObjectMeta{Name: "ledger"}, r.kube.CoreV1().Pods("default")
	must.Get(r.kube.CoreV1().PersistentVolumeClaims("default").Create(r.Context(), &corev1.PersistentVolumeClaim{
		ObjectMeta: name, Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		},
	}, metav1.CreateOptions{}))(r.T)
	volumes := []corev1.Volume{
		{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name.Name}}},
	}
	shell := func(line string) []corev1.Container {
		return []corev1.Container{{
			Name: "shell", Image: "registry.k8s.io/e2e-test-images/agnhost:2.53", Command: []string{"/bin/sh"}, Args: []string{"-c", line},
			VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}},
		}}
	}
	must.Get(pods.Create(r.Context(), &corev1.Pod{ObjectMeta: name, Spec: corev1.PodSpec{
		NodeSelector: nodeLabels, Volumes: volumes, RestartPolicy: corev1.RestartPolicyNever, Containers: shell("echo " + ledgerEntry + " > /data/entry"),
	}}, metav1.CreateOptions{}))(r.T)
	r.Eventually("the ledger to be written", func() string {
		if status := must.Get(pods.Get(r.Context(), name.Name, metav1.GetOptions{}))(r.T).Status; status.Phase != corev1.PodSucceeded {
			return fmt.Sprint(status.Phase, status.Conditions, status.ContainerStatuses)
		}
		return ""
	})
	r.deploy(name.Name, 1, "100m", func(pod *corev1.PodSpec) {
		pod.NodeSelector, pod.Volumes, pod.InitContainers = nodeLabels, volumes, shell("cat /data/entry > "+corev1.TerminationMessagePathDefault)
	})
	r.awaitPods(name.Name, 1)
}

func (r *rig) awaitLedgerOn(node string) {
	r.Helper()
	pod := r.awaitPods("ledger", 1)[0]
	if read := pod.Status.InitContainerStatuses[0].State.Terminated.Message; pod.Spec.NodeName != node || strings.TrimSpace(read) != ledgerEntry {
		r.Errorf("the ledger runs on %s and has read %q; want %s and %q", pod.Spec.NodeName, read, node, ledgerEntry)
	}
}

func (r *rig) addLocalVolume(node string) {
	r.Helper()
	here := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}
	must.Get(r.kube.CoreV1().PersistentVolumes().Create(r.Context(), &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "local"},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
			AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/var/mnt/data"}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{here}}},
			}},
		},
	}, metav1.CreateOptions{}))(r.T)
}

// annotate sets a Node's annotation to a value in JSON.
func (r *rig) annotate(node, key, value string) {
	r.Helper()
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %s}}}`, key, value)
	must.Get(r.kube.CoreV1().Nodes().Patch(r.Context(), node, types.MergePatchType, patch, metav1.PatchOptions{}))(r.T)
}

// awaitHeld waits until the controller reports that reason for leaving a node alone. "" stands for none.
func (r *rig) awaitHeld(node, reason string) {
	r.Helper()
	r.Eventually(fmt.Sprintf("%s to be held for %q", node, reason), func() string {
		status := must.Get(r.kube.CoreV1().ConfigMaps(controllerconfig.Namespace).Get(r.Context(), controllerconfig.StatusConfigMap, metav1.GetOptions{}))(r.T)
		report := must.Get(controllerconfig.ReadStatus[controllerconfig.RepairReport](status, controllerconfig.StatusRepair))(r.T)
		if report == nil {
			return "there is no report"
		}
		reasons := map[string]string{}
		for _, held := range report.Held {
			reasons[held.Node] = held.Reason
		}
		if reasons[node] != reason {
			return fmt.Sprintf("the report has %v", report.Held)
		}
		return ""
	})
}

// awaitEvent waits for an event about an object that has no namespace.
func (r *rig) awaitEvent(object, reason, words string) {
	r.Helper()
	r.Eventually("the event "+reason+" of "+object, func() string {
		only := metav1.ListOptions{FieldSelector: "involvedObject.name=" + object + ",reason=" + reason}
		events := must.Get(r.kube.CoreV1().Events("default").List(r.Context(), only))(r.T).Items
		if !slices.ContainsFunc(events, func(event corev1.Event) bool { return strings.Contains(event.Message, words) }) {
			return fmt.Sprintf("none of %d says %q", len(events), words)
		}
		return ""
	})
}
