package health

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

var errSilent = errors.New("no route to host")

// sound returns a cluster without a fault: the control plane a, and the worker b of the pool w.
func sound() *cluster.State {
	s := &cluster.State{Spec: &spec.Cluster{
		ControlPlane: spec.ControlPlane{Count: 1},
		Workers:      []spec.Pool{{Name: "w", Count: new(1)}},
	}}
	s.Cloud.Value = &infra.Observed{}
	s.Etcd.Value = etcd.Members{{Name: "a", Healthy: true, Leader: true}}
	s.CCM.Value = cluster.CCM{Workload: "DaemonSet x", Pods: 1, Ready: 1, Leading: cluster.Probe(true, nil)}
	s.Nodes = []cluster.Node{{Name: "a", Pool: spec.ControlPlanePool, ControlPlane: true}, {Name: "b", Pool: "w"}}
	for i := range s.Nodes {
		node := &s.Nodes[i]
		node.Launched = true
		node.Server.Value = &infra.Server{Status: "ACTIVE"}
		node.Talos.Value.Boot.Stage = runtime.MachineStageRunning
		node.Kube.Value = &corev1.Node{Spec: corev1.NodeSpec{ProviderID: "openstack:///" + node.Name}}
		setReady(node, corev1.ConditionTrue)
	}
	return s
}

func setReady(node *cluster.Node, status corev1.ConditionStatus) {
	node.Kube.Value.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status}}
}

func codes(findings []api.Finding) string {
	var all []string
	for _, finding := range findings {
		all = append(all, strings.TrimSuffix(string(finding.Code)+":"+finding.Subject, ":"))
	}
	return strings.Join(all, " ")
}

type edit func(s *cluster.State, a, b *cluster.Node)

func edited(edits ...edit) *cluster.State {
	s := sound()
	a, b := &s.Nodes[0], &s.Nodes[1]
	for _, edit := range edits {
		edit(s, a, b)
	}
	return s
}

func TestFaults(t *testing.T) {
	for name, c := range map[string]struct {
		edit edit
		want string
	}{
		"sound":          {func(*cluster.State, *cluster.Node, *cluster.Node) {}, ""},
		"being migrated": {func(_ *cluster.State, _, b *cluster.Node) { b.Server.Value.Status = "MIGRATING" }, ""},
		"being built": {func(_ *cluster.State, _, b *cluster.Node) {
			b.Server.Value.Status, b.Talos.Err, b.Kube.Value = "BUILD", errSilent, nil
		}, ""},
		"off, and still Ready": {func(_ *cluster.State, _, b *cluster.Node) {
			b.Server.Value.Status, b.Talos.Err = "SHUTOFF", errSilent
		}, "ServerDown:b"},
		"off, and not ours to mend": {func(_ *cluster.State, _, b *cluster.Node) { b.Server.Value.Status, b.Launched = "ERROR", false }, ""},
		"hung, and still Ready":     {func(_ *cluster.State, _, b *cluster.Node) { b.Talos.Err = errSilent }, "NodeSilent:b"},
		"kubelet dead":              {func(_ *cluster.State, _, b *cluster.Node) { setReady(b, corev1.ConditionUnknown) }, "NodeSilent:b"},
		"no CNI":                    {func(_ *cluster.State, _, b *cluster.Node) { setReady(b, corev1.ConditionFalse) }, "NodeNotReady:b"},
		"never joined":              {func(_ *cluster.State, _, b *cluster.Node) { b.Kube.Value = nil }, "NodeMissing:b"},
		"booting, which comes before not Ready": {func(_ *cluster.State, _, b *cluster.Node) {
			b.Talos.Value.Boot.Stage = runtime.MachineStageBooting
			setReady(b, corev1.ConditionFalse)
		}, "BootUnfinished:b"},
		"Ready without etcd": {func(s *cluster.State, _, _ *cluster.Node) { s.Etcd.Value[0].Healthy = false }, "EtcdMemberDown:a"},
		"catching up":        {func(s *cluster.State, _, _ *cluster.Node) { s.Etcd.Value[0] = api.EtcdMember{Name: "a", Learner: true} }, ""},
		"we are locked out": {func(s *cluster.State, a, b *cluster.Node) {
			s.TalosErr, s.KubeErr = errSilent, errSilent
			a.Talos.Err, b.Talos.Err, b.Kube.Value = errSilent, errSilent, nil
		}, ""},
		"a workload lacks pods": {func(s *cluster.State, _, _ *cluster.Node) {
			s.Workloads.Value = []cluster.Workload{{Part: "CoreDNS"}, {Part: cluster.PartCNI, Pending: "0 of 2 pods"}}
		}, "WorkloadNotReady:CNI"},
	} {
		findings := Check(edited(c.edit))
		if got := codes(findings); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		for _, f := range findings {
			if f.Code != api.BootUnfinished && f.Code != api.WorkloadNotReady && !strings.Contains(f.Next, "node replace "+f.Subject) {
				t.Errorf("%s: the next step is %q", name, f.Next)
			}
		}
	}
}

