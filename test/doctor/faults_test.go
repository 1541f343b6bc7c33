//go:build linux

package doctor

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestFaultsOfANewCluster(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	const elsewhere = "endpoint: {allow: [203.0.113.0/24], mode: "
	for _, c := range []struct {
		name, shape, file, fault string
		code                     api.Code
		text                     string
	}{
		{name: "nothing but the bootstrap", code: api.NotBootstrapped, text: "etcd is Preparing"},
		{name: "blocked NTP", fault: fault.NTPBlocked, code: api.NoTimeSync, text: "console: [talos] time query error"},
		{name: "blocked NTP on Talos 1.14", file: "talos: {version: v1.14.1}", fault: fault.NTPBlocked, code: api.NoTimeSync, text: "TCP port 4460"},
		{name: "no DNS", fault: fault.NoDNS, code: api.NoDNS, text: "lookup time.cloudflare.com"},
		{
			name: "outside an amphora's allow-list", file: elsewhere + "loadBalancer}",
			code: api.CallerNotAllowed, text: "203.0.113.0/24 in the load balancer's listener",
		},
		{
			name: "outside OVN's allow-list", shape: "ovn", file: elsewhere + "loadBalancer}", code: api.CallerNotAllowed, text: "203.0.113.0/24 in the security groups",
		},
		{name: "outside a shared address's allow-list", file: elsewhere + "vip}", code: api.CallerNotAllowed, text: "127.0.0.1, is outside"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, lab.Options{NoKubernetes: true, Shape: c.shape})
			r.describe(3, c.file)
			if c.fault != "" {
				must.Succeed(t, r.Fault(c.fault))
			}
			must.Succeed(t, r.up(t.Context(), api.Active, nil))
			expect(t, r.ofFile, only(c.code), c.text)
		})
	}
	t.Run("no valid host", func(t *testing.T) {
		t.Parallel()
		r := newRig(t, lab.Options{NoKubernetes: true})
		r.describe(1, "")
		r.Simulator.FailServers(regexp.MustCompile("^demo-"), "No valid host was found. There are not enough hosts available.")
		if err := r.up(t.Context(), api.Active, nil); err == nil {
			t.Fatal("up passed")
		}
		expect(t, r.ofFile, only(api.NoValidHost), "not enough hosts")
	})
}

// Without Kubernetes the API never answers. A fault that would explain that must take its place.
func TestFaultsOfABootstrappedCluster(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	const worker, plane = "demo-work-", "demo-cp-"
	for _, c := range []struct {
		name  string
		plant func(context.Context, *rig) error
		codes []api.Code
		text  string
	}{
		{"none", func(context.Context, *rig) error { return nil }, only(api.APIUnreachable), "? Nodes"},
		{"none, with an edit that is not applied yet", func(_ context.Context, r *rig) error {
			r.WriteFile("cluster.yaml", strings.NewReplacer("disk: 20", "disk: 30", "count: 1", "count: 0").Replace(r.ReadFile("cluster.yaml")))
			return nil
		}, only(api.APIUnreachable), "? Nodes"},
		{"a closed port", func(ctx context.Context, r *rig) error {
			return rules.Delete(ctx, r.cloud.Network, r.id("security_group_rule", `"port_range_min":2379`)).Err
		}, only(api.PortClosed), "missing: tcp 2379-2380"},
		{"a stopped worker", func(_ context.Context, r *rig) error {
			return r.Simulator.SetServerStatus(r.id("server", worker), "SHUTOFF", "")
		}, only(api.ServerDown, api.APIUnreachable), "is SHUTOFF"},
		{"a crashed control plane", func(_ context.Context, r *rig) error {
			return r.Simulator.SetServerStatus(r.id("server", plane), "ERROR", "libvirt lost the domain")
		}, only(api.ServerError), "libvirt lost the domain"},
		{"a deleted control plane", func(ctx context.Context, r *rig) error {
			return servers.Delete(ctx, r.cloud.Compute, r.id("server", plane)).Err
		}, only(api.ServerMissing, api.EtcdStaleMember, api.APIUnreachable), "etcd member " + plane},
		{"hung control planes", func(_ context.Context, r *rig) error { return r.Fault(fault.NodeHung, plane) },
			only(api.NodeSilent), "| [talos] service[kubelet](Running)"},
		{"a load balancer in ERROR", func(_ context.Context, r *rig) error { return r.Simulator.SetLoadBalancerStatus("demo-api", "ERROR") },
			only(api.LoadBalancerError), "demo-api"},
		{"a deleted listener", func(ctx context.Context, r *rig) error {
			return listeners.Delete(ctx, r.cloud.LoadBalancer, r.id("listener", "demo-kubernetes")).Err
		}, only(api.LoadBalancerBroken), "listener of port 6443"},
		{"a listener in ERROR", func(_ context.Context, r *rig) error {
			return r.Simulator.SetPartStatus("listener", "demo-kubernetes", "ERROR")
		}, only(api.LoadBalancerBroken), "listener of port 6443 (ERROR)"},
		{"a detached floating IP", func(ctx context.Context, r *rig) error {
			return floatingips.Update(ctx, r.cloud.Network, r.id("floatingip", "cluster=demo"), floatingips.UpdateOpts{PortID: new("")}).Err
		}, only(api.FloatingIPDetached), "demo-api"},
		{"a disabled router", func(ctx context.Context, r *rig) error {
			return routers.Update(ctx, r.cloud.Network, r.id("router", "cluster=demo"), routers.UpdateOpts{AdminStateUp: new(false)}).Err
		}, only(api.NoRoute), "update router demo"},
		{"a login that is refused", func(_ context.Context, r *rig) error {
			clouds := regexp.MustCompile(`(application_credential_secret"?: *"?)`).ReplaceAll(must.Value(os.ReadFile(r.CloudsFile)), []byte("${1}x"))
			r.Environ["OS_CLIENT_CONFIG_FILE"] = r.WriteFile("clouds.yaml", string(clouds))
			return nil
		}, only(api.LoginRefused, api.APIUnreachable), "? servers, network, console logs"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, lab.Options{NoKubernetes: true})
			r.describe(3, "")
			r.bootstrap(t)
			expect(t, r.ofFile, only(api.APIUnreachable))
			must.Succeed(t, c.plant(t.Context(), r))
			r.Simulator.ResetCalls()
			expect(t, r.ofFile, c.codes, c.text)
			if writes := r.Simulator.Writes(); len(writes) > 0 {
				t.Errorf("the doctor wrote to the cloud: %v", writes)
			}
		})
	}
}

