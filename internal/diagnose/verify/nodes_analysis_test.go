package verify

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

func testServer(id, name, address string) infra.Server {
	return infra.Server{ID: id, Name: name, Status: "ACTIVE", Addresses: map[string]any{"net": []any{map[string]any{"addr": address}}}}
}

func registered(object corev1.Node) cluster.Node {
	return cluster.Node{Name: object.Name, Kube: cluster.Probe(&object, nil)}
}

func testNode(name, providerID, address string) corev1.Node {
	return corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.NodeSpec{ProviderID: providerID},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

func TestDiagnose(t *testing.T) {
	providerID := func(id string) func(*nodeSurvey) {
		return func(s *nodeSurvey) { s.nodes[0].Kube.Value.Spec.ProviderID = id }
	}
	rename := func(name string) func(*nodeSurvey) { return func(s *nodeSurvey) { s.servers[0].Name = name } }
	status := func(status string) func(*nodeSurvey) { return func(s *nodeSurvey) { s.servers[0].Status = status } }
	foreign := func(name, address string) func(*nodeSurvey) {
		return func(s *nodeSurvey) { s.servers = append(s.servers, testServer("x", name, address)) }
	}
	unpatched := providerID("")
	tainted := func(s *nodeSurvey) {
		s.nodes[0].Kube.Value.Spec = corev1.NodeSpec{Taints: []corev1.Taint{{Key: kube.UninitializedTaint}}}
	}
	notReady := func(s *nodeSurvey) {
		s.nodes[0].Kube.Value.Status.Conditions[0] = corev1.NodeCondition{
			Type: corev1.NodeReady, Status: corev1.ConditionFalse, Message: "cni plugin not initialized",
		}
	}
	noCCM := func(s *nodeSurvey) {
		s.ccm = pendingFor(noGrace, cluster.PartCCM, api.NoCCM, "none").next("Install one.")
	}
	expected := func(s *nodeSurvey) { s.expect = map[string]string{"one": "a", "two": "b"} }
	unjoined := func(s *nodeSurvey) { s.nodes = s.nodes[1:] }
	serverGone := func(s *nodeSurvey) { s.servers = s.servers[1:] }
	type changes = []func(*nodeSurvey)

	for _, test := range []struct {
		name    string
		changes changes
		// want is the codes, each followed by "…" if it is waited for.
		want, says string
	}{
		{"sound", nil, "", ""},
		{"regional form", changes{providerID("openstack://north/a")}, "", ""},
		{"form without a scheme", changes{providerID("/a")}, "", ""},
		{"server renamed after initialisation", changes{rename("other")}, "", ""},
		{"a foreign namesake does no harm once initialised", changes{foreign("one", "10.9.9.9")}, "", ""},
		{"the system UUID outweighs a foreign namesake", changes{rename("prod-one"), foreign("one", "10.0.0.1"), func(s *nodeSurvey) {
			s.nodes[0].Kube.Value.Status.NodeInfo.SystemUUID = "A"
		}}, "", ""},

		{"no nodes", changes{func(s *nodeSurvey) { s.nodes = nil }}, "NoNodes…", "no Node"},
		{"no CCM", changes{tainted, noCCM}, "NoCCM", "Install one"},
		{"CCM at work", changes{tainted}, "Uninitialized…", "Do not remove the taint"},
		{"taint on a node with its ProviderID", changes{tainted, providerID("openstack:///a")}, "Uninitialized…", "has not initialised"},
		{"unpatched", changes{unpatched}, "NotPatched", "--repair"},
		{"unpatched and no CCM", changes{unpatched, noCCM}, "NoCCM NotPatched", "--repair"},
		{"not Ready", changes{notReady}, "NodeNotReady…", "cni plugin not initialized"},
		{"server off", changes{notReady, status("SHUTOFF")}, "ServerDown", "is SHUTOFF"},

		{"named unlike its server", changes{tainted, rename("Prod_One")}, "NameMismatch", "openstack server set --name one a"},
		{"unpatched and misnamed is not for repair", changes{unpatched, rename("one.example.com")}, "NameMismatch", `"one.example.com"`},
		{"only the case differs", changes{tainted, rename("One")}, "NameMismatch…", `"One"`},
		{"the CCM would take a stranger", changes{unpatched, rename("prod-1"), foreign("one", "10.9.9.9")}, "NameMismatch", "Server x bears that name"},
		{"two servers of that name", changes{tainted, foreign("one", "10.9.9.9")}, "DuplicateServerName", "(a, x)"},
		{"node IP unknown to Nova", changes{tainted, func(s *nodeSurvey) {
			s.nodes[0].Kube.Value.Annotations = map[string]string{"alpha.kubernetes.io/provided-node-ip": "100.64.0.7"}
		}}, "NodeIPMismatch…", "100.64.0.7"},

		{
			"another node's ProviderID", changes{providerID("openstack:///b")}, "WrongProviderID",
			`names server "two", which is not this node; the node runs on server "one" (a)`,
		},
		{"… whose address the CCM has copied", changes{providerID("openstack:///b"), func(s *nodeSurvey) {
			s.nodes[0].Kube.Value.Status.Addresses[0].Address = "10.0.0.2"
		}}, "WrongProviderID", "kubectl delete node one"},
		{"the same address on another network", changes{providerID("openstack:///x"), foreign("theirs", "10.0.0.1")}, "WrongProviderID", `"theirs"`},
		{"a stranger's ProviderID, own server unseen", changes{
			providerID("openstack:///x"), foreign("theirs", "10.9.9.9"), serverGone,
		}, "WrongProviderID", `"theirs"`},
		{"ProviderID of no server", changes{providerID("openstack:///gone")}, "WrongProviderID", "names no server"},
		{"another provider", changes{providerID("talos://openstack/a")}, "WrongProviderID", "neither"},
		{"another region", changes{providerID("openstack://south/a")}, "WrongRegion", `"south"`},
		{"not the server that was made", changes{expected, providerID("openstack:///x"), foreign("one", "10.0.0.1")}, "WrongProviderID", "(a)"},
		{"another project", changes{serverGone}, "ServerNotFound", "--os-cloud"},
		{"stale Node", changes{serverGone, notReady}, "ServerNotFound…", "kubectl delete node one"},
		{"renamed node", changes{func(s *nodeSurvey) {
			s.nodes = append(s.nodes, registered(testNode("old", "openstack:///a", "10.0.0.1")))
		}}, "DuplicateProviderID DuplicateProviderID", "hostname"},

		{"still booting", changes{expected, unjoined}, "NodeMissing…", "openstack console log show a"},
		{"never to boot", changes{expected, unjoined, status("ERROR")}, "ServerDown", "is ERROR"},
		{"deleted", changes{expected, unjoined, serverGone}, "NodeMissing", "is gone"},
		{"joined under another name", changes{
			expected, func(s *nodeSurvey) { s.nodes[0] = registered(testNode("host-10-0-0-1", "openstack:///a", "10.0.0.1")) },
		}, "NameMismatch", `"host-10-0-0-1"`},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := nodeSurvey{
				region:  "north",
				nodes:   []cluster.Node{registered(testNode("one", "openstack:///a", "10.0.0.1")), registered(testNode("two", "openstack:///b", "10.0.0.2"))},
				servers: []infra.Server{testServer("a", "one", "10.0.0.1"), testServer("b", "two", "10.0.0.2")},
			}
			for _, change := range test.changes {
				change(&s)
			}
			evidence, pending := s.diagnose()
			checkPending(t, test.want, test.says, pending...)
			for _, node := range evidence {
				if node.Name == "two" && (node.Code != "" || node.ServerID != "b") {
					t.Errorf("the sound node is shown as %+v", node)
				}
				if node.Name == "one" && (node.Code == "") != (test.want == "") {
					t.Errorf("the evidence says %q", node.Code)
				}
			}
		})
	}
}

