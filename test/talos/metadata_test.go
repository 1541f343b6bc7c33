//go:build linux

package talos

import (
	"context"

	configresource "github.com/siderolabs/talos/pkg/machinery/resources/config"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/openstack-talos/openstack-talos/test/must"
)

// askForUserData tells a blocked address from a pod without a network. Both servers are the lab's own.
const askForUserData = `
until wget -q -T 5 -O /dev/null http://198.18.0.1:5000/v2/busybox/manifests/latest; do sleep 1; done
if wget -q -T 5 -O /dev/null http://169.254.169.254/openstack/latest/user_data; then echo -n read; else echo -n blocked; fi >/dev/termination-log`

// metadata shows that the route keeps pods from their node's user data, and that nothing else does.
func metadata(c *cluster) {
	ctx := c.Context()
	config := must.Get(clientcmd.BuildConfigFromFlags("", c.Path(".openstack-talos/demo/kubeconfig")))(c)
	pods := must.Get(clientset.NewForConfig(config))(c).CoreV1().Pods("kube-system")
	ask := func(n node, hostNetwork bool) func(context.Context) (string, error) {
		pod := must.Get(pods.Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "metadata-"},
			Spec: corev1.PodSpec{
				NodeName: n.name, HostNetwork: hostNetwork, RestartPolicy: corev1.RestartPolicyNever,
				Containers: []corev1.Container{{Name: "ask", Image: "registry.lab.test:5000/busybox", Command: []string{"sh", "-c", askForUserData}}},
			},
		}, metav1.CreateOptions{}))(c)
		return func(ctx context.Context) (string, error) {
			now, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
			if err != nil || len(now.Status.ContainerStatuses) == 0 || now.Status.ContainerStatuses[0].State.Terminated == nil {
				return "", err
			}
			return "result: " + now.Status.ContainerStatuses[0].State.Terminated.Message, nil
		}
	}
	ended := func(result string) bool { return result != "" }
	for who, result := range map[string]func(context.Context) (string, error){
		"a pod on the worker": ask(c.worker, false), "a pod on the control plane": ask(c.plane, false), "a pod on the worker's own network": ask(c.worker, true),
	} {
		got := await(c, who, result, ended)
		c.expect(got == "result: blocked", "%s: %s", who, got)
	}

	blocked := must.Get(c.worker.ConfigText(ctx, configresource.ActiveID))(c)
	c.Must(c.worker.ApplyConfig(ctx, c.patched(c.worker, "machine: {network: {interfaces: [{interface: no-metadata, $patch: delete}]}}")))
	got := await(c, "a pod without the route", ask(c.worker, false), ended)
	c.expect(got == "result: read", "a pod without the route: %s", got)
	c.Must(c.worker.ApplyConfig(ctx, blocked))
}
