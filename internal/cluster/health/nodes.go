package health

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// nodeRule returns what is wrong with one node in one respect, or nil.
type nodeRule func(*cluster.State, *cluster.Node) *api.Finding

// firstOf gives each node its first finding, as the later ones follow from it.
func firstOf(nodes func(*cluster.State) []*cluster.Node, rules ...nodeRule) Rule {
	return func(s *cluster.State) []api.Finding {
		var findings []api.Finding
		for _, node := range nodes(s) {
			for _, rule := range rules {
				if finding := rule(s, node); finding != nil {
					findings = append(findings, *finding)
					break
				}
			}
		}
		return findings
	}
}

// builtNodes returns the launched nodes, without those whose server is still being built.
func builtNodes(s *cluster.State) []*cluster.Node {
	return slices.DeleteFunc(cluster.ByName(s.Launched()), func(node *cluster.Node) bool { return node.Status() == "BUILD" })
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
	if node.Runs() || status == "BUILD" {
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

// bootUnfinished finds a node that may look healthy, and that Talos will reboot as its boot has not ended.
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
	switch {
	case object == nil:
		return replaceIfLasting(api.NodeMissing, name, "it has not joined the cluster")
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
