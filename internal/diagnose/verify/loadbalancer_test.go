package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func TestRequests(t *testing.T) {
	t.Setenv("HTTP_PROXY", "http://127.0.0.1:1")
	answer := newAnswer()
	serve := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
	}
	raw := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, text)
			_ = conn.Close()
		}
	}
	// everyThird stands for one bad member among three.
	everyThird := func(bad http.HandlerFunc) http.HandlerFunc {
		var turn atomic.Int32
		return func(w http.ResponseWriter, r *http.Request) {
			if turn.Add(1)%3 == 0 {
				bad(w, r)
			} else {
				serve(answer)(w, r)
			}
		}
	}
	for _, test := range []struct {
		name       string
		backend    http.HandlerFunc
		dialErr    error
		address    string
		want, says string
	}{
		{name: "sound", backend: serve(answer)},
		{name: "an earlier run's backend", backend: serve(newAnswer()), want: "WrongBackend", says: "nonce"},
		{name: "one member is a stranger", backend: everyThird(serve("It works!")), want: "WrongBackend", says: `"It works!"`},
		{name: "more than the answer", backend: serve(answer + "!"), want: "WrongBackend"},
		{name: "an empty page", backend: serve(""), want: "WrongBackend"},
		{name: "an ingress controller", backend: http.NotFound, want: "WrongBackend", says: "404"},
		{name: "not HTTP", backend: raw("SSH-2.0-OpenSSH_9.2\r\n"), want: "WrongBackend", says: "not HTTP"},
		{name: "cut short", backend: raw("HTTP/1.1 200 OK\r\nContent-Length: 32768\r\n\r\n" + answer[:900]), want: "AnswerCutShort…", says: "900 of 32768"},
		{name: "large packets are lost", backend: func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodHead {
				raw("")(w, r)
			}
		}, want: "AnswerCutShort…", says: "MTU"},
		{name: "no member answers", backend: raw(""), want: "NoTraffic…", says: "accepts connections"},
		{name: "one member does not answer", backend: everyThird(raw("")), want: "NoTraffic…"},
		{name: "HAProxy has no members", backend: raw("HTTP/1.0 503 Service Unavailable\r\n\r\n"), want: "NoTraffic…", says: "503"},
		{name: "refused", dialErr: syscall.ECONNREFUSED, address: "10.0.0.9", want: "NoTraffic…", says: "accepts no connection"},
		{name: "refused behind a SOCKS5 proxy", dialErr: errors.New("unknown error connection refused"), address: "10.0.0.9", want: "NoTraffic…"},
		{name: "a public address is silent", dialErr: context.DeadlineExceeded, want: "NoTraffic…", says: "firewall"},
		{name: "a private address is silent", dialErr: context.DeadlineExceeded, address: "10.0.0.9", want: "NotRoutable…", says: "no floating IP"},
		{name: "no route", dialErr: syscall.ENETUNREACH, address: "2001:db8::9", want: "NotRoutable", says: "SOCKS5"},
	} {
		t.Run(test.name, func(t *testing.T) {
			backend := httptest.NewServer(test.backend)
			defer backend.Close()
			run := &loadBalancerCheck{run: &run{}, answer: answer, evidence: api.LoadBalancerEvidence{Address: "203.0.113.9"}}
			if test.address != "" {
				run.evidence.Address = test.address
			}
			var dials atomic.Int32
			// Whatever address is asked for, only the test's own server is dialled.
			run.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
				dials.Add(1)
				if address != net.JoinHostPort(run.evidence.Address, "80") {
					t.Errorf("asked for %s", address)
				}
				if test.dialErr != nil {
					return nil, fmt.Errorf("dial: %w", test.dialErr)
				}
				return new(net.Dialer).DialContext(ctx, network, backend.Listener.Addr().String())
			}
			if got := run.round(t.Context()); got.reach != rightAnswer {
				checkPending(t, test.want, test.says, run.analyzeTraffic(got))
			} else if test.want != "" || run.evidence.Requests != 10 || dials.Load() != 10 {
				t.Errorf("passed with %d answers on %d connections, want %q", run.evidence.Requests, dials.Load(), test.want)
			}
		})
	}
}

