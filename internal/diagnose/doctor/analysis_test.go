package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/listeners"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// wellCluster returns the facts of a file's cluster with the control planes cp1 and cp2, and the worker w.
func wellCluster() *facts {
	s := &cluster.State{Spec: &spec.Cluster{}}
	s.Cloud.Err = cluster.ErrNotAsked
	s.CCM.Err = cluster.ErrNotAsked
	for i, name := range []string{"cp1", "cp2", "w"} {
		node := cluster.Found(name, fmt.Sprint("10.0.0.", i+1), &infra.Server{ID: "id-" + name, Status: "ACTIVE"})
		services := map[string]talos.Service{"kubelet": {State: "Running", Healthy: true}}
		node.ControlPlane = name != "w"
		if node.ControlPlane {
			services["etcd"] = talos.Service{State: "Running", Healthy: true}
			s.Etcd.Value = append(s.Etcd.Value, api.EtcdMember{Name: name, Healthy: true})
		}
		node.Talos = cluster.Probe(cluster.Machine{Boot: talos.Boot{Stage: runtime.MachineStageRunning}, Services: services, TimeSynced: true}, nil)
		node.Kube.Value = &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}
		s.Nodes = append(s.Nodes, node)
	}
	return &facts{State: s, name: "demo", kubeHost: "https://api", consoles: map[string]string{}, plan: planned{launched: true, bootstrapped: true}}
}

// A change plants one fault in the facts.
type change func(*facts)

func elsewhere(f *facts) { f.Spec, f.plan = nil, planned{} }

func noAPI(f *facts) { f.KubeErr = context.DeadlineExceeded }

func notBootstrapped(f *facts) { f.plan.bootstrapped = false }

func podsLack(f *facts) {
	f.Workloads.Value = []cluster.Workload{{Part: cluster.PartCNI, Pending: "0 of 3 pods"}}
}

func server(name, status, message string) change {
	return func(f *facts) {
		node := f.Node(name)
		node.Server.Value.Status, node.Server.Value.Fault.Message = status, message
		node.Talos = cluster.Probe(cluster.Machine{}, errors.New("its server is "+status))
	}
}

func talosFails(name string, err error) change {
	return func(f *facts) { f.Node(name).Talos = cluster.Probe(cluster.Machine{}, err) }
}

func hung(name string) change { return talosFails(name, context.DeadlineExceeded) }

func service(name, id, state string) change {
	return func(f *facts) { f.Node(name).Talos.Value.Services[id] = talos.Service{State: state} }
}

func notReady(name string) change {
	return func(f *facts) { f.Node(name).Kube.Value.Status.Conditions[0].Status = corev1.ConditionFalse }
}

func stage(name string, stage runtime.MachineStage) change {
	return func(f *facts) { f.Node(name).Talos.Value.Boot.Stage = stage }
}

func console(name, text string) change { return func(f *facts) { f.consoles[name] = text } }

// plans adds a step whose display text says nothing, as no finding may depend on that.
func plans(resource api.Resource, effect graph.Effect) change {
	return func(f *facts) {
		f.plan.changes = append(f.plan.changes, &graph.Step{Action: graph.Create, Resource: resource, Effect: effect, Kind: "x", Name: "x", Detail: "x"})
	}
}

func lacks(rule firewall.Rule) change {
	return plans(api.ResourceSecurityGroupRules, infra.MissingRules{rule})
}

func balancer(status string) change {
	return func(f *facts) { f.inventory.balancers = []loadbalancers.LoadBalancer{{ProvisioningStatus: status}} }
}

func checked(code api.Code, name string) change {
	return func(f *facts) {
		f.nodesCheck = &api.CheckResult{Findings: []api.Finding{{Code: code, Subject: verify.NodeSubject(name)}}}
	}
}

func ccmFails(code api.Code) change {
	return func(f *facts) { f.ccm = finding(code, cluster.PartCCM, "it fails", "Mend it.") }
}

// dropsCaller puts an amphora before the API, which admits only 203.0.113.0/24 and has dropped a connection from source.
func dropsCaller(source string) change {
	return func(f *facts) {
		f.paths = []*apiPath{{
			host: "198.51.100.1", port: 6443, kubernetes: true, dropped: true, source: netip.MustParseAddr(source), exact: true,
			balancer: &loadbalancers.LoadBalancer{Provider: "amphora"}, listener: &listeners.Listener{AllowedCIDRs: []string{"203.0.113.0/24"}},
		}}
	}
}

