//go:build linux

package controller

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"go.yaml.in/yaml/v3"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const (
	clusterName     = "auto"
	controllerImage = "registry.example.org/openstack-talos-controller:lab"
	pauseImage      = "registry.k8s.io/pause:3.10"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// rig is a user with a lab and a cluster of one control plane. Once a test has passed, `down` must leave nothing.
type rig struct {
	testenv.Env
	// cloud is the user's login.
	cloud *cloudview.Client
	// kube and dynamic are set by up and connect.
	kube    *kube.Client
	dynamic dynamic.Interface
	// file holds the top-level fields of cluster.yaml.
	file   map[string]yaml.Node
	before []string
}

// newRig builds the cluster, with more fields of cluster.yaml as for edit.
func newRig(t *testing.T, fields string) *rig {
	r := emptyRig(t, lab.Options{}, fields)
	r.up()
	return r
}

// emptyRig starts the lab and writes the file.
func emptyRig(t *testing.T, opts lab.Options, fields string) *rig {
	tier.Controller(t)
	opts.Cloud = os.Getenv("OPENSTACK_TALOS_TEST_CLOUD")
	r := &rig{Env: testenv.New(t, opts), file: map[string]yaml.Node{}}
	// With a password, the controller gets a credential of its own, and so meets its access rules.
	r.Environ["OS_CLOUD"] = "lab-password"
	r.cloud = r.Cloud("lab")
	r.before = r.inventory()
	r.WriteSecrets(testsecrets.New())
	r.edit("controlPlane: {count: 1, flavor: m1.medium}\nworkers: []\ncontroller: {image: " + controllerImage + "}")
	r.edit(fields)
	t.Cleanup(func() {
		if t.Failed() {
			r.explain()
		}
		if !t.Failed() || r.Simulator == nil {
			r.down()
		}
	})
	return r
}

// edit replaces top-level fields of cluster.yaml, and removes those that are null. A new `controller` needs its image.
func (r *rig) edit(fields string) {
	r.Helper()
	r.Must(yaml.Unmarshal([]byte(fields), &r.file))
	for key, value := range r.file {
		if value.Kind == 0 || value.Tag == "!!null" {
			delete(r.file, key)
		}
	}
	r.WriteCluster(clusterName, string(must.Get(yaml.Marshal(r.file))(r.T)))
}

// step runs a subtest that builds on those before it.
func (r *rig) step(name string, test func(*rig)) {
	r.Step(name, func(t *testing.T) {
		outer := r.T
		defer func() { r.T = outer }()
		r.T = t
		test(r)
	})
}

// exits runs a command of the plugin that has it, demands an exit code, and returns all that was printed.
func (r *rig) exits(code int, line string) string {
	r.Helper()
	args, plugin := strings.Fields(line), testenv.KubectlPlugin
	if slices.Contains([]string{"node", "etcd", "provision", "machineconfig", "image"}, args[0]) {
		plugin = testenv.TalosctlPlugin
	}
	stdout, stderr := r.Exits(code, plugin, args...)
	return stdout + stderr
}

func (r *rig) run(line string) string {
	r.Helper()
	return r.exits(0, line)
}

// up applies the file.
func (r *rig) up() string {
	r.Helper()
	line := "up --yes --no-verify"
	if r.kube == nil {
		line += " --secrets secrets.yaml"
	}
	printed := r.run(line)
	r.connect()
	return printed
}

// connect makes the clients anew from the user's kubeconfig.
func (r *rig) connect() {
	r.Helper()
	r.kube = r.Kube()
	r.dynamic = must.Get(dynamic.NewForConfig(r.kube.Config))(r.T)
}

// down deletes the cluster, and demands that the project is as it was.
func (r *rig) down() {
	r.Helper()
	r.ClearFaults()
	if !slices.Equal(r.inventory(), r.before) {
		r.run("down --yes --delete-volumes")
	}
	if now := r.inventory(); !slices.Equal(now, r.before) {
		r.Errorf("the project held %q, and now holds %q", r.before, now)
	}
}

func (r *rig) inventory() []string {
	r.Helper()
	return must.Get(r.cloud.Inventory(context.Background()))(r.T)
}

// holds maps the IDs of the resources of a kind, such as server or port, that are named after a node of the pool to their names.
func (r *rig) holds(kind, pool string) map[string]string {
	r.Helper()
	found := map[string]string{}
	for _, line := range r.inventory() {
		if words := append(strings.SplitN(line, " ", 3), ""); words[0] == kind && strings.HasPrefix(words[2], clusterName+"-"+pool+"-") {
			found[words[1]] = words[2]
		}
	}
	return found
}

// nodes lists the Nodes of a pool, fixed and scaled.
func (r *rig) nodes(pool string) []corev1.Node {
	r.Helper()
	return slices.DeleteFunc(must.Get(r.kube.Nodes(r.Context()))(r.T), func(node corev1.Node) bool {
		return !strings.HasPrefix(node.Name, clusterName+"-"+pool+"-")
	})
}

// awaitPool waits until a pool has that many servers, ports and Nodes, all of them Ready, and returns the Nodes.
func (r *rig) awaitPool(pool string, count int) (nodes []corev1.Node) {
	r.Helper()
	r.Eventually(fmt.Sprintf("%d nodes in the pool %s", count, pool), func() string {
		nodes = r.nodes(pool)
		ready := slices.DeleteFunc(slices.Clone(nodes), func(node corev1.Node) bool {
			return node.DeletionTimestamp != nil || !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
				return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
			})
		})
		if len(nodes) != count || len(ready) != count {
			return fmt.Sprintf("%d of %d Nodes are Ready", len(ready), len(nodes))
		}
		if machines, ports := r.holds("server", pool), r.holds("port", pool); len(machines) != count || len(ports) != count {
			return fmt.Sprintf("there are the servers %v and the ports %v", machines, ports)
		}
		return ""
	})
	return nodes
}