func checkPending(t *testing.T, want, says string, pending ...*pendingFinding) {
	t.Helper()
	var codes []string
	var text string
	for _, s := range pending {
		if s == nil {
			continue
		}
		code := string(s.Code)
		if s.gracePeriod != noGrace {
			code += "…"
		}
		codes, text = append(codes, code), text+s.Cause+"\n"+s.Next+"\n"
		if s.Next == "" || strings.Contains(text, "%!") {
			t.Errorf("badly worded: %+v", s.Finding)
		}
	}
	if got := strings.Join(codes, " "); got != want || !strings.Contains(text, says) {
		t.Errorf("got %q, want %q saying %q:\n%s", got, want, says, text)
	}
}

func TestNamePrefixes(t *testing.T) {
	var motley []string
	for letter := 'a'; letter <= 'z'; letter++ {
		motley = append(motley, fmt.Sprintf("%c-node", letter))
	}
	for _, test := range []struct{ names, want []string }{
		{[]string{"k8s-prod-cp-x1", "k8s-prod-gpu-y2", "k8s-prod-gpu-z3"}, []string{"k8s-prod-"}},
		{[]string{"cp1", "cp2", "worker-10", "worker-11", "7up"}, []string{"7up", "cp", "worker-1"}},
		{motley, []string{""}},
		{nil, nil},
	} {
		if diff := cmp.Diff(test.want, namePrefixes(test.names)); diff != "" {
			t.Errorf("%v:\n%s", test.names, diff)
		}
	}
}

func TestJudgeCCM(t *testing.T) {
	crashing := api.CCMPod{Name: "ccm-1", Problem: "keeps crashing: Authentication failed"}
	checkPending(t, "NoCCM", "ccm install", analyzeCCM(ccm.Facts(&api.CCM{})))
	checkPending(t, "CCMFailing…", "DaemonSet x has no pods", analyzeCCM(ccm.Facts(&api.CCM{Installed: true, Workload: "DaemonSet x"})))
	checkPending(t, "CCMFailing…", "ccm-1 keeps crashing: Authentication failed", analyzeCCM(ccm.Facts(&api.CCM{
		Installed: true, Workload: "x", Pods: []api.CCMPod{{}, crashing},
	})))
	checkPending(t, "", "", analyzeCCM(ccm.Facts(&api.CCM{Installed: true, Workload: "x", Ready: 1, Pods: []api.CCMPod{{Ready: true}, crashing}})))
}
