//go:build linux

package controller

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/quotasets"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestScaleFromZero(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	const role = "node-role.kubernetes.io/web"
	r := newRig(t, `workers: [{name: web, count: 0, flavor: m1.small, labels: {`+role+`: ""}, taints: ["web=only:NoSchedule"],
  autoscale: {max: 3, flavors: [m1.large, m1.small, m1.medium], idleAfter: 5s}}]`)
	idle := r.inventory()

	r.deploy("web", 1, "1500m", func(pod *corev1.PodSpec) {
		pod.NodeSelector, pod.Tolerations = map[string]string{role: ""}, []corev1.Toleration{{Key: "web", Operator: corev1.TolerationOpExists}}
	})
	r.awaitPods("web", 1)
	node := r.awaitPool("web", 1)[0]
	tainted := slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.ToString() == "web=only:NoSchedule" })
	if node.Labels[corev1.LabelInstanceTypeStable] != "m1.medium" || !tainted {
		t.Errorf("the node has the labels %v and the taints %v", node.Labels, node.Spec.Taints)
	}
	promised, _, _ := unstructured.NestedStringMap(r.nodeClaims()[0].Object, "status", "allocatable")
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods} {
		if has := node.Status.Allocatable[name]; has.Cmp(resource.MustParse(promised[string(name)])) < 0 {
			t.Errorf("the claim promised %v, and the node has %v", promised, node.Status.Allocatable)
		}
	}
	tokens := must.Get(r.kube.CoreV1().Secrets("kube-system").List(t.Context(), metav1.ListOptions{LabelSelector: "openstack-talos/joining"}))(t)
	if len(tokens.Items) > 0 {
		t.Errorf("the node has joined, and %s stays", tokens.Items[0].Name)
	}
	if strings.Contains(r.controllerLog(), "missing taint") {
		t.Error("the node has registered without Karpenter's taint")
	}
	r.run("plan --exit-code")

	r.resize("web", 0)
	r.awaitPool("web", 0)
	r.Eventually("nothing to be left", func() string {
		if now, claims := r.inventory(), r.nodeClaims(); !slices.Equal(now, idle) || len(claims) > 0 {
			return fmt.Sprintf("there are %d claims, and the project holds %q in place of %q", len(claims), now, idle)
		}
		return ""
	})
}

func TestScaleAroundShortages(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	r := emptyRig(t, lab.Options{Shape: "zones-match"},
		"workers: [{name: web, count: 0, flavor: m1.small, autoscale: {max: 9, flavors: [m1.small, m1.medium, m1.large], idleAfter: 1h}}]")
	r.up()

	r.step("a server fails after its launch", func(r *rig) {
		r.Simulator.SetDelays(simulator.Delays{Spawn: time.Hour})
		r.deploy("first", 1, "800m")
		var failing string
		r.Eventually("a claim to be launched", func() string {
			for _, claim := range r.nodeClaims() {
				failing = claim.GetAnnotations()["openstack-talos/node"]
			}
			if failing == "" {
				return "none is"
			}
			return ""
		})
		r.Simulator.SetDelays(simulator.Delays{})
		r.Must(r.Simulator.SetServerStatus(failing, "ERROR", "The image cannot be read."))
		r.awaitPlace("first", "m1.small az2")
		r.awaitClass("web", "reason:BuildFailed", "The image cannot be read.")
		r.awaitPool("web", 1)
	})
	r.step("a pod goes where its volume is", func(r *rig) {
		// The cheapest node would be an m1.small in az2.
		r.pinVolume("ledger", "topology.cinder.csi.openstack.org/zone", "az1")
		r.deploy("ledger", 1, "800m", mounts("ledger"))
		r.awaitPlace("ledger", "m1.medium az1")
		r.deploy("filler", 1, "1")
		r.awaitPlace("filler", "m1.medium az1")
	})
	r.step("no valid host", func(r *rig) {
		r.Simulator.FillHosts(func(flavor, zone string) bool { return flavor == "m1.small" || zone == "az1" })
		defer r.Simulator.FillHosts(nil)
		r.deploy("cache", 1, "800m")
		r.awaitPlace("cache", "m1.medium az2")
		r.awaitAnyEvent("NoValidHost", "m1.small")
		r.awaitClass("web", "flavor:m1.small", "reason:NoValidHost", "zone:az2")
		r.awaitPool("web", 3)
	})
	r.step("a full quota", func(r *rig) {
		limit := func(cores int) {
			r.Must(quotasets.Update(r.Context(), r.Cloud("lab-admin").Compute, r.Simulator.ProjectID(), quotasets.UpdateOpts{Cores: &cores}).Err)
		}
		// Seven cores are in use. Both pods would share an m1.large, and one m1.medium is allowed.
		limit(9)
		r.deploy("batch", 2, "1500m")
		r.awaitAnyEvent("QuotaExceeded", "m1.large")
		r.awaitClass("web", "reason:QuotaExceeded")
		r.awaitPool("web", 4)
		r.resize("batch", 1)
		r.awaitPlace("batch", "m1.medium az1")
		if printed := r.exits(1, "doctor"); !strings.Contains(printed, "m1.large") {
			r.Errorf("doctor does not tell of the shortage:\n%s", printed)
		}
	})
}

