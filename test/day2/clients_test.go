//go:build linux

package day2

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func (s *site) kube() kubernetes.Interface { return s.Kube() }

func (s *site) nodes() map[string]corev1.Node {
	s.Helper()
	nodes := map[string]corev1.Node{}
	for _, node := range must.Get(s.kube().CoreV1().Nodes().List(s.Context(), metav1.ListOptions{}))(s.T).Items {
		nodes[node.Name] = node
	}
	return nodes
}

// leader demands that etcd's members are the control planes, and names the one that leads.
func (s *site) leader() string {
	s.Helper()
	return s.leaderOf(s.pool("cp"))
}

func (s *site) leaderOf(planes []string) (name string) {
	s.Helper()
	talosClient := s.Talos()
	defer talosClient.Close()
	node := talosClient.Node(s.nodes()[planes[0]].Status.Addresses[0].Address)
	status := must.Get(node.EtcdStatus(s.Context()))(s.T)
	var members []string
	for _, member := range must.Get(node.EtcdMembers(s.Context()))(s.T) {
		members = append(members, member.GetHostname())
		if member.GetId() == status.GetLeader() {
			name = member.GetHostname()
		}
	}
	slices.Sort(members)
	if !slices.Equal(members, planes) || s.EtcdClusters("day2") != 1 {
		s.Errorf("etcd has the members %v, and the control planes are %v; %d clusters were started", members, planes, s.EtcdClusters("day2"))
	}
	return name
}

// writer keeps creating ConfigMaps, and remembers those that were acknowledged.
type writer struct {
	mu               sync.Mutex
	acknowledged     []string
	refused, checked int
}

func (s *site) startWriter() *writer {
	w, configMaps := &writer{}, s.kube().CoreV1().ConfigMaps("default")
	var writing sync.WaitGroup
	s.Cleanup(writing.Wait)
	writing.Go(func() {
		for i := 0; wait.Sleep(s.Context(), 200*time.Millisecond) == nil; i++ {
			name := fmt.Sprint("write-", i)
			ctx, cancel := context.WithTimeout(s.Context(), 5*time.Second)
			_, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"own": name}}, metav1.CreateOptions{})
			cancel()
			w.mu.Lock()
			if err == nil {
				w.acknowledged = append(w.acknowledged, name)
			} else {
				w.refused++
			}
			w.mu.Unlock()
		}
	})
	return w
}

func (w *writer) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.acknowledged)
}

// lostNothing reads back every acknowledged write, and demands new ones since the last check.
func (s *site) lostNothing(w *writer) {
	s.Helper()
	w.mu.Lock()
	acknowledged, fresh, refused := slices.Clone(w.acknowledged), len(w.acknowledged)-w.checked, w.refused
	w.checked, w.refused = len(w.acknowledged), 0
	w.mu.Unlock()
	stored := map[string]string{}
	for _, found := range must.Get(s.kube().CoreV1().ConfigMaps("default").List(s.Context(), metav1.ListOptions{}))(s.T).Items {
		stored[found.Name] = found.Data["own"]
	}
	lost := slices.DeleteFunc(acknowledged, func(name string) bool { return stored[name] == name })
	s.Logf("%d more writes were acknowledged, %d were not, and %d are lost", fresh, refused, len(lost))
	if len(lost) > 0 || fresh <= refused {
		s.Errorf("lost: %v; most writes should have been acknowledged", lost)
	}
}

var ofWorkload = metav1.ListOptions{LabelSelector: "app=shop"}

func shopPod() corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "shop"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "shop", Image: "registry.k8s.io/e2e-test-images/agnhost:2.63.0", Args: []string{"porter"}}}},
	}
}

