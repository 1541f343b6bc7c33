package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
)

const (
	burstNodes, fleetNodes = 200, 500
	// karpenterWaits are fixed in Karpenter: 1 s to batch pods, 15 s to confirm that a node is idle, and at least 5 s to drain it.
	karpenterWaits = (1 + 15 + 5) * time.Second
	// burstHold is how long the pods run, off the clock. Karpenter spares a node for 20 s after it has chosen it for a pod.
	burstHold = 20 * time.Second
	// idleWindow holds two of Karpenter's slowest rounds.
	idleWindow   = 4 * time.Minute
	scalingLimit = 20 * time.Minute
)

const scalingYAML = `apiVersion: openstack-talos/v1
kind: Cluster
name: bench
kubernetes: {podCIDR: 10.244.0.0/14, kubeletCertificates: true}
network: {cidr: 10.10.0.0/22, external: public}
controlPlane: {count: 1, flavor: m1.large, disk: 10}
workers: [{name: worker, count: 0, flavor: m1.small, disk: 10, autoscale: {max: %d, idleAfter: 0s}}]
repair: {enabled: true}
controller: {image: "registry.example.org/openstack-talos-controller:lab"}
`

// scaling is a running cluster with the controller, and a Deployment of which each pod needs a node.
type scaling struct {
	*simulated
	kube *kube.Client
	// empty is what the cloud holds with no scaled node.
	empty string
}

func (b *bench) startScaling(ctx context.Context, most int) (*scaling, error) {
	cloud, err := b.simulate(ctx, lab.Options{}, 0)
	if err != nil {
		return nil, err
	}
	s := &scaling{simulated: cloud}
	labels := map[string]string{"app": "load"}
	pod := corev1.PodSpec{Containers: []corev1.Container{{
		Name: "pause", Image: "registry.k8s.io/pause:3.10",
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("600m")}},
	}}}
	err = inTurn(
		func() error {
			return os.WriteFile(filepath.Join(s.dir, "cluster.yaml"), fmt.Appendf(nil, scalingYAML, most), 0o600)
		},
		func() error { return s.measure(ctx, nil, kubectlPlugin, "up", "--no-verify") },
		func() error {
			kubeconfig, err := os.ReadFile(filepath.Join(s.Dir, "kubeconfig"))
			if err == nil {
				s.kube, err = kube.FromKubeconfig(kubeconfig)
			}
			return err
		},
		func() error {
			_, err := s.kube.AppsV1().Deployments("default").Create(ctx, &appsv1.Deployment{
				ObjectMeta: metav1.ObjectMeta{Name: "load"},
				Spec: appsv1.DeploymentSpec{
					Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: labels},
					Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
				},
			}, metav1.CreateOptions{})
			return err
		})
	if err != nil {
		s.Close()
		return nil, err
	}
	s.empty = s.machines()
	return s, nil
}

func (s *scaling) machines() string {
	return s.Simulator.Inventory().Only("server", "port", "volume").String()
}

// resize returns once that many pods are Ready, or with 0, once no scaled Node, server, port or volume is left.
func (s *scaling) resize(ctx context.Context, pods int) (time.Duration, error) {
	began, deployments := time.Now(), s.kube.AppsV1().Deployments("default")
	if _, err := deployments.Patch(ctx, "load", types.MergePatchType, fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, pods), metav1.PatchOptions{}); err != nil {
		return 0, err
	}
	pace := func(_, _ time.Duration) time.Duration { return 250 * time.Millisecond }
	err := wait.Paced(ctx, fmt.Sprint(pods, " scaled nodes"), scalingLimit, pace, func(ctx context.Context) (string, error) {
		if len(s.Controller.Logs()) > 1 {
			return "", errors.New("the controller has crashed")
		}
		if pods > 0 {
			load, err := deployments.Get(ctx, "load", metav1.GetOptions{})
			if err != nil || int(load.Status.ReadyReplicas) == pods {
				return "", err
			}
			return fmt.Sprint(load.Status.ReadyReplicas, " pods are Ready"), nil
		}
		nodes, err := s.kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 2})
		if err != nil || len(nodes.Items) == 1 && s.machines() == s.empty {
			return "", err
		}
		return "some are left", nil
	})
	log.Printf("to %d nodes: %s", pods, brief(time.Since(began)))
	return time.Since(began), err
}