func TestSecurityGroups(t *testing.T) {
	rule := func(protocol string, low, high int, source string) rules.SecGroupRule {
		r := rules.SecGroupRule{Direction: "ingress", EtherType: "IPv4", Protocol: protocol, PortRangeMin: low, PortRangeMax: high}
		switch source {
		case "group":
			r.RemoteGroupID = "g"
		case "address group":
			r.RemoteAddressGroupID = "g"
		case "::/0":
			r.EtherType = "IPv6"
		case "egress":
			r.Direction = "egress"
		default:
			r.RemoteIPPrefix = source
		}
		return r
	}
	amphora := flow{subnet: netip.MustParsePrefix("10.0.0.0/24"), port: 31000, outside: true}
	ovn := amphora
	ovn.fromClient = true
	for _, test := range []struct {
		rule         rules.SecGroupRule
		amphora, ovn admission
	}{
		{rule("tcp", 30000, 32767, "0.0.0.0/0"), open, open},
		{rule("", 0, 0, ""), open, open},
		{rule("6", 31000, 31000, "10.0.0.0/24"), open, closed},
		{rule("tcp", 0, 0, "10.0.0.0/8"), open, perhaps},
		{rule("tcp", 0, 0, "10.0.0.7/32"), perhaps, closed},
		{rule("tcp", 0, 0, "203.0.113.0/24"), closed, perhaps},
		{rule("tcp", 0, 0, "address group"), perhaps, perhaps},
		{rule("", 0, 0, "group"), closed, closed},
		{rule("", 0, 0, "::/0"), closed, closed},
		{rule("", 0, 0, "egress"), closed, closed},
		{rule("udp", 30000, 32767, ""), closed, closed},
		{rule("tcp", 30000, 30999, ""), closed, closed},
		{rule("tcp", 31001, 32767, ""), closed, closed},
	} {
		if a, o := amphora.admission(test.rule), ovn.admission(test.rule); a != test.amphora || o != test.ovn {
			t.Errorf("%+v: amphora %d, OVN %d; want %d, %d", test.rule, a, o, test.amphora, test.ovn)
		}
	}

	byID := map[string]*groups.SecGroup{
		"id-1": {Name: "workers", Rules: []rules.SecGroupRule{rule("", 0, 0, "group")}},
		"id-2": {Name: "nodeports", Rules: []rules.SecGroupRule{rule("tcp", 30000, 32767, "10.0.0.0/24")}},
	}
	port := func(secured bool, ids ...string) (p memberPort) {
		p.PortSecurityEnabled, p.SecurityGroups = secured, ids
		return p
	}
	members := []memberPort{port(true, "id-1", "id-2"), port(false)}
	checkPending(t, "", "", amphora.analyze("lb", members, byID))
	checkPending(t, "NodePortClosed…",
		"on 1 of 2 members, no rule of security group nodeports, workers admits TCP port 31000 from this client", ovn.analyze("lb", members, byID))
	checkPending(t, "NodePortClosed…", "--remote-ip 10.0.0.0/24 id-1", amphora.analyze("lb", append(members, port(true, "id-1")), byID))
	checkPending(t, "NodePortClosed…", "has no security group", amphora.analyze("lb", []memberPort{port(true)}, byID))
}

