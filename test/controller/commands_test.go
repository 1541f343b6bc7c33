//go:build linux

package controller

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const poolFromZero = "workers: [{name: web, count: 0, flavor: m1.small, autoscale: {max: 3}}]"

// printedJSON runs a command of the kubectl plugin that must succeed, and decodes its result.
func printedJSON[T any](r *rig, line string) (result T) {
	r.Helper()
	stdout, _ := r.Exits(0, testenv.KubectlPlugin, strings.Fields(line+" -o json")...)
	r.Must(json.Unmarshal([]byte(stdout), &result))
	return result
}

// prints runs a command, and demands an exit code and some phrases.
func (r *rig) prints(code int, line string, phrases ...string) {
	r.Helper()
	printed := r.exits(code, line)
	for _, phrase := range phrases {
		if !strings.Contains(printed, phrase) {
			r.Errorf("%s does not say %q:\n%s", line, phrase, printed)
		}
	}
}

// awaitStatus waits until `status` has nothing against a test, which says what it lacks.
func (r *rig) awaitStatus(what string, test func(api.Status) bool) {
	r.Helper()
	r.Eventually(what, func() string {
		if status := printedJSON[api.Status](r, "status"); !test(status) {
			return fmt.Sprintf("it is %s (%s), with the pools %+v", status.State, status.Reason, status.Pools)
		}
		return ""
	})
}

func (r *rig) bundleFiles(name string) map[string]string {
	r.Helper()
	file := must.Get(os.Open(r.Path(name)))(r.T)
	defer file.Close()
	archive, files := tar.NewReader(must.Get(gzip.NewReader(file))(r.T)), map[string]string{}
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		r.Must(err)
		files[header.Name] = string(must.Get(io.ReadAll(archive))(r.T))
	}
}

