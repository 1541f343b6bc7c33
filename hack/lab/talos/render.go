package talos

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kubelet "k8s.io/kubelet/config/v1beta1"

	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/kube"
)

// rendering is what a node's controllers have made of its configs since it booted.
// Where they fail, what they made last stays.
type rendering struct {
	config config.Provider // the last one that they took up
	next   config.Provider // the one that they take up at due
	due    time.Time

	kubelet      *k8s.KubeletSpecSpec
	kubeletSince time.Time
	token        string // the bootstrap token that the kubelet was started with
	numbered     kube.StaticPods
	pods         []*corev1.Pod

	failures map[string]string // by controller
	logged   time.Time
}

// render takes up the node's config.
func (n *node) render() {
	r := &n.boot.rendering
	if r.next != n.config {
		r.next, r.due = n.config, time.Now()
		if args, slow := n.fleet.opts.Faults.Get(fault.SlowRender); slow {
			delay, _ := time.ParseDuration(args[0]) // checked when planted
			r.due = r.due.Add(delay)
			time.AfterFunc(delay, n.fleet.Settle)
		}
	}
	if r.config == n.config || time.Now().Before(r.due) {
		return
	}
	r.config, r.failures = n.config, map[string]string{}
	n.renderKubelet()
	if n.controlPlane() {
		n.renderPods()
	}
}

// refusal says why a controller gives up on these arguments and settings, or returns "".
func (n *node) refusal(args map[string][]string, settings map[string]any, reserved ...string) string {
	for _, name := range reserved {
		if args[name] != nil {
			return fmt.Sprintf("extra arg %q is not allowed", name)
		}
	}
	if planted, ok := n.fleet.opts.Faults.Get(fault.RenderFails); ok && (args[planted[0]] != nil || settings[planted[0]] != nil) {
		return fmt.Sprintf("unknown field %q", planted[0])
	}
	return ""
}

func (n *node) renderKubelet() {
	r, ours := &n.boot.rendering, n.config.Machine().Kubelet()
	if cause := n.refusal(ours.ExtraArgs(), ours.ExtraConfig(), "bootstrap-kubeconfig",
		"cert-dir", "config", "container-runtime-endpoint", "kubeconfig"); cause != "" {
		r.failures["k8s.KubeletSpecController"] = cause
		return
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(asObject(ours.ExtraConfig()),
		&kubelet.KubeletConfiguration{}, true); err != nil {
		r.failures["k8s.KubeletSpecController"] = "error unmarshalling extra kubelet configuration: " + err.Error()
		return
	}
	spec := &k8s.KubeletSpecSpec{Image: ours.Image(), ExpectedNodename: n.nodeName(), ExtraMounts: ours.ExtraMounts(), Config: asObject(ours.ExtraConfig())}
	spec.Config["apiVersion"], spec.Config["kind"] = "kubelet.config.k8s.io/v1beta1", "KubeletConfiguration"
	if n.controlPlane() && !n.config.Cluster().ScheduleOnControlPlanes() {
		taints, _ := spec.Config["registerWithTaints"].([]any)
		spec.Config["registerWithTaints"] = append(taints, map[string]any{"key": constants.LabelNodeRoleControlPlane, "effect": "NoSchedule"})
	}
	args := map[string][]string{"hostname-override": {n.nodeName()}}
	if n.config.Cluster().ExternalCloudProvider().Enabled() {
		args["cloud-provider"] = []string{"external"}
	}
	maps.Copy(args, ours.ExtraArgs())
	for _, name := range slices.Sorted(maps.Keys(args)) {
		for _, value := range args[name] {
			spec.Args = append(spec.Args, "--"+name+"="+value)
		}
	}
	if token := n.config.RawV1Alpha1().ClusterConfig.BootstrapToken; token != r.token || !reflect.DeepEqual(spec, r.kubelet) {
		r.kubelet, r.token, r.kubeletSince = spec, token, time.Now()
	}
}

func (n *node) renderPods() {
	r, cluster := &n.boot.rendering, n.config.Cluster()
	reserved := []string{"client-ca-file", "encryption-provider-config", "etcd-servers", "service-account-key-file", "tls-cert-file"}
	controller, final := "k8s.ControlPlaneStaticPodController", minor(n.version) >= 14
	if final {
		reserved, controller = append(reserved, "tls-min-version"), "k8s.ControlPlaneAPIServerFinalController"
	}
	cause := n.refusal(cluster.APIServer().ExtraArgs(), nil, reserved...)
	if cause == "" {
		r.pods = r.numbered.For(n.config)
		return
	}
	r.failures[controller] = cause
	if !final { // the settings that the pods are numbered by have moved on without them
		r.numbered.For(n.config)
	}
}

// logFailures has the controllers that have failed try again, if their pause is over.
func (n *node) logFailures() {
	const pause = 2 * time.Second
	r := &n.boot.rendering
	if len(r.failures) == 0 || time.Since(r.logged) < pause {
		return
	}
	r.logged = time.Now()
	for controller, cause := range r.failures {
		fields, _ := json.Marshal(map[string]string{"component": "controller-runtime", "controller": controller, "error": cause}) // strings always encode
		n.log("controller-runtime", "%s \x1b[31mERROR\x1b[0m controller failed %s", r.logged.UTC().Format("2006-01-02T15:04:05.000Z"), fields)
	}
}