func TestABootThatDoesNotEnd(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	r := newRig(t, lab.Options{NoKubernetes: true})
	r.describe(1, "talos: {extensions: [siderolabs/nebula, siderolabs/qemu-guest-agent]}")
	r.bootstrap(t)
	report := expect(t, r.ofFile, only(api.BootUnfinished), "ext-nebula (Waiting for extension service config)")
	if strings.Contains(report.String(), "ext-qemu-guest-agent") {
		t.Error("a service that runs, and has no health check, is blamed")
	}
}

// deadline is a context whose time is up when the test says so.
type deadline struct {
	context.Context
	done chan struct{}
}

func (d deadline) Done() <-chan struct{} { return d.done }

func (d deadline) Err() error {
	select {
	case <-d.done:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

func TestAWaitThatTimesOutIsDiagnosed(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	r := newRig(t, lab.Options{NoKubernetes: true})
	r.describe(1, "")
	must.Succeed(t, r.Fault(fault.NTPBlocked))
	must.Succeed(t, r.up(t.Context(), api.Active, nil))
	must.Succeed(t, r.Sync(t.Context()))
	must.Succeed(t, r.Simulator.SetConsoleLog(r.id("server", "demo-work-"), "SeaBIOS\nBooting from Hard Disk...\nNo bootable device.\n"))
	// A cloud may offer no console, and Talos's own word must then do.
	must.Succeed(t, r.Simulator.SetConsoleLog(r.id("server", "demo-cp-"), ""))

	ctx := deadline{context.Background(), make(chan struct{})}
	expire := sync.OnceFunc(func() { close(ctx.done) })
	err := r.up(ctx, api.Provisioned, func(event api.Event) {
		if event.Task == "etcd" && strings.Contains(event.Detail, "clock") {
			expire()
		}
	})
	if !wait.IsTimeout(err) && !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("up gives %v", err)
	}
	t.Log(err)
	for _, want := range []string{"Diagnosis:", "[NoTimeSync]", "Waiting for time sync", "[BootFailed]", "| Booting from Hard Disk..."} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("the error lacks %q", want)
		}
	}
}

func TestADownThatTimesOutIsDiagnosed(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	r := newRig(t, lab.Options{NoKubernetes: true})
	r.describe(1, "")
	must.Succeed(t, r.up(t.Context(), api.Active, nil))
	must.Succeed(t, r.Simulator.SetLoadBalancerStatus("demo-api", "PENDING_UPDATE"))

	ctx := deadline{context.Background(), make(chan struct{})}
	expire := sync.OnceFunc(func() { close(ctx.done) })
	_, err := r.open(func(event api.Event) {
		if strings.Contains(event.Task, "load balancer") && event.Kind == api.EventStarted {
			expire()
		}
	}).Down(ctx, api.DownOptions{})
	if err == nil || !strings.Contains(err.Error(), "[LoadBalancerPending]") || strings.Count(err.Error(), "✗") != 1 {
		t.Errorf("down gives %v", err)
	}
}