// autoscale measures how soon the controller acts, and a burst.
func (b *bench) autoscale(ctx context.Context) error {
	nodes := max(burstNodes/b.shrink, 1)
	s, err := b.startScaling(ctx, max(nodes, b.rounds))
	if err != nil {
		return err
	}
	defer s.Close()
	s.Simulator.SetDelays(simulator.Delays{Call: modelCall})
	reactions, err := s.react(ctx, b.rounds)
	if err != nil {
		return err
	}
	b.about("The controller, on the simulator at %s a call", brief(modelCall))
	b.row("a pending pod to Nova's create call", fmt.Sprintf("%s (at worst %s)", brief(median(reactions, wall)), brief(most(reactions, wall))),
		"under 5 s", most(reactions, wall) < 5*time.Second)
	if _, err := s.resize(ctx, 0); err != nil {
		return err
	}

	delays := simulator.Delays{Call: modelCall / time.Duration(b.speedUp), Server: modelBoot / time.Duration(b.speedUp)}
	s.Simulator.SetDelays(delays)
	s.Simulator.ResetCalls()
	up, err := s.resize(ctx, nodes)
	if err != nil {
		return err
	}
	if err := wait.Sleep(ctx, burstHold); err != nil {
		return err
	}
	down, err := s.resize(ctx, 0)
	if err != nil {
		return err
	}
	// The port, the create and the read that finds it ACTIVE; then the delete, the read that finds it gone, and the port.
	dictated := 2*delays.Server + 6*delays.Call
	b.about("0 to %d nodes and back with nothing left: %s to boot or delete a server, %s a call", nodes, brief(delays.Server), brief(delays.Call))
	b.ratio("time / the path that the delays dictate", up+down, dictated, 1.2)
	b.ratio(fmt.Sprintf("the same, less the %s that Karpenter always waits", brief(karpenterWaits)), up+down-karpenterWaits, dictated, 1.2)
	b.note("The burst ran once. It took %s up and %s down, with %d calls and `idleAfter: 0s`.", brief(up), brief(down), len(s.controllerCalls()))
	return nil
}

// react adds one node after another, and times each from the request for its pod to the arrival of Nova's create call.
func (s *scaling) react(ctx context.Context, rounds int) (reactions samples, err error) {
	created := make(chan time.Time, rounds)
	defer s.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if call.Service == simulator.Nova && call.Method == http.MethodPost && strings.HasSuffix(call.Path, "/servers") {
			select {
			case created <- time.Now():
			default:
			}
		}
		return proceed()
	})()
	for round := range rounds {
		began := time.Now()
		if _, err := s.resize(ctx, round+1); err != nil {
			return nil, err
		}
		if len(created) != 1 {
			return nil, fmt.Errorf("%d servers were created for one pod", len(created))
		}
		reactions = append(reactions, usage{wall: (<-created).Sub(began)})
	}
	return reactions, nil
}

// fleet measures what the controller costs while many nodes just run.
func (b *bench) fleet(ctx context.Context) error {
	nodes := max(fleetNodes/b.shrink, 1)
	s, err := b.startScaling(ctx, nodes)
	if err != nil {
		return err
	}
	defer s.Close()
	if _, err := s.resize(ctx, nodes); err != nil {
		return err
	}
	// The last nodes' certificates and tokens are still being seen to.
	window := max(idleWindow/time.Duration(b.speedUp), time.Minute)
	if err := wait.Sleep(ctx, window/4); err != nil {
		return err
	}
	s.Simulator.ResetCalls()
	if err := wait.Sleep(ctx, window); err != nil {
		return err
	}
	pids := s.Controller.PIDs()
	if len(pids) != 1 || len(s.Controller.Logs()) != 1 {
		return errors.New("the controller has crashed")
	}
	resident, peak := memoryMB(pids[0], "VmRSS"), memoryMB(pids[0], "VmHWM")
	b.about("The controller at %d nodes with 3 pods each: scaling, repair and kubelet certificates", nodes)
	b.row("resident memory", fmt.Sprintf("%d MB (%d MB at its peak)", resident, peak), "under 200 MB", resident > 0 && resident < 200)
	perMinute := float64(len(s.controllerCalls())) / window.Minutes()
	b.row("cloud calls a minute when idle", fmt.Sprintf("%.1f, over %s", perMinute, brief(window)), "at most 10", perMinute <= 10)
	return nil
}

func (s *scaling) controllerCalls() []simulator.Call {
	return slices.DeleteFunc(s.Simulator.Calls(), func(call simulator.Call) bool { return !lab.ControllerCall(call) })
}
