//go:build linux

package verify_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	role "github.com/siderolabs/talos/pkg/machinery/config/machine"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/handmade"
	"github.com/openstack-talos/openstack-talos/hack/lab/labtest"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/repair"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/patch"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const limit = 3 * time.Minute

// TestHandMadeCluster takes one cluster that was built without the patch
// through its repair, and then plants one fault after another in it.
func TestHandMadeCluster(t *testing.T) {
	tier.E2E(t)
	c := newCluster(t)
	for _, stage := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"without a CCM", c.withoutCCM},
		{"repair", c.repair},
		{"load balancers", c.loadBalancers},
		{"load balancer faults", c.loadBalancerFaults},
		{"wrong ProviderID", c.wrongProviderID},
		{"load balancing off", c.loadBalancingOff},
	} {
		if !t.Run(stage.name, stage.run) {
			return
		}
	}
}

func (c *shop) withoutCCM(t *testing.T) {
	result := verify.Nodes(t.Context(), c.Target, verify.NodesOptions{Wait: limit})
	fails(t, result, api.NoCCM, "ccm install")
	fails(t, result, api.NotPatched, "--repair")
	fails(t, result, api.NameMismatch, "openstack server set --name shop-w2 "+c.servers["shop-w2"].ID)
	fails(t, c.balance(t.Context(), verify.LoadBalancerOptions{}), api.NoCCM, "ccm install")

	if _, err := repair.NewPlan(t.Context(), c.Target, repair.Options{}); err == nil || !strings.Contains(err.Error(), "[NoCCM]") {
		t.Errorf("a repair without a CCM gives %v", err)
	}
}

func (c *shop) repair(t *testing.T) {
	ctx := t.Context()
	options := must.Value(ccm.Discover(ctx, c.Kube, c.Cloud))
	options.ManageSecurityGroups = false
	must.Succeed(t, ccm.Install(ctx, c.Kube, c.Cloud, options, c.Target.Report.Task("", "ccm")))
	planned := func(want string, options repair.Options) *repair.Plan {
		t.Helper()
		plan := must.Value(repair.NewPlan(ctx, c.Target, options))
		var steps []string
		for _, step := range plan.Steps {
			steps = append(steps, fmt.Sprint(step.Node, " patch=", step.Patch))
		}
		if got := strings.Join(steps, ", "); got != want {
			t.Fatalf("the plan is %q (refused: %v), want %q", got, plan.Refused, want)
		}
		return plan
	}

	// The misnamed node is left out, and one with a staged change is refused.
	worker := c.talos.Node(c.servers["shop-w1"].Address.String())
	live := must.Value(must.Value(worker.Config(ctx)).Bytes())
	must.Succeed(t, worker.Call(ctx, func(ctx context.Context, c *client.Client) error {
		_, err := c.ApplyConfiguration(ctx, &machine.ApplyConfigurationRequest{Data: must.Value(patch.Apply(live)), Mode: machine.ApplyConfigurationRequest_STAGED})
		return err
	}))
	if plan := planned("shop-cp patch=true", repair.Options{}); plan.Refused == nil ||
		!strings.Contains(plan.Refused.Error(), "shop-w1 cannot be repaired: it has a config change that is staged") {
		t.Errorf("refused: %v", plan.Refused)
	}
	must.Succeed(t, worker.ApplyConfig(ctx, live))

	// Nothing is sent to a machine other than the node's own.
	plan := planned("shop-w1 patch=true", repair.Options{Nodes: []string{c.servers["shop-w1"].Address.String()}})
	step := plan.Steps[0]
	plan.Steps[0].Address = c.servers["shop-w2"].Address.String()
	if err := plan.Apply(ctx); err == nil || !strings.Contains(err.Error(), "server "+c.servers["shop-w2"].ID+" answers") {
		t.Errorf("with another machine at the address: %v", err)
	}

	// A repair that is interrupted while the CCM cannot act takes its taint back.
	plan.Steps[0] = step
	interrupted, interrupt := context.WithCancel(ctx)
	defer interrupt()
	restore := c.lab.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if strings.Contains(call.Query, "shop-w1") && kube.Uninitialized(c.node(ctx, "shop-w1")) {
			interrupt()
		}
		if strings.Contains(call.Query, "shop-w1") {
			return call.Fail(403, "no")
		}
		return proceed()
	})
	if err := plan.Apply(interrupted); !errors.Is(err, context.Canceled) {
		t.Errorf("the interrupted repair gives %v", err)
	}
	if spec := c.node(ctx, "shop-w1").Spec; len(spec.Taints) > 0 || spec.ProviderID != "" {
		t.Errorf("the interrupted repair leaves %+v", spec)
	}
	restore()

	must.Value(servers.Update(ctx, c.Cloud.Compute, c.servers["shop-w2"].ID, servers.UpdateOpts{Name: "shop-w2"}).Extract())
	boot := c.node(ctx, "shop-cp").Status.NodeInfo.BootID
	must.Succeed(t, planned("shop-cp patch=true, shop-w1 patch=false, shop-w2 patch=true", repair.Options{}).Apply(ctx))
	planned("", repair.Options{})
	result := verify.Nodes(ctx, c.Target, verify.NodesOptions{Wait: limit})
	must.Succeed(t, result.Err())
	for name, server := range c.servers {
		node, config := c.node(ctx, name), must.Value(c.talos.Node(server.Address.String()).Config(ctx))
		if node.Spec.ProviderID != "openstack:///"+server.ID || kube.Uninitialized(node) || !config.Cluster().ExternalCloudProvider().Enabled() {
			t.Errorf("after the repair, %s has %+v", name, node.Spec)
		}
	}
	newer := string(must.Value(must.Value(c.talos.Node(c.servers["shop-w2"].Address.String()).Config(ctx)).Bytes()))
	if !strings.HasSuffix(newer, "extraArgs:\n  cloud-provider: external\n"+newerDocument) {
		t.Error("the documents of Talos 1.14 were lost, or the kubelet's was not patched")
	}
	if len(result.Nodes) != len(c.servers) || c.node(ctx, "shop-cp").Status.NodeInfo.BootID != boot {
		t.Errorf("nodes were lost or rebooted: %+v", result.Nodes)
	}
}