func TestScaleWithinMax(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	pool := func(most int, labels string) string {
		return fmt.Sprintf("workers: [{name: web, count: 0, flavor: m1.small, labels: {%s}, autoscale: {max: %d, idleAfter: 1h}}]", labels, most)
	}
	r := newRig(t, pool(2, ""))

	r.step("a burst stops at max", func(r *rig) {
		r.deploy("web", 6, "800m")
		r.awaitPool("web", 2)
		r.awaitAnyEvent("FailedScheduling", "limits")
		if claims := r.nodeClaims(); len(claims) != 2 {
			r.Errorf("there are %d claims", len(claims))
		}
		r.resize("web", 2)
		r.awaitPods("web", 2)
	})
	var kept string
	r.step("a change rolls the pool at its max, but for local data", func(r *rig) {
		kept = r.nodes("web")[0].Name
		r.pinVolume("scratch", corev1.LabelHostname, kept)
		r.awaitHold(kept, "true")
		r.edit(pool(2, "version: new"))
		r.up()
		r.Eventually("the other node to be replaced", func() string {
			versions := map[bool]string{}
			nodes := r.nodes("web")
			for _, node := range nodes {
				versions[node.Name == kept] = node.Labels["version"]
			}
			if len(nodes) != 2 || !maps.Equal(versions, map[bool]string{true: "", false: "new"}) {
				return fmt.Sprint(len(nodes), " nodes have the versions ", versions)
			}
			return ""
		})
		r.awaitAnyEvent("DisruptionBlocked", "do-not-disrupt")
		r.awaitPods("web", 2)
	})
	r.step("a lower max waits for the budget", func(r *rig) {
		lift := r.forbidEvictions("web")
		r.edit(pool(1, "version: new"))
		r.up()
		r.awaitAnyEvent("AboveMax", "pdb")
		r.awaitPool("web", 2)
		lift()
		if left := r.awaitPool("web", 1)[0].Name; left != kept {
			r.Errorf("%s is left, and the data is on %s", left, kept)
		}
	})
	r.step("local data outlasts its claim's deletion until it is given up", func(r *rig) {
		r.resize("web", 0)
		claim := r.nodeClaims()[0].GetName()
		r.Must(r.karpenter("nodeclaims").Delete(r.Context(), claim, metav1.DeleteOptions{}))
		r.awaitAnyEvent("LocalData", "scratch")
		if servers := r.holds("server", "web"); len(servers) != 1 {
			r.Errorf("the servers are %v", servers)
		}
		r.merge(r.karpenter("nodeclaims"), claim, `{"metadata": {"annotations": {"openstack-talos/delete-local-data": "true"}}}`)
		r.awaitPool("web", 0)
	})
}

