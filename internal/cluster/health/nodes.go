package health

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// nodeRule returns what is wrong with one node in one respect, or nil.
type nodeRule func(*cluster.State, *cluster.Node) *api.Finding

// firstOfLaunchedNode gives each launched node its first finding, as the later ones follow from it.
// A server that is still being built has none.
func firstOfLaunchedNode(rules ...nodeRule) Rule {
	return func(s *cluster.State) []api.Finding {
		var findings []api.Finding
		for _, node := range launchedByName(s) {
			if finding := first(s, node, rules); finding != nil && node.Status() != "BUILD" {
				findings = append(findings, *finding)
			}
		}
		return findings
	}
}

// firstOfAnyNode gives each node its first finding, whatever its server does and whoever built it.
func firstOfAnyNode(rules ...nodeRule) Rule {
	return func(s *cluster.State) []api.Finding {
		var findings []api.Finding
		for i := range s.Nodes {
			if finding := first(s, &s.Nodes[i], rules); finding != nil {
				findings = append(findings, *finding)
			}
		}
		return findings
	}
}

func first(s *cluster.State, node *cluster.Node, rules []nodeRule) *api.Finding {
	for _, rule := range rules {
		if finding := rule(s, node); finding != nil {
			return finding
		}
	}
	return nil
}

func launchedByName(s *cluster.State) []*cluster.Node {
	nodes := s.Launched()
	slices.SortStableFunc(nodes, func(a, b *cluster.Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

func replaceCommand(name string) string {
	return "`talosctl openstack node replace " + name + "`"
}

// replaceIfLasting returns a finding whose way out is a new server.
func replaceIfLasting(code api.Code, name, cause string) *api.Finding {
	next := "If it stays so, run " + replaceCommand(name) + ". `doctor` looks for the cause."
	return &api.Finding{Code: code, Subject: name, Cause: cause, Next: next}
}

func noNodes(s *cluster.State) []api.Finding {
	if s.KubeErr != nil || len(s.Nodes) > 0 {
		return nil
	}
	return []api.Finding{{Code: api.NoNodes, Cause: "no Node has registered", Next: "`doctor` looks for the cause."}}
}

// serverDown goes by Nova, as Kubernetes takes most of a minute to miss a node.
func serverDown(_ *cluster.State, node *cluster.Node) *api.Finding {
	status := node.Status()
	if node.Server.Value == nil || status == "BUILD" || openstack.ServerRuns(status) {
		return nil
	}
	return &api.Finding{
		Code: api.ServerDown, Subject: node.Name, Cause: "its server is " + status,
		Next: "Start the server, or run " + replaceCommand(node.Name) + ".",
	}
}

// talosSilent blames a node only while a control plane answers. Otherwise the fault may be on the way there.
func talosSilent(s *cluster.State, node *cluster.Node) *api.Finding {
	if node.Talos.Err == nil || s.TalosErr != nil {
		return nil
	}
	return replaceIfLasting(api.NodeSilent, node.Name, "Talos does not answer: "+node.Talos.Err.Error())
}

// bootUnfinished finds a node that may look well, and that Talos will reboot as its boot has not ended.
func bootUnfinished(_ *cluster.State, node *cluster.Node) *api.Finding {
	boot := node.Talos.Value.Boot
	if node.Talos.Err != nil || boot.Done() {
		return nil
	}
	return &api.Finding{
		Code: api.BootUnfinished, Subject: node.Name, Cause: "it is " + boot.String(),
		Next: "If it stays so, give the service what it waits for. `doctor` looks for the cause.",
	}
}

// nodeNotReady finds a server without a Node, and a Node that is not Ready.
func nodeNotReady(s *cluster.State, node *cluster.Node) *api.Finding {
	if s.KubeErr != nil {
		return nil
	}
	return KubeNode(node.Name, node.Kube.Value)
}

// KubeNode returns what Kubernetes has against a node, or nil if its Node is Ready. The object is nil if it has none.
func KubeNode(name string, object *corev1.Node) *api.Finding {
	if object == nil {
		return replaceIfLasting(api.NodeMissing, name, "it has not joined the cluster")
	}
	switch {
	case kube.NodeReady(*object):
		return nil
	case kube.NodeLost([]corev1.Node{*object}, object.Name):
		return replaceIfLasting(api.NodeSilent, name, "its kubelet has stopped reporting")
	}
	return replaceIfLasting(api.NodeNotReady, name, "not Ready: "+kube.NotReadyReason(*object))
}

// Serves reports whether a node does its work, as far as that could be seen: Talos answers, its Node is
// Ready and, on a control plane, its etcd member is healthy. One that does not costs nothing to take down.
func Serves(s *cluster.State, node *cluster.Node) bool {
	if node.ControlPlane && EtcdMember(s.Etcd.Value, node.Name) != nil {
		return false
	}
	return node.Talos.Err == nil && nodeNotReady(s, node) == nil
}