// loadBalancers runs side by side, as colleagues would, on workers that are all tainted.
func (c *shop) loadBalancers(t *testing.T) {
	ctx := t.Context()
	for _, name := range []string{"shop-w1", "shop-w2"} {
		must.Value(c.Kube.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType,
			[]byte(`{"spec":{"taints":[{"key":"gpu","effect":"NoSchedule"}]}}`), metav1.PatchOptions{}))
	}
	c.before = c.inventory()
	var runs sync.WaitGroup
	runs.Go(func() {
		result := c.balance(ctx, verify.LoadBalancerOptions{ExternalTrafficPolicy: "local"})
		if lb := result.LoadBalancer; result.Outcome != api.CheckPassed || lb.ID == "" || lb.Requests < 10 || !lb.Removed {
			t.Errorf("%s: %v, with %+v", result.Outcome, result.Err(), lb)
		}
	})
	runs.Go(func() {
		result := c.balance(ctx, verify.LoadBalancerOptions{Internal: true})
		if result.Outcome != api.CheckNotRun || result.Findings[0].Code != api.NotRoutable {
			t.Errorf("an internal load balancer gives %s: %v", result.Outcome, result.Err())
		}
	})
	runs.Go(func() {
		interrupted, interrupt := context.WithCancel(ctx)
		defer interrupt()
		target := c.Target.Via(c.Target.Route)
		target.Dial = func(context.Context, string, string) (net.Conn, error) {
			interrupt()
			return nil, context.Canceled
		}
		result := verify.LoadBalancer(interrupted, target, verify.LoadBalancerOptions{Timeout: limit})
		if !errors.Is(result.Err(), context.Canceled) || result.Outcome != api.CheckNotRun || !result.LoadBalancer.Removed {
			t.Errorf("an interrupted run gives %s: %v", result.Outcome, result.Err())
		}
	})
	kept := c.balance(ctx, verify.LoadBalancerOptions{Keep: true})
	runs.Wait()
	must.Succeed(t, kept.Err())
	added := slices.DeleteFunc(c.inventory().Only("loadbalancer"), func(item simulator.Item) bool { return slices.Contains(c.before, item) })
	if len(added) != 1 || added[0].ID != kept.LoadBalancer.ID {
		t.Errorf("only the kept load balancer should be left:\n%s", added)
	}
	// Without its label, the kept namespace is just what a killed run leaves. The next run clears it.
	must.Value(c.Kube.CoreV1().Namespaces().Patch(ctx, kept.LoadBalancer.Namespace, types.MergePatchType,
		[]byte(`{"metadata":{"labels":{"openstack-talos/keep":null}}}`), metav1.PatchOptions{}))
}

