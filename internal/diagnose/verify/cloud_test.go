package verify

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/imagedata"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

func simulate(t *testing.T, shape string) (*simulator.Cloud, *cluster.Target) {
	sim := must.Value(simulator.Start(simulator.Options{Shape: shape}))
	t.Cleanup(sim.Close)
	env := map[string]string{"OS_CLIENT_CONFIG_FILE": simulated.CloudsFile(t, sim)}
	return sim, must.Value(cluster.NewTarget(nil, api.Options{Cloud: "lab", Getenv: func(key string) string { return env[key] }}))
}

func TestNovaIsReadOnceAndWithoutForeignServers(t *testing.T) {
	ctx := t.Context()
	sim, target := simulate(t, "")
	session := must.Value(target.Cloud(ctx))
	image := must.Value(images.Create(ctx, session.Image, images.CreateOpts{Name: "i", DiskFormat: "raw", ContainerFormat: "bare"}).Extract())
	if err := imagedata.Upload(ctx, session.Image, image.ID, strings.NewReader("disk")).ExtractErr(); err != nil {
		t.Fatal(err)
	}
	all := must.Value(openstack.List(ctx, flavors.ListDetail(session.Compute, nil), flavors.ExtractFlavors))
	flavor := all[slices.IndexFunc(all, func(f flavors.Flavor) bool { return f.Name == "m1.small" })]
	client := fake.NewClientset()
	for i := range 24 {
		name := fmt.Sprintf("demo-%s-%d", []string{"prod-cp", "prod-gpu", "other"}[i%3], i)
		id := must.Value(servers.Create(ctx, session.Compute, servers.CreateOpts{
			Name: name, ImageRef: image.ID, FlavorRef: flavor.ID, Networks: "none",
		}, nil).Extract()).ID
		if !strings.Contains(name, "other") {
			must.Value(client.CoreV1().Nodes().Create(ctx, new(testNode(name, "openstack://"+session.Region+"/"+id, "10.0.0.1")), metav1.CreateOptions{}))
		}
	}
	target = target.Via(cluster.Route{Kube: &kube.Client{Interface: client}})

	sim.ResetCalls()
	result := Nodes(ctx, target, NodesOptions{})
	if calls := sim.Calls(); result.Outcome != api.CheckPassed || len(result.Nodes) != 16 || len(calls) != 1 || calls[0].Query != "name=%5Edemo-prod-" {
		t.Errorf("%s with %d nodes (%v), after the calls %v", result.Outcome, len(result.Nodes), result.Err(), calls)
	}

	sim.Intercept(func(call *simulator.Call, _ func() simulator.Reply) simulator.Reply {
		return call.Fail(403, "Policy forbids it")
	})
	result = Nodes(ctx, target, NodesOptions{})
	if result.Outcome != api.CheckNotRun || !openstack.IsForbidden(result.Err()) || !strings.Contains(result.Findings[0].Cause, "Policy forbids it") {
		t.Errorf("without the right to read Nova: %+v", result)
	}
}

func TestNothingToCheckIsNoPass(t *testing.T) {
	_, target := simulate(t, "no-octavia")
	client := fake.NewClientset()
	target = target.Via(cluster.Route{Kube: &kube.Client{Interface: client}})
	if result := LoadBalancer(t.Context(), target, LoadBalancerOptions{}); result.Outcome != api.CheckNotApplicable ||
		result.Err() != nil || len(client.Actions()) > 0 {
		t.Errorf("without Octavia: %+v, after %v", result, client.Actions())
	}
	if result := Nodes(t.Context(), target, NodesOptions{}); result.Outcome != api.CheckFailed || result.Findings[0].Code != api.NoNodes {
		t.Errorf("without nodes: %+v", result)
	}

	controlPlane := testNode("cp", "", "10.0.0.1")
	controlPlane.Labels = map[string]string{corev1.LabelNodeExcludeBalancers: ""}
	must.Value(client.CoreV1().Nodes().Create(t.Context(), &controlPlane, metav1.CreateOptions{}))
	checkPending(t, "NoEligibleNodes", "$patch: delete", must.Value((&loadBalancerCheck{run: &run{kube: target.Route.Kube}}).findMembers(t.Context())))
}

func TestTheCloudHasTheLastWord(t *testing.T) {
	ctx := t.Context()
	_, target := simulate(t, "existing-network,small-pages")
	session := must.Value(target.Cloud(ctx))
	client := fake.NewClientset(&corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "run", Name: backendName},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{}}},
		Status:     corev1.ServiceStatus{LoadBalancer: corev1.LoadBalancerStatus{Ingress: []corev1.LoadBalancerIngress{{IP: "203.0.113.9"}}}},
	})
	run := &loadBalancerCheck{run: &run{kube: &kube.Client{Interface: client}, cloud: session}, evidence: api.LoadBalancerEvidence{Namespace: "run"}}
	subnet := must.Value(openstack.List(ctx, subnets.List(session.Network, subnets.ListOpts{Name: "team-a"}), subnets.ExtractSubnets))[0]
	balancer := func(namespace string) string {
		opts := loadbalancers.CreateOpts{Name: "kube_service_c_" + namespace + "_backend", VipSubnetID: subnet.ID}
		return must.Value(loadbalancers.Create(ctx, session.LoadBalancer, opts).Extract()).ID
	}
	balancer("other")
	balancer("rerun")
	checkPending(t, "NotInOctavia…", "no load balancer for it", must.Value(run.probeService(ctx)))
	checkPending(t, "NotRemoved…", "has not released", must.Value(run.probeRemains(ctx, "x", "run")))
	id := balancer("run")
	checkPending(t, "NotInOctavia…", "does not belong to its load balancer "+id, must.Value(run.probeService(ctx)))

	if err := client.CoreV1().Services("run").Delete(ctx, backendName, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	checkPending(t, "NotRemoved…", "delete --cascade "+id, must.Value(run.probeRemains(ctx, "x", "run")))
	public := must.Value(openstack.List(ctx, networks.List(session.Network, networks.ListOpts{Name: "public"}), networks.ExtractNetworks))[0]
	ip := must.Value(floatingips.Create(ctx, session.Network, floatingips.CreateOpts{
		FloatingNetworkID: public.ID, Description: "Floating IP for Kubernetes external service leaky/backend from cluster c",
	}).Extract())
	checkPending(t, "NotRemoved…", "floating ip delete "+ip.ID, must.Value(run.probeRemains(ctx, "x", "leaky")))
	checkPending(t, "", "", must.Value(run.probeRemains(ctx, "x", "clean")))
}

func TestOnlyAKilledRunCountsAsAbandoned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewClientset(
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespacePrefix + "unlabelled"}},
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "copied", Labels: map[string]string{keys.Check: api.LoadBalancerCheck}}})
		start := func(name string, keep bool) (*testNamespace, func()) {
			run := &testNamespace{run: &run{kube: &kube.Client{Interface: client}, task: progress.Reporter(nil).Task("", "")}}
			run.check, run.namespace, run.keep = api.LoadBalancerCheck, namespacePrefix+name, keep
			if err := run.createNamespace(t.Context()); err != nil {
				t.Fatal(err)
			}
			return run, run.startHeartbeat(t.Context())
		}
		_, kill := start("killed", false)
		_, finish := start("kept", true)
		colleague, stop := start("colleague", false)
		defer stop()
		kill()
		finish()
		if got, err := colleague.abandoned(t.Context()); err != nil || !slices.Equal(got, []string{namespacePrefix + "killed"}) {
			t.Errorf("got %v, %v", got, err)
		}
	})
}