func TestScaleHoldsIdleNodes(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	r := newRig(t, "workers: [{name: web, count: 0, flavor: m1.small, autoscale: {max: 3, idleAfter: 5s}}]")
	for _, name := range []string{"data", "idle", "budget"} {
		r.deploy(name, 1, "800m")
	}
	data, budget := r.awaitPods("data", 1)[0].Spec.NodeName, r.awaitPods("budget", 1)[0].Spec.NodeName
	r.awaitPods("idle", 1)
	r.pinVolume("scratch", corev1.LabelHostname, data)
	r.awaitHold(data, "true")
	r.forbidEvictions("budget")
	r.resize("data", 0)
	r.resize("idle", 0)
	// Without its budget, that pod would move to the node with the data.
	r.awaitAnyEvent("DisruptionBlocked", "Pdb")
	for _, node := range r.awaitPool("web", 2) {
		if node.Name != data && node.Name != budget {
			t.Errorf("%s is left in place of %s or %s", node.Name, data, budget)
		}
	}
	r.Must(r.kube.CoreV1().PersistentVolumeClaims("default").Delete(t.Context(), "scratch", metav1.DeleteOptions{}))
	r.Must(r.kube.CoreV1().PersistentVolumes().Delete(t.Context(), "scratch", metav1.DeleteOptions{}))
	r.awaitHold(data, "")
	if left := r.awaitPool("web", 1)[0].Name; left != budget {
		t.Errorf("%s is left in place of %s", left, budget)
	}

	// Nothing would make a pod without a controller again.
	pods := r.kube.CoreV1().Pods("default")
	lone := &corev1.Pod{Spec: corev1.PodSpec{NodeName: budget, Containers: []corev1.Container{{Name: "lone", Image: pauseImage}}}}
	lone.Name = "lone"
	must.Get(pods.Create(t.Context(), lone, metav1.CreateOptions{}))(t)
	r.awaitHold(budget, "true")
	r.Must(pods.Delete(t.Context(), lone.Name, metav1.DeleteOptions{}))
	r.awaitHold(budget, "")

	// A volume of Longhorn has no affinity, though its replicas lie on nodes.
	r.applyText(longhornReplicas)
	r.applyText(fmt.Sprintf(longhornVolume, budget))
	r.awaitHold(budget, "true")
}