// deploy runs a workload until the step ends.
func (s *site) deploy(replicas, least int32) {
	s.Helper()
	client, ctx, name := s.kube(), s.Context(), metav1.ObjectMeta{Name: "shop"}
	selector := &metav1.LabelSelector{MatchLabels: shopPod().Labels}
	deployments, budgets := client.AppsV1().Deployments("default"), client.PolicyV1().PodDisruptionBudgets("default")
	must.Get(deployments.Create(ctx, &appsv1.Deployment{ObjectMeta: name, Spec: appsv1.DeploymentSpec{
		Replicas: &replicas, Selector: selector, Template: shopPod(),
	}}, metav1.CreateOptions{}))(s.T)
	must.Get(budgets.Create(ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: name, Spec: policyv1.PodDisruptionBudgetSpec{MinAvailable: new(intstr.FromInt32(least)), Selector: selector},
	}, metav1.CreateOptions{}))(s.T)
	s.Cleanup(func() {
		ctx := context.Background()
		s.Must(budgets.Delete(ctx, "shop", metav1.DeleteOptions{}))
		s.Must(deployments.Delete(ctx, "shop", metav1.DeleteOptions{}))
		s.Must(wait.For(ctx, "the workload to end", s.Timeout, func(ctx context.Context) (string, error) {
			if pods, err := client.CoreV1().Pods("default").List(ctx, ofWorkload); err != nil || len(pods.Items) > 0 {
				return "it has pods", err
			}
			return "", nil
		}))
	})
	s.Eventually("the workload", func() string {
		if status := must.Get(budgets.Get(ctx, "shop", metav1.GetOptions{}))(s.T).Status; status.CurrentHealthy != replicas {
			return status.String()
		}
		return ""
	})
}

// exposeForGood gives the workload a load balancer.
func (s *site) exposeForGood() {
	s.Helper()
	services := s.kube().CoreV1().Services("default")
	must.Get(services.Create(s.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "shop"},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, Selector: shopPod().Labels, Ports: []corev1.ServicePort{{Port: 8080}}},
	}, metav1.CreateOptions{}))(s.T)
	s.Eventually("the Service", func() string {
		if len(must.Get(services.Get(s.Context(), "shop", metav1.GetOptions{}))(s.T).Status.LoadBalancer.Ingress) == 0 {
			return "it has no address"
		}
		return ""
	})
}

// expose is exposeForGood until the step ends.
func (s *site) expose() {
	s.Helper()
	s.exposeForGood()
	services := s.kube().CoreV1().Services("default")
	s.Cleanup(func() {
		s.Must(services.Delete(context.Background(), "shop", metav1.DeleteOptions{}))
		s.Must(wait.For(context.Background(), "the Service to go", s.Timeout, func(ctx context.Context) (string, error) {
			if _, err := services.Get(ctx, "shop", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
				return "it is there", err
			}
			return "", nil
		}))
	})
}

func (s *site) workload() *corev1.PodList {
	return must.Get(s.kube().CoreV1().Pods("default").List(s.Context(), ofWorkload))(s.T)
}

// fewestServing sees each change to the workload's pods while work runs, and returns the lowest count that served.
func (s *site) fewestServing(work func()) int {
	s.Helper()
	serving := map[string]bool{}
	note := func(pod *corev1.Pod, exists bool) {
		delete(serving, pod.Name)
		if exists && pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		}) {
			serving[pod.Name] = true
		}
	}
	pods, options, config := s.workload(), ofWorkload, s.Kube().Config
	for _, pod := range pods.Items {
		note(&pod, true)
	}
	options.ResourceVersion, config.Timeout = pods.ResourceVersion, 0
	changes := must.Get(must.Get(kubernetes.NewForConfig(config))(s.T).CoreV1().Pods("default").Watch(s.Context(), options))(s.T)
	defer changes.Stop()
	work()

	// The events wait in the watch. One last change shows that none is missing.
	last := s.workload().Items[0]
	last.Annotations = map[string]string{"last": "true"}
	must.Get(s.kube().CoreV1().Pods("default").Update(s.Context(), &last, metav1.UpdateOptions{}))(s.T)
	fewest := len(serving)
	for event := range changes.ResultChan() {
		pod, ok := event.Object.(*corev1.Pod)
		if !ok {
			break
		}
		note(pod, event.Type != watch.Deleted)
		if pod.Annotations["last"] != "" {
			return fewest
		}
		fewest = min(fewest, len(serving))
	}
	s.Fatal("the watch ended early")
	return 0
}