// opensOnly gives the first control plane a security group that admits only these TCP ports.
func opensOnly(numbers ...int) change {
	return func(f *facts) {
		group := groups.SecGroup{ID: "g"}
		for _, number := range numbers {
			group.Rules = append(group.Rules, rules.SecGroupRule{Direction: "ingress", Protocol: "tcp", PortRangeMin: number, PortRangeMax: number})
		}
		f.inventory.groups = []groups.SecGroup{group}
		f.inventory.ports = []ports.Port{{SecurityGroups: []string{"g"}, FixedIPs: []ports.IP{{IPAddress: "10.0.0.1"}}}}
	}
}

func TestAnalyze(t *testing.T) {
	type changes = []change
	const noTime = "[talos] time query error with server"
	refuses := func(f *facts) { f.plan.refusals = problem.New("no room").Next("Raise the quota.") }
	for _, test := range []struct {
		name    string
		changes changes
		// want is each finding's code and subject, in order.
		want, says string
	}{
		{"well", nil, "", ""},
		{"well, and built elsewhere", changes{elsewhere}, "", ""},
		{"a cloud that does not answer", changes{func(f *facts) { f.cloudErr = errors.New("down") }}, "CloudUnreachable cloud", "down"},
		{"is only a gap without a file", changes{elsewhere, func(f *facts) { f.cloudErr = errors.New("down") }}, "", ""},

		{"a stopped server explains its Node and its pods", changes{server("w", "SHUTOFF", ""), notReady("w"), podsLack}, "ServerDown w", "id-w is SHUTOFF"},
		{"many are told once", changes{server("w", "SHUTOFF", ""), server("cp2", "PAUSED", "")}, "ServerDown cp2, w", "id-cp2 is PAUSED"},
		{"no host", changes{server("w", "ERROR", "No valid host was found"), plans(api.ResourceServer, nil), refuses}, "NoValidHost w", "smaller flavor"},
		{"a crashed control plane explains the API", changes{server("cp1", "ERROR", "lost"), noAPI}, "ServerError cp1", "lost"},
		{"a worker does not", changes{server("w", "BUILD", ""), noAPI}, "ServerBuilding w; APIUnreachable Kubernetes API https://api", ""},

		{"a vital rule explains silence", changes{lacks(firewall.TCP(firewall.PortTalos, "")), hung("w"), noAPI}, "PortClosed security group x", ""},
		{"another rule does not", changes{lacks(firewall.TCP(8080, "")), hung("w")}, "PortClosed security group x; NodeSilent w", ""},
		{"no egress explains the clock", changes{lacks(firewall.Rule{Egress: true}), hung("w"), console("w", noTime)}, "PortClosed security group x", ""},
		{"no router", changes{plans(api.ResourceRouterInterface, nil), noAPI, hung("cp1")}, "NoRoute network x", ""},
		{"a detached address", changes{plans(api.ResourceFloatingIPAssociation, nil), noAPI}, "FloatingIPDetached floating IP of x", ""},
		{"a failed load balancer explains it", changes{balancer("ERROR"), plans(api.ResourceFloatingIPAssociation, nil)}, "LoadBalancerError load balancer ", ""},
		{"stale members", changes{plans(api.ResourceLoadBalancer, infra.StaleMembers{})}, "LoadBalancerBroken load balancer x", ""},
		{"follow a missing server", changes{
			plans(api.ResourceLoadBalancer, infra.StaleMembers{}), plans(api.ResourceServer, nil),
		}, "ServerMissing cluster demo", ""},
		{"drift", changes{plans(api.ResourceVolume, nil)}, "Drift cluster demo", "`up` would create x x"},
		{"is told only alone", changes{plans(api.ResourceVolume, nil), hung("w")}, "NodeSilent w", ""},
		{"an unfinished up explains the API", changes{notBootstrapped, plans(api.ResourceServer, nil), noAPI}, "Unfinished cluster demo", ""},
		{"a refusal keeps its next step", changes{refuses}, "PlanRefused cluster demo", "Next: Raise the quota."},
		{"outside the allow-list", changes{dropsCaller("192.0.2.1"), noAPI}, "CallerNotAllowed endpoint 198.51.100.1", "192.0.2.1, is outside"},
		{"inside it", changes{dropsCaller("203.0.113.1"), noAPI}, "APIUnreachable Kubernetes API https://api", ""},
		{"a closed port without a file", changes{elsewhere, opensOnly(50000, 50001, 2379), hung("cp1")}, "PortClosed cp1", "--dst-port 2380"},
		{"is none if the node is reached", changes{elsewhere, opensOnly()}, "", ""},

		{"a silent node shows its console", changes{hung("w"), console("w", "last words")}, "NodeSilent w", "| last words"},
		{"which may name the cause", changes{hung("w"), console("w", noTime)}, "NoTimeSync w", "console: " + noTime},
		{"but not of a node that is well now", changes{console("w", noTime)}, "", ""},
		{"silent control planes explain the rest", changes{hung("cp1"), hung("cp2"), hung("w"), noAPI}, "NodeSilent cp1, cp2", ""},
		{"another CA", changes{talosFails("cp1", errors.New("x509: unknown authority"))}, "AccessRefused cp1", "x509"},
		{"a role without rights is a gap", changes{talosFails("w", errors.New("not authorized"))}, "", ""},
		{"a failed service", changes{service("w", "cri", "Failed")}, "ServiceUnhealthy w", "cri is Failed"},
		{"an unfinished boot", changes{stage("w", runtime.MachineStageBooting)}, "BootUnfinished w", "it is booting"},
		{"a reboot", changes{stage("w", runtime.MachineStageRebooting)}, "", ""},

		{"one member fails", changes{service("cp2", "etcd", "Running")}, "EtcdMemberDown cp2", "cp2: etcd is Running"},
		{"only by the member list", changes{func(f *facts) { f.Etcd.Value[1] = api.EtcdMember{Name: "cp2", Problem: "NOSPACE"} }}, "EtcdMemberDown cp2", "NOSPACE"},
		{"all fail", changes{service("cp1", "etcd", "Preparing"), service("cp2", "etcd", "Preparing"), noAPI}, "EtcdNoQuorum etcd", "Do not bootstrap"},
		{"none has started", changes{notBootstrapped, service("cp1", "etcd", "Preparing"), service("cp2", "etcd", "Preparing")}, "NotBootstrapped etcd", ""},
		{"a member without a node", changes{func(f *facts) { f.Etcd.Value[1].Name = "old" }}, "EtcdStaleMember etcd member old", ""},
		{"a member by its full name", changes{func(f *facts) { f.Etcd.Value[1].Name = "CP2.novalocal" }}, "", ""},

		{"not Ready", changes{notReady("w")}, "NodeNotReady w", "CNI"},
		{"verify knows why", changes{notReady("w"), checked(api.WrongProviderID, "w")}, "WrongProviderID w", ""},
		{"no CCM explains nodes and pods", changes{ccmFails(api.NoCCM), checked(api.Uninitialized, "w"), podsLack}, "NoCCM cloud controller manager", ""},
		{"no egress explains the CCM", changes{ccmFails(api.CCMFailing), plans(api.ResourceRouter, nil)}, "NoRoute network x", ""},
		{"pods lack", changes{podsLack}, "WorkloadNotReady CNI", "0 of 3 pods"},
		{"a named server need not be a Node", changes{elsewhere, func(f *facts) { f.Node("w").Kube.Value = nil }}, "", ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := wellCluster()
			for _, change := range test.changes {
				change(f)
			}
			report := &Report{Findings: analyze(f)}
			if got := summarize(report.Findings); got != test.want || !strings.Contains(report.String(), test.says) {
				t.Errorf("got %q, want %q saying %q:\n%s", got, test.want, test.says, report)
			}
		})
	}
}

func TestTheFindingsOfANewRuleAreTold(t *testing.T) {
	f := wellCluster()
	hung("w")(f)
	got := summarize(explain(f, []api.Finding{{Code: "DiskFull", Subject: "w"}, {Code: api.NodeNotReady, Subject: "cp1"}, {Code: "Skew"}}))
	if want := "NodeSilent w; NodeNotReady cp1; DiskFull w; Skew cluster demo"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func summarize(findings []Finding) string {
	var parts []string
	for _, f := range findings {
		parts = append(parts, string(f.Code)+" "+f.Subject)
	}
	return strings.Join(parts, "; ")
}