func TestServiceWithoutAddress(t *testing.T) {
	refusal := func(status int, body string) string {
		return fmt.Sprintf(`Error syncing load balancer: failed to ensure load balancer: error creating loadbalancer {"name":"x"}: `+
			`Expected HTTP response code [201 202] when accessing [POST http://127.0.0.1/v2], but got %d instead: %s`, status, body)
	}
	for _, test := range []struct{ status, event, want, says string }{
		{"", "", "NoAddress…", "has not taken it up"},
		{"PENDING_CREATE", refusal(503, ""), "NoAddress…", "is PENDING_CREATE"},
		{"ERROR", "", "OctaviaError", "load balancer lb-1"},
		{"", "loadbalancer lb-0 has gone into ERROR state, please check Octavia for details.", "OctaviaError", "lb-0"},
		{
			"", refusal(403, `{"faultcode": "Client", "faultstring": "Quota has been met for resources: Load Balancer"}`),
			"QuotaExceeded", "balancer: Quota has been met for resources: Load Balancer\n",
		},
		{
			"ACTIVE", refusal(409, `{"NeutronError": {"type": "OverQuota", "message": "Quota exceeded for resources: ['floatingip']."}}`),
			"QuotaExceeded", "['floatingip']",
		},
		{
			"ACTIVE", refusal(404, `{"NeutronError": {"type": "ExternalGatewayForFloatingIPNotFound", "message": "not reachable"}}`), "NoAddress", "floating-network-id",
		},
		{
			"", refusal(400, `{"faultstring": "Provider \"amphora\" is not enabled."}`),
			"NoAddress…", `reports: Provider "amphora" is not enabled.` + "\nCheck the annotations",
		},
		{"", strings.Repeat("wrapped: ", 500) + "no route to host", "NoAddress…", "no route to host"},
	} {
		var balancer *loadbalancers.LoadBalancer
		if test.status != "" {
			balancer = &loadbalancers.LoadBalancer{ID: "lb-1", ProvisioningStatus: test.status}
		}
		var events []corev1.Event
		if test.event != "" {
			events = []corev1.Event{{Reason: "SyncLoadBalancerFailed", Message: test.event}, {Reason: "EnsuringLoadBalancer"}}
		}
		got := analyzePending(balancer, events)
		checkPending(t, test.want, test.says, got)
		if len(got.Cause) > 400 {
			t.Errorf("the cause is %d bytes long", len(got.Cause))
		}
	}
}

func TestBackendPod(t *testing.T) {
	waiting := func(reason string) *corev1.Pod {
		return &corev1.Pod{Status: corev1.PodStatus{Phase: corev1.PodPending, ContainerStatuses: []corev1.ContainerStatus{
			{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: "because"}}},
		}}}
	}
	checkPending(t, "BackendNotReady…", "cannot be pulled: because\nGive --image", analyzePod(waiting("ImagePullBackOff")))
	checkPending(t, "BackendNotReady", "architecture", analyzePod(waiting("CrashLoopBackOff")))
	checkPending(t, "BackendNotReady…", "CNI", analyzePod(waiting("ContainerCreating")))

	tainted := func(keys ...string) (node corev1.Node) {
		for _, key := range keys {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
		}
		return node
	}
	members := []corev1.Node{tainted("gpu"), tainted("gpu", "kubernetes.io/arch"), tainted(corev1.TaintNodeUnschedulable, kube.UninitializedTaint)}
	_, got := placement(members)
	want := []corev1.Toleration{{Key: "gpu", Operator: "Exists"}, {Key: "kubernetes.io/arch", Operator: "Exists"}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("with every node tainted:\n%s", diff)
	}
	if _, got := placement(append(members, tainted())); got != nil {
		t.Errorf("tolerates %v though a node is free", got)
	}
}

func TestBadOptionsAreRefusedBeforeAnyCall(t *testing.T) {
	for says, options := range map[string]LoadBalancerOptions{
		"Use Cluster or Local":   {ExternalTrafficPolicy: "Nearby"},
		"not an image":           {Image: "agnhost porter"},
		"not a valid annotation": {Annotations: map[string]string{"a b": "c"}},
		"not its own":            {Annotations: map[string]string{annotationPrefix + "load-balancer-id": "x"}},
		"left behind":            {Annotations: map[string]string{annotationPrefix + "keep-floatingip": "true"}},
		"plain HTTP":             {Annotations: map[string]string{annotationPrefix + "proxy-protocol": "v2"}},
		"contradicts --internal": {Internal: true, Annotations: map[string]string{internalAnnotation: "false"}},
	} {
		result := LoadBalancer(t.Context(), &cluster.Target{}, options)
		if err := result.Err(); result.Outcome != api.CheckNotRun || !problem.IsUsage(err) || !strings.Contains(err.Error(), says) {
			t.Errorf("want a usage error saying %q, got %s: %v", says, result.Outcome, err)
		}
	}
}