// Each cause must be the first while all later ones are there too, and while it is alone.
func TestCausesComeBeforeTheirEffects(t *testing.T) {
	causes := []struct {
		want string
		edit edit
	}{
		{"b: its server is SHUTOFF", func(_ *cluster.State, _, b *cluster.Node) { b.Server.Value.Status = "SHUTOFF" }},
		{"cloud controller manager: DaemonSet x has no pods", func(s *cluster.State, _, _ *cluster.Node) { s.CCM.Value = cluster.CCM{Workload: "DaemonSet x"} }},
		{"a: not Ready", func(_ *cluster.State, a, _ *cluster.Node) { setReady(a, corev1.ConditionFalse) }},
		{"a: it has no ProviderID", func(_ *cluster.State, a, _ *cluster.Node) { a.Kube.Value.Spec.ProviderID = "" }},
		{"c: it has not joined the cluster", func(s *cluster.State, _, _ *cluster.Node) {
			building := cluster.Node{Name: "c", Launched: true, Server: cluster.Probe(&infra.Server{Status: "BUILD"}, nil)}
			building.Talos.Err = errSilent
			s.Nodes = append(s.Nodes, building)
		}},
		{"no route to host", func(s *cluster.State, _, _ *cluster.Node) { s.Etcd.Err = errSilent }},
		{"gone: its etcd member is not healthy", func(s *cluster.State, _, _ *cluster.Node) {
			s.Etcd.Value = append(s.Etcd.Value, api.EtcdMember{Name: "gone"})
		}},
		{"b: it has not joined etcd", func(_ *cluster.State, _, b *cluster.Node) { b.ControlPlane = true }},
		{"a: it is booting", func(_ *cluster.State, a, _ *cluster.Node) { a.Talos.Value.Boot.Stage = runtime.MachineStageBooting }},
		{"Keystone refuses", func(s *cluster.State, _, _ *cluster.Node) { s.CredentialRefused = true }},
		{"b: Talos does not answer", func(_ *cluster.State, _, b *cluster.Node) { b.Talos.Err = errSilent }},
		{"its workloads cannot be read", func(s *cluster.State, _, _ *cluster.Node) { s.Workloads.Err = errSilent }},
		{"the endpoint's load balancer is in ERROR", func(s *cluster.State, _, _ *cluster.Node) {
			s.Cloud.Value.LoadBalancers = []loadbalancers.LoadBalancer{{ProvisioningStatus: "ERROR"}}
		}},
		{"the pool w has fewer servers", func(s *cluster.State, _, _ *cluster.Node) { s.Spec.Workers[0].Count = new(2) }},
	}
	first := func(s *cluster.State) string {
		if found := Causes(s, Check(s)); len(found) > 0 {
			return found[0].String()
		}
		return ""
	}
	if got := first(sound()); got != "" {
		t.Errorf("a sound cluster has the cause %q", got)
	}
	all := sound()
	for _, c := range slices.Backward(causes) {
		c.edit(all, &all.Nodes[0], &all.Nodes[1])
		for _, got := range []string{first(all), first(edited(c.edit))} {
			if !strings.HasPrefix(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		}
	}
	all.Nodes = nil
	if got := first(all); got != "no Node has registered" {
		t.Errorf("without nodes: got %q", got)
	}
}

func TestWhichNodesServe(t *testing.T) {
	for name, c := range map[string]struct {
		edit edit
		a, b bool
	}{
		"sound":               {func(*cluster.State, *cluster.Node, *cluster.Node) {}, true, true},
		"etcd cannot be read": {func(s *cluster.State, _, _ *cluster.Node) { s.Etcd = cluster.Probe(etcd.Members(nil), errSilent) }, false, true},
		"a learner":           {func(s *cluster.State, _, _ *cluster.Node) { s.Etcd.Value[0] = api.EtcdMember{Name: "a", Learner: true} }, false, true},
		"silent":              {func(_ *cluster.State, _, b *cluster.Node) { b.Talos.Err = errSilent }, true, false},
		"not Ready":           {func(_ *cluster.State, _, b *cluster.Node) { setReady(b, corev1.ConditionFalse) }, true, false},
		"without a Node":      {func(_ *cluster.State, _, b *cluster.Node) { b.Kube.Value = nil }, true, false},
		"Kubernetes is down":  {func(s *cluster.State, _, b *cluster.Node) { s.KubeErr, b.Kube.Value = errSilent, nil }, true, true},
	} {
		s := edited(c.edit)
		if a, b := Serves(s, &s.Nodes[0]), Serves(s, &s.Nodes[1]); a != c.a || b != c.b {
			t.Errorf("%s: got %t and %t", name, a, b)
		}
	}
}

func TestCCM(t *testing.T) {
	leads, unread := cluster.Probe(true, nil), cluster.Probe(false, cluster.ErrNotAsked)
	for name, c := range map[string]struct {
		ccm  cluster.CCM
		want string
	}{
		"at work":                 {cluster.CCM{Workload: "x", Pods: 1, Ready: 1, Leading: leads}, ""},
		"outside the cluster":     {cluster.CCM{Leading: leads}, ""},
		"its lease was not read":  {cluster.CCM{Workload: "x", Pods: 1, Ready: 1, Leading: unread}, ""},
		"none":                    {cluster.CCM{}, "NoCCM none is installed"},
		"ready between crashes":   {cluster.CCM{Workload: "x", Pods: 1, Ready: 1}, "CCMFailing it runs, but does not renew"},
		"no pods":                 {cluster.CCM{Workload: "x"}, "CCMFailing x has no pods"},
		"crashed since a renewal": {cluster.CCM{Workload: "x", Pods: 1, PodProblem: "pod p crashes", Leading: leads}, "CCMFailing pod p crashes"},
		"starting":                {cluster.CCM{Workload: "x", Pods: 1}, "CCMFailing no pod of x is ready yet"},
	} {
		got := ""
		if finding := CCM(c.ccm); finding != nil {
			got = string(finding.Code) + " " + finding.Cause
		}
		if (got == "") != (c.want == "") || !strings.HasPrefix(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestUnlikePool(t *testing.T) {
	s := edited(func(s *cluster.State, _, b *cluster.Node) {
		pool := &s.Spec.Workers[0]
		pool.Labels = map[string]string{"tier": "web", "empty": "", "same": "x"}
		pool.Taints = []string{"gpu=true:NoSchedule", "spot=:NoExecute", "db:NoSchedule", "node.cilium.io/agent-not-ready=true:NoExecute"}
		b.Kube.Value.Labels = map[string]string{"tier": "db", "same": "x", "further": "y"}
		b.Kube.Value.Spec.Taints = []corev1.Taint{{Key: "gpu", Value: "true", Effect: "NoSchedule"}, {Key: "spot", Effect: "NoExecute"}}
	})
	var got []string
	for _, finding := range Check(s) {
		got = append(got, finding.String())
	}
	want := []string{"b: it lacks its pool's labels empty=, tier=web", "b: it lacks its pool's taints db:NoSchedule"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