func (c *shop) loadBalancerFaults(t *testing.T) {
	ctx := t.Context()
	expect := func(code api.Code, says string) {
		t.Helper()
		result := c.balance(ctx, verify.LoadBalancerOptions{})
		fails(t, result, code, says)
		c.lab.ClearFaults()
		if diff := cmp.Diff(c.before, c.inventory()); diff != "" || len(result.Findings) != 1 {
			t.Errorf("after %v, the cloud differs:\n%s", result.Err(), diff)
		}
	}
	must.Succeed(t, c.lab.Fault(fault.WrongBackend))
	expect(api.WrongBackend, "It works!")

	c.lab.Simulator.FailLoadBalancers(regexp.MustCompile("^kube_service_"))
	expect(api.OctaviaError, "operator")
	c.lab.Simulator.FailLoadBalancers(nil)

	must.Succeed(t, c.lab.Fault(fault.SmallMTU))
	expect(api.AnswerCutShort, "MTU")

	// The usual mistake: the group admits its own members, of which an amphora is none.
	must.Value(rules.Create(ctx, c.Cloud.Network, rules.CreateOpts{
		SecGroupID: c.site.GroupID, RemoteGroupID: c.site.GroupID, Direction: rules.DirIngress, EtherType: rules.EtherType4,
	}).Extract())
	for _, rule := range must.Value(groups.Get(ctx, c.Cloud.Network, c.site.GroupID).Extract()).Rules {
		if rule.RemoteIPPrefix == subnet {
			must.Succeed(t, rules.Delete(ctx, c.Cloud.Network, rule.ID).ExtractErr())
		}
	}
	must.Succeed(t, c.lab.Sync(ctx))
	expect(api.NodePortClosed, "security group shop admits")

	left := must.Value(c.Kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: "openstack-talos/proof"}))
	if len(left.Items) > 0 {
		t.Errorf("namespace %s is left", left.Items[0].Name)
	}
}

func (c *shop) wrongProviderID(t *testing.T) {
	must.Succeed(t, c.lab.Fault(fault.WrongProviderID, "shop-w3", "openstack:///"+c.servers["shop-w1"].ID))
	c.add(t.Context(), "shop-w3", "shop-w3", role.TypeWorker)
	expect := map[string]string{}
	for name, server := range c.servers {
		expect[name] = server.ID
	}
	// The first run waits for the missing node. The second knows only what the cluster and Nova say.
	for _, expect := range []map[string]string{expect, nil} {
		result := verify.Nodes(t.Context(), c.Target, verify.NodesOptions{Expect: expect, Wait: limit})
		fails(t, result, api.WrongProviderID, `names server "shop-w1", which is not this node; the node runs on server "shop-w3"`)
		if len(result.Findings) != 1 {
			t.Errorf("sound nodes are blamed too: %v", result.Err())
		}
	}
}

func (c *shop) loadBalancingOff(t *testing.T) {
	secrets := c.Kube.CoreV1().Secrets(ccm.Namespace)
	secret := must.Value(secrets.Get(t.Context(), cloudconfig.SecretName, metav1.GetOptions{}))
	secret.Data["cloud.conf"] = append(secret.Data["cloud.conf"], "\n[LoadBalancer]\nenabled=false\n"...)
	must.Value(secrets.Update(t.Context(), secret, metav1.UpdateOptions{}))
	if result := c.balance(t.Context(), verify.LoadBalancerOptions{}); result.Outcome != api.CheckNotApplicable {
		t.Errorf("%s: %v", result.Outcome, result.Err())
	}
}

func fails(t *testing.T, result api.CheckResult, code api.Code, says string) {
	t.Helper()
	if result.Outcome != api.CheckFailed || !slices.ContainsFunc(result.Findings, func(f api.Finding) bool {
		return f.Code == code && strings.Contains(f.Cause+" "+f.Next, says)
	}) {
		t.Errorf("want a failure %s that says %q, got %s: %v", code, says, result.Outcome, result.Err())
	}
}

const (
	subnet        = "10.5.0.0/24"
	newerDocument = "---\napiVersion: v1alpha1\nkind: SecurityProfileConfig\nworkloadIsolation: true\n"
)