// karpenter returns the client of nodeclaims or nodepools.
func (r *rig) karpenter(kind string) dynamic.ResourceInterface {
	return r.dynamic.Resource(schema.GroupVersionResource{Group: "karpenter.sh", Version: "v1", Resource: kind})
}

func (r *rig) nodeClaims() []unstructured.Unstructured {
	r.Helper()
	return must.Get(r.karpenter("nodeclaims").List(r.Context(), metav1.ListOptions{}))(r.T).Items
}

// deploy creates a Deployment of pause pods in the namespace default, each of which requests that much CPU.
func (r *rig) deploy(name string, replicas int32, cpu string, changes ...func(*corev1.PodSpec)) {
	r.Helper()
	labels := map[string]string{"app": name}
	pod := corev1.PodSpec{Containers: []corev1.Container{{
		Name: name, Image: pauseImage, Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu)}},
	}}}
	for _, change := range changes {
		change(&pod)
	}
	must.Get(r.kube.AppsV1().Deployments("default").Create(r.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
		},
	}, metav1.CreateOptions{}))(r.T)
}

// resize sets a Deployment's replicas.
func (r *rig) resize(name string, replicas int) {
	r.Helper()
	patch := fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, replicas)
	must.Get(r.kube.AppsV1().Deployments("default").Patch(r.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{}))(r.T)
}

// awaitPods waits until a Deployment has that many pods, all of them Ready, and returns them.
func (r *rig) awaitPods(name string, count int) (pods []corev1.Pod) {
	r.Helper()
	r.Eventually(fmt.Sprintf("%d pods of %s", count, name), func() string {
		pods = must.Get(r.kube.CoreV1().Pods("default").List(r.Context(), metav1.ListOptions{LabelSelector: "app=" + name}))(r.T).Items
		for _, pod := range pods {
			if pod.DeletionTimestamp != nil || !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
			}) {
				return fmt.Sprintf("%s on the node %q is %s, with %v", pod.Name, pod.Spec.NodeName, pod.Status.Phase, pod.Status.Conditions)
			}
		}
		if len(pods) != count {
			return fmt.Sprintf("there are %d", len(pods))
		}
		return ""
	})
	return pods
}

// serverID returns the ID of a Node's server.
func serverID(node corev1.Node) string { return node.Status.NodeInfo.SystemUUID }

// hang silences a node's kubelet and Talos until ClearFaults, while Nova says ACTIVE.
func (r *rig) hang(node corev1.Node) {
	r.Helper()
	r.Must(r.Fault(fault.NodeHung, serverID(node)))
}

// wreck puts a node's server into ERROR.
func (r *rig) wreck(node corev1.Node) {
	r.Helper()
	r.Must(servers.ResetState(r.Context(), r.Cloud("lab-admin").Compute, serverID(node), servers.StateError).ExtractErr())
}

// controllerCalls returns the controller's calls to the simulator since its ResetCalls.
func (r *rig) controllerCalls() []simulator.Call {
	return slices.DeleteFunc(r.Simulator.Calls(), func(call simulator.Call) bool { return !lab.ControllerCall(call) })
}

// controllerLog returns what all the controller's processes have printed.
func (r *rig) controllerLog() string {
	var all strings.Builder
	for _, path := range r.Controller.Logs() {
		fmt.Fprintf(&all, "==> %s\n%s", path, must.Get(os.ReadFile(path))(r.T))
	}
	return all.String()
}

// explain prints what tells why a test has failed.
func (r *rig) explain() {
	log := r.controllerLog()
	r.Logf("the end of the controller's log:\n%s", log[max(0, len(log)-30000):])
	if r.dynamic == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	claims, err := r.karpenter("nodeclaims").List(ctx, metav1.ListOptions{})
	if err != nil {
		if !apierrors.IsNotFound(err) {
			r.Logf("the NodeClaims cannot be read: %v", err)
		}
		return
	}
	for _, claim := range claims.Items {
		r.Logf("NodeClaim %s, with the labels %v: %v", claim.GetName(), claim.GetLabels(), claim.Object["status"])
	}
}
