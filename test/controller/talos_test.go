//go:build linux

package controller

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// realTalosFields are laid over those of examples/demo-talos.
const realTalosFields = `
kubernetes: {version: 1.34.3, kubeletCertificates: true}
workers: [{name: web, count: 0, flavor: m1.small, disk: 20, labels: {example.com/pool: web}, autoscale: {max: 1, idleAfter: 30s}}]
controller: {image: "registry.lab.test:5000/openstack-talos-controller:lab"}
backup: {schedule: "17 3 * * *", to: "swift://backups/talos"}`

func TestRealTalosRunsTheController(t *testing.T) {
	tier.Talos(t)
	// As a subtest, it is left out of a run that asks only for RealTalos/boot.
	t.Run("pod", controllerOnRealTalos)
}

func controllerOnRealTalos(t *testing.T) {
	if out, err := exec.CommandContext(t.Context(), "make", "-C", "../..", "talos-controller").CombinedOutput(); err != nil {
		t.Fatalf("building the image: %v\n%s", err, out)
	}
	_, example, _ := strings.Cut(string(must.Get(os.ReadFile("../../examples/demo-talos/cluster.yaml"))(t)), "name: demo\n")
	r := emptyRig(t, lab.Options{Nodes: lab.Talos, Progress: os.Stderr}, example)
	r.Timeout = 25 * time.Minute
	r.edit(realTalosFields)
	t.Cleanup(func() {
		if t.Failed() {
			r.explainRealTalos()
		}
	})
	t.Log(r.up())

	r.step("a backup is stored", func(r *rig) {
		if b := r.backupStatus(0).Backup; b.URL == "" || b.Problem != "" || b.URL != r.backupReport().URL {
			r.Errorf("the store has %+v, and the controller reports %+v", b, r.backupReport())
		}
	})

	var worker, pod string
	r.step("a Deployment grows the pool from zero", func(r *rig) {
		r.awaitPool("web", 0)
		r.deploy("web", 1, "100m", func(pod *corev1.PodSpec) {
			pod.NodeSelector, pod.TerminationGracePeriodSeconds = map[string]string{"example.com/pool": "web"}, new(int64(1))
			pod.Containers[0].Image = "registry.lab.test:5000/busybox"
			pod.Containers[0].Command = []string{"sh", "-c", "echo scaled; sleep 86400"}
		})
		pod = r.awaitPods("web", 1)[0].Name
		node := r.awaitPool("web", 1)[0]
		worker = node.Name
		// The lab's build leaves os-release empty for the kubelet, so Talos itself is asked.
		client := r.Talos()
		defer client.Close()
		boot := must.Get(client.Node(kube.InternalIPs(node)[0]).Boot(r.Context()))(r.T)
		if !boot.Done() || len(r.nodeClaims()) != 1 {
			r.Errorf("%s is %s, and there are %d NodeClaims", worker, boot, len(r.nodeClaims()))
		}
	})

	r.step("its kubelet gets a certificate", func(r *rig) {
		// A kubelet that waits for its certificate serves no logs.
		must.Eventually(r.T, "the pod's log", r.Timeout, func(ctx context.Context) error {
			return r.kube.CoreV1().Pods("default").GetLogs(pod, &corev1.PodLogOptions{}).Do(ctx).Error()
		})
		requests := must.Get(r.kube.CertificatesV1().CertificateSigningRequests().List(r.Context(), metav1.ListOptions{}))(r.T).Items
		if !slices.ContainsFunc(requests, func(request certificatesv1.CertificateSigningRequest) bool {
			return request.Spec.SignerName == certificatesv1.KubeletServingSignerName && request.Spec.Username == "system:node:"+worker &&
				len(request.Status.Certificate) > 0
		}) {
			r.Errorf("none of %d requests has given %s a serving certificate", len(requests), worker)
		}
	})

	r.step("the pool shrinks again", func(r *rig) {
		r.resize("web", 0)
		r.awaitPool("web", 0)
	})
}

// explainRealTalos asks the cluster, as the lab keeps no log of a pod on a real node.
func (r *rig) explainRealTalos() {
	r.Timeout = time.Minute
	for _, line := range []string{
		"get nodes,pods,csr,events --all-namespaces -o wide",
		"logs --tail 200 --namespace " + controllerconfig.Namespace + " deployment/openstack-talos-controller",
		"get configmap --namespace " + controllerconfig.Namespace + " " + controllerconfig.StatusConfigMap + " -o yaml",
	} {
		_, stdout, stderr := r.Try("kubectl", append(strings.Fields(line), "--kubeconfig", ".openstack-talos/"+clusterName+"/kubeconfig")...)
		r.Logf("kubectl %s\n%s%s", line, stdout, stderr)
	}
}