type shop struct {
	Target  *cluster.Target
	Kube    *kube.Client
	Cloud   *openstack.Session
	lab     *lab.Lab
	site    *handmade.Site
	input   *generate.Input
	talos   *talos.Client
	servers map[string]handmade.Server
	before  simulator.Inventory
}

func newCluster(t *testing.T) *shop {
	ctx := t.Context()
	c := &shop{lab: labtest.Start(t, lab.Options{}), servers: map[string]handmade.Server{}}
	env := map[string]string{"OS_CLIENT_CONFIG_FILE": c.lab.CloudsFile}
	c.Target = must.Value(cluster.NewTarget(nil, api.Options{
		Cloud: "lab", Getenv: func(key string) string { return env[key] },
		Progress: func(event api.Event) {
			t.Log(event.Time.Format(time.TimeOnly), event.Kind, event.Task, event.Detail)
		},
	}))
	c.Cloud = must.Value(c.Target.Cloud(ctx))
	c.Target.Dial = dialLoopback

	view := must.Value(cloudview.Connect(ctx, c.lab.CloudsFile, "lab"))
	t.Cleanup(view.Close)
	c.site = must.Value(handmade.Create(ctx, view, "shop", subnet))
	endpoint := c.site.Endpoint.String()
	c.input = must.Value(generate.NewInput("shop", "https://"+endpoint+":6443", "1.34.3", generate.WithVersionContract(config.TalosVersion1_12),
		generate.WithAdditionalSubjectAltNames([]string{endpoint}), generate.WithEndpointList([]string{endpoint})))
	c.add(ctx, "shop-cp", "shop-cp", role.TypeControlPlane)
	c.add(ctx, "shop-w1", "shop-w1", role.TypeWorker)
	c.add(ctx, "shop-w2", "Shop_W2", role.TypeWorker)

	c.Target.Route.Talos = &talos.Options{Talosconfig: must.Value(must.Value(c.input.Talosconfig()).Bytes())}
	c.talos = must.Value(c.Target.Talos(ctx))
	t.Cleanup(c.Target.Close)
	eventually := func(what string, try func(context.Context) error) {
		must.Succeed(t, wait.For(ctx, what, limit, func(ctx context.Context) (string, error) {
			if err := try(ctx); err != nil {
				return err.Error(), nil
			}
			return "", nil
		}))
	}
	first := c.talos.Node(c.servers["shop-cp"].Address.String())
	eventually("the bootstrap", first.Bootstrap)
	must.Succeed(t, first.Call(ctx, func(ctx context.Context, api *client.Client) (err error) {
		c.Kube, err = kube.FromKubeconfig(must.Value(api.Kubeconfig(ctx)))
		return err
	}))
	c.Target.Route.Kube = c.Kube
	eventually("the nodes", func(ctx context.Context) error {
		list, err := c.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
		if err == nil && len(list.Items) < len(c.servers) {
			err = errors.New("some are missing")
		}
		return err
	})
	return c
}

func (c *shop) add(ctx context.Context, node, server string, kind role.Type) {
	config := must.Value(c.input.Config(kind))
	made := handmade.Server{Name: server, UserData: must.Value(config.Bytes()), ControlPlane: kind.IsControlPlane()}
	if node == "shop-w2" {
		// As talosctl 1.14 writes the kubelet's settings.
		documents := "---\napiVersion: v1alpha1\nkind: KubeletConfig\nimage: " + config.Machine().Kubelet().Image() + "\n" + newerDocument
		config.RawV1Alpha1().MachineConfig.MachineKubelet = nil
		made.UserData, made.TalosVersion = append(must.Value(config.Bytes()), documents...), "v1.14.1"
	}
	c.servers[node] = must.Value(c.site.AddServer(ctx, made))
}

func (c *shop) node(ctx context.Context, name string) *corev1.Node {
	return must.Value(c.Kube.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{}))
}

func (c *shop) balance(ctx context.Context, options verify.LoadBalancerOptions) api.CheckResult {
	options.Timeout = limit
	return verify.LoadBalancer(ctx, c.Target, options)
}

func (c *shop) inventory() simulator.Inventory {
	return c.lab.Simulator.Inventory().Only("loadbalancer", "floatingip", "port")
}

func dialLoopback(ctx context.Context, network, address string) (net.Conn, error) {
	if to, err := netip.ParseAddrPort(address); err != nil || !to.Addr().IsLoopback() {
		return nil, fmt.Errorf("tests do not dial %s: %w", address, syscall.ENETUNREACH)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}