func TestCommandsBesideScaledNodes(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	r := emptyRig(t, lab.Options{}, poolFromZero)
	var node corev1.Node

	r.step("up grows a pool from zero for its checks", func(r *rig) {
		result := printedJSON[api.UpResult](r, "up --yes --secrets secrets.yaml")
		r.connect()
		if len(result.Proofs) != 3 || slices.ContainsFunc(result.Proofs, func(c api.CheckResult) bool { return c.Outcome != api.CheckPassed }) {
			r.Fatalf("the checks: %+v", result.Proofs)
		}
		node = r.awaitPool("web", 1)[0]
		if on := result.Proofs[2].Volume.WrittenOn; on != node.Name {
			r.Errorf("the volume was written on %s, and not on %s", on, node.Name)
		}
		r.deploy("app", 1, "600m")
		r.awaitPods("app", 1)
	})

	r.step("plan, status and doctor show the node and find no fault", func(r *rig) {
		want := []api.Pool{{Name: "web", Scaled: 1, Max: 3}}
		r.awaitStatus("the node to be initialised", func(s api.Status) bool { return slices.Equal(s.Pools, want) })
		status := printedJSON[api.Status](r, "status")
		scaled := status.Nodes[len(status.Nodes)-1]
		if status.State != api.StateRunning || !status.Controller.Running || len(status.Drift.Changes) > 0 || status.Drift.Problem != "" ||
			!scaled.Scaled || scaled.Phase != api.PhaseRunning || scaled.Address == "" || scaled.Flavor != "m1.small" {
			r.Errorf("the status is %+v, with the drift %+v", status, status.Drift)
		}
		r.prints(0, "status", "SCALED", "web has 1 of at most 3 nodes")
		r.prints(0, "plan --exit-code", "No changes.", "Pool web has 1 of at most 3 nodes: 0 fixed, 1 scaled")
		r.prints(0, "verify-nodes", node.Name)
		r.prints(0, "node console "+scaled.Address, "[talos]")
		r.prints(0, "doctor --bundle bundle.tgz", "No fault found", "controller")
		files := r.bundleFiles("bundle.tgz")
		all := fmt.Sprint(files)
		if !strings.Contains(files["doctor/controller/state.json"], node.Name) || !strings.Contains(all, "doctor/controller/openstack-talos-controller-") {
			r.Errorf("the bundle lacks the controller's state or its log: %s", files["doctor/controller/state.json"])
		}
	})

	r.step("up has nothing to do, also while a node comes", func(r *rig) {
		r.resize("app", 2)
		if result := printedJSON[api.UpResult](r, "up --no-verify"); len(result.Changes) > 0 {
			r.Errorf("it changed %+v", result.Changes)
		}
		r.awaitStatus("a second node", func(s api.Status) bool {
			if s.State != api.StateRunning {
				r.Errorf("while the node starts, the cluster is %s: %s", s.State, s.Reason)
			}
			return slices.Equal(s.Pools, []api.Pool{{Name: "web", Scaled: 2, Max: 3}})
		})
	})

	r.step("node replace goes through the NodeClaim, and guards local data", func(r *rig) {
		r.prints(1, "node reboot --yes "+node.Name, "node replace "+node.Name)
		here := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Name}}
		must.Get(r.kube.CoreV1().PersistentVolumes().Create(r.Context(), &corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: "scratch"},
			Spec: corev1.PersistentVolumeSpec{
				Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
				AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/var/scratch"}},
				NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
					NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{here}}},
				}},
			},
		}, metav1.CreateOptions{}))(r.T)
		r.prints(1, "node replace --yes "+node.Name, "destroys the local PersistentVolume scratch", "--delete-local-data")
		r.prints(0, "node replace --yes --delete-local-data "+node.Name, "is replaced")
		if _, left := r.holds("server", "web")[serverID(node)]; left {
			r.Errorf("the server of %s is still there", node.Name)
		}
		r.awaitPods("app", 2)
		r.awaitPool("web", 2)
	})

	r.step("a shortage is told with its next step, and does not stop up", func(r *rig) {
		if r.Simulator == nil {
			r.Skip("only the simulator's hosts can be filled")
		}
		r.Simulator.FillHosts(func(string, string) bool { return true })
		r.resize("app", 3)
		r.awaitStatus("the shortage", func(s api.Status) bool { return s.State == api.StateDegraded && s.Faults[0].Code == api.NoValidHost })
		r.prints(1, "doctor", "[NoValidHost]", "autoscale.flavors")
		r.prints(0, "plan --exit-code", "No changes.")
	})
}

func TestScaledNodesFollowAnUpgradeOfKubernetes(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	r := newRig(t, poolFromZero+"\nkubernetes: {version: 1.34.1}")
	r.deploy("app", 1, "600m")
	r.awaitPods("app", 1)
	old := r.awaitPool("web", 1)[0]

	r.edit("kubernetes: {version: 1.35.0}")
	r.up()
	var successor corev1.Node
	r.Eventually("a successor", func() string {
		nodes := r.nodes("web")
		if len(nodes) != 1 || nodes[0].Name == old.Name {
			return fmt.Sprintf("the pool has %d Nodes", len(nodes))
		}
		successor = nodes[0]
		return ""
	})
	r.awaitPods("app", 1)
	if config := r.run("machineconfig " + successor.Name); !strings.Contains(config, "kubelet:v1.35.0") {
		r.Errorf("%s does not have the new kubelet", successor.Name)
	}
	// A static pod that changes gets a new mirror pod, so that one's age tells when the control plane was upgraded.
	options := metav1.ListOptions{LabelSelector: "tier=control-plane"}
	pods := must.Get(r.kube.CoreV1().Pods(metav1.NamespaceSystem).List(r.Context(), options))(t).Items
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !strings.HasSuffix(pod.Spec.Containers[0].Image, ":v1.35.0") })
	claimed := r.nodeClaims()[0].GetCreationTimestamp()
	if len(pods) < 3 || slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return claimed.Before(&pod.CreationTimestamp) }) {
		t.Errorf("the successor was asked for at %s, before all of these %d pods of the control plane were upgraded", claimed, len(pods))
	}
	r.prints(0, "plan --exit-code", "No changes.")
}