const longhornReplicas = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: replicas.longhorn.io}, spec: {
  group: longhorn.io, scope: Namespaced, names: {kind: Replica, plural: replicas},
  versions: [{name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`

const longhornVolume = `{apiVersion: v1, kind: List, items: [
  {apiVersion: longhorn.io/v1beta2, kind: Replica, metadata: {name: shared-r-1, labels: {longhornnode: %s}}},
  {apiVersion: v1, kind: PersistentVolume, metadata: {name: shared}, spec: {
    capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: driver.longhorn.io, volumeHandle: shared}}}]}`

// applyText gives kubectl a manifest, again while the API does not serve its kinds yet.
func (r *rig) applyText(manifest string) {
	r.Helper()
	r.WriteFile("manifest.yaml", "---\n"+manifest)
	r.Eventually("kubectl apply", func() string {
		if code, _, stderr := r.Try("kubectl", "apply", "-f", "manifest.yaml"); code != 0 {
			return stderr
		}
		return ""
	})
}

// The CCM writes its regional provider IDs here.
func TestScaleOwnNodePools(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	const web = "{name: web, count: 0, flavor: m1.small, autoscale: {max: 2, idleAfter: 1h}}"
	r := newRig(t, "workers: ["+web+"]\nccm: {values: {extraEnv: [{name: OS_CCM_REGIONAL, value: 'true'}]}}")
	class := func(name, spec string) {
		r.create(r.nodeClasses(), "{apiVersion: karpenter.openstack-talos/v1, kind: OpenStackNodeClass, metadata: {name: "+name+"}, spec: "+spec+"}")
	}
	limitIs := func(pool, want string) {
		r.Eventually("the limits of "+pool, func() string {
			object, err := r.karpenter("nodepools").Get(r.Context(), pool, metav1.GetOptions{})
			if err != nil {
				return err.Error()
			}
			limits, _, _ := unstructured.NestedMap(object.Object, "spec", "limits")
			return strings.TrimPrefix(fmt.Sprint(limits), want)
		})
	}

	r.step("a class says why it is not ready", func(r *rig) {
		class("no-pool", "{pool: wbe}")
		class("no-flavor", "{pool: web, flavors: [m1.smal]}")
		r.awaitClass("no-pool", "status:False", "PoolNotFound")
		r.awaitClass("no-flavor", "status:False", "FlavorNotFound", "m1.smal")
	})
	r.step("an edit of our NodePool is taken back", func(r *rig) {
		limitIs("web", "map[nodes:2]")
		r.merge(r.karpenter("nodepools"), "web", `{"spec": {"limits": {"nodes": "9", "cpu": "1"}}}`)
		limitIs("web", "map[nodes:2]")
	})
	r.step("a NodePool of the user's", func(r *rig) {
		class("big", "{pool: web, flavors: [m1.large]}")
		r.create(r.karpenter("nodepools"), `{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: batch}, spec: {limits: {cpu: "40"},
  disruption: {consolidateAfter: Never}, template: {metadata: {labels: {work: batch}}, spec: {
    requirements: [{key: topology.kubernetes.io/zone, operator: In, values: [az2]}],
    nodeClassRef: {group: karpenter.openstack-talos, kind: OpenStackNodeClass, name: big}}}}}`)
		r.deploy("batch", 1, "100m", func(pod *corev1.PodSpec) { pod.NodeSelector = map[string]string{"work": "batch"} })
		r.awaitPlace("batch", "m1.large az2")
		if id := r.awaitPool("web", 1)[0].Spec.ProviderID; strings.HasPrefix(id, "openstack:///") {
			r.Errorf("the provider ID %s has no region", id)
		}
	})
	r.step("it is not taken over", func(r *rig) {
		r.edit("workers: [" + web + ", {name: batch, count: 0, flavor: m1.small, autoscale: {max: 1}}]")
		r.up()
		r.awaitAnyEvent("NameTaken", "autoscale")
		limitIs("batch", "map[cpu:40]")
	})
	r.step("a server that has lost its claim is drained and deleted", func(r *rig) {
		lost, claims := r.nodes("web")[0].Name, r.karpenter("nodeclaims")
		claim := r.nodeClaims()[0].GetName()
		// As after a restore, neither the claim nor the Node's finalizer leads to the server.
		r.merge(r.dynamic.Resource(corev1.SchemeGroupVersion.WithResource("nodes")), lost, `{"metadata": {"ownerReferences": null}}`)
		must.Get(claims.Patch(r.Context(), claim, types.MergePatchType, []byte(`{"status": {"providerID": "lost"}}`), metav1.PatchOptions{}, "status"))(r.T)
		r.Must(claims.Delete(r.Context(), claim, metav1.DeleteOptions{}))
		r.Eventually("the server to go", func() string {
			if slices.Contains(slices.Collect(maps.Values(r.holds("server", "web"))), lost) {
				return "it is there"
			}
			return ""
		})
		r.awaitPlace("batch", "m1.large az2")
		r.awaitPool("web", 1)
	})
	r.step("a node goes without its class", func(r *rig) {
		r.Must(r.nodeClasses().Delete(r.Context(), "big", metav1.DeleteOptions{}))
		r.Must(r.karpenter("nodepools").Delete(r.Context(), "batch", metav1.DeleteOptions{}))
		r.awaitPool("web", 0)
		limitIs("batch", "map[nodes:1]")
	})
	r.step("a node with local data does not expire", func(r *rig) {
		r.Must(r.kube.AppsV1().Deployments("default").Delete(r.Context(), "batch", metav1.DeleteOptions{}))
		r.create(r.karpenter("nodeclaims"), `{apiVersion: karpenter.sh/v1, kind: NodeClaim, metadata: {name: brief}, spec: {expireAfter: 30s,
  requirements: [], nodeClassRef: {group: karpenter.openstack-talos, kind: OpenStackNodeClass, name: web}}}`)
		r.pinVolume("scratch", corev1.LabelHostname, r.awaitPool("web", 1)[0].Name)
		r.awaitAnyEvent("LocalData", "scratch")
		if claim := r.nodeClaims()[0]; claim.GetDeletionTimestamp() != nil {
			r.Error("the claim is being deleted")
		}
	})
}

func (r *rig) nodeClasses() dynamic.ResourceInterface {
	return r.dynamic.Resource(schema.GroupVersionResource{Group: "karpenter.openstack-talos", Version: "v1", Resource: "openstacknodeclasses"})
}

func (r *rig) create(kind dynamic.ResourceInterface, text string) {
	r.Helper()
	object := &unstructured.Unstructured{}
	r.Must(yaml.Unmarshal([]byte(text), object))
	must.Get(kind.Create(r.Context(), object, metav1.CreateOptions{}))(r.T)
}

func (r *rig) merge(kind dynamic.ResourceInterface, name, patch string) {
	r.Helper()
	must.Get(kind.Patch(r.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))(r.T)
}

// pinVolume makes a PersistentVolume and its claim, which only nodes with that label can mount.
func (r *rig) pinVolume(name, label, value string) {
	r.Helper()
	const size = "accessModes: [ReadWriteOnce], storageClassName: '', "
	source := "local: {path: /var/mnt/data}"
	if label != corev1.LabelHostname {
		source = "nfs: {server: nfs.example.org, path: /data}"
	}
	r.create(r.dynamic.Resource(corev1.SchemeGroupVersion.WithResource("persistentvolumes")), fmt.Sprintf(
		"{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {"+size+"capacity: {storage: 1Gi}, %s, "+
			"nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: %s, operator: In, values: [%s]}]}]}}}}", name, source, label, value))
	r.create(r.dynamic.Resource(corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims")).Namespace("default"), fmt.Sprintf(
		"{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %[1]s}, spec: {"+size+"volumeName: %[1]s, resources: {requests: {storage: 1Gi}}}}", name))
}

func mounts(claim string) func(*corev1.PodSpec) {
	return func(pod *corev1.PodSpec) {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Volumes = []corev1.Volume{{Name: "data", VolumeSource: source}}
	}
}

// forbidEvictions gives a Deployment a budget that allows none, and returns what deletes it.
func (r *rig) forbidEvictions(name string) (lift func()) {
	r.Helper()
	budgets := r.kube.PolicyV1().PodDisruptionBudgets("default")
	must.Get(budgets.Create(r.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MaxUnavailable: new(intstr.FromInt(0)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": name}},
		},
	}, metav1.CreateOptions{}))(r.T)
	return func() { r.Must(budgets.Delete(r.Context(), name, metav1.DeleteOptions{})) }
}

// awaitPlace waits for a Deployment's only pod, and checks the flavor and the zone of its node.
func (r *rig) awaitPlace(name, want string) {
	r.Helper()
	node := must.Get(r.kube.CoreV1().Nodes().Get(r.Context(), r.awaitPods(name, 1)[0].Spec.NodeName, metav1.GetOptions{}))(r.T)
	if got := node.Labels[corev1.LabelInstanceTypeStable] + " " + node.Labels[corev1.LabelTopologyZone]; got != want {
		r.Errorf("%s runs on %s, and not on %s", name, got, want)
	}
}

// awaitHold waits for the value of a Node's annotation do-not-disrupt.
func (r *rig) awaitHold(name, want string) {
	r.Helper()
	r.Eventually("do-not-disrupt="+want, func() string {
		node := must.Get(r.kube.CoreV1().Nodes().Get(r.Context(), name, metav1.GetOptions{}))(r.T)
		if node.Annotations["karpenter.sh/do-not-disrupt"] != want {
			return fmt.Sprint("the annotations are ", node.Annotations)
		}
		return ""
	})
}

// awaitClass waits until a node class's status, as Go prints it, has all the words.
func (r *rig) awaitClass(name string, words ...string) {
	r.Helper()
	r.Eventually(fmt.Sprint("the class ", name, " to have ", words), func() string {
		status := fmt.Sprint(must.Get(r.nodeClasses().Get(r.Context(), name, metav1.GetOptions{}))(r.T).Object["status"])
		if slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(status, word) }) {
			return "its status is " + status
		}
		return ""
	})
}

// awaitAnyEvent waits for an event about any object.
func (r *rig) awaitAnyEvent(reason, words string) {
	r.Helper()
	r.Eventually("an event "+reason+" about "+words, func() string {
		var messages []string
		for _, event := range must.Get(r.kube.CoreV1().Events("").List(r.Context(), metav1.ListOptions{FieldSelector: "reason=" + reason}))(r.T).Items {
			if strings.Contains(event.Message, words) {
				return ""
			}
			messages = append(messages, event.Message)
		}
		return fmt.Sprintf("there are only %q", messages)
	})
}
