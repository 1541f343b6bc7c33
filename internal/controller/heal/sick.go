package heal

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/join"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// A symptom is what is wrong with a node.
type symptom string

const (
	notReady symptom = "NotReady"
	// notJoined has no Node, or one that has never been Ready.
	notJoined   symptom = "NotJoined"
	serverError symptom = "ServerError"
	// serverGone has left a Node or attached volumes behind, and vacant a fixed worker's port.
	serverGone symptom = "ServerGone"
	vacant     symptom = "Vacant"
)

// A sickNode is a node that does not work, or what is left of one.
type sickNode struct {
	// id is that of its server or port, or else its name.
	id, name, pool string
	symptom        symptom
	// cause is for people.
	cause string
	// timeout is how long the symptom is tolerated.
	timeout time.Duration

	// Each of these may be nil.
	object  *corev1.Node
	server  *infra.Server
	vacancy *infra.Vacancy
}

func (n sickNode) scaled() bool { return n.server.Claim() != "" }

func (n sickNode) controlPlane() bool {
	return n.pool == spec.ControlPlanePool || n.object != nil && isControlPlane(n.object)
}

func isControlPlane(object *corev1.Node) bool {
	_, labelled := object.Labels[kube.ControlPlaneLabel]
	return labelled
}

// findSick returns the sick nodes, control planes included, and the number of workers that work.
func findSick(o *observed) (sick []sickNode, healthy int) {
	fixed := map[string]int{}
	for i := range o.servers {
		server := &o.servers[i]
		n := sickNode{id: server.ID, name: server.NodeName(), pool: server.Pool(), server: server, object: o.objectOf(server)}
		if !n.scaled() {
			fixed[n.pool]++
		} else if n.object == nil || n.object.DeletionTimestamp != nil && server.Deleting() {
			continue // Karpenter is still building it, or is already deleting it.
		}
		n.examine(o.settings.Repair.After.Value())
		if n.symptom != "" {
			sick = append(sick, n)
		} else if !n.controlPlane() {
			healthy++
		}
	}
	for i, vacancy := range o.vacancies {
		if fixed[vacancy.Pool] < o.settings.Pools[vacancy.Pool].Count {
			fixed[vacancy.Pool]++
			sick = append(sick, sickNode{
				id: vacancy.PortID, name: vacancy.Name, pool: vacancy.Pool, symptom: vacant, cause: "its server is gone",
				object: o.nodes[vacancy.Name], vacancy: &o.vacancies[i],
			})
		}
	}
	for _, name := range o.gone {
		sick = append(sick, sickNode{id: name, name: name, symptom: serverGone, cause: "its server is gone", object: o.nodes[name]})
	}
	return sick, healthy
}

// examine sets the symptom of a node that has a server, if it has one.
func (n *sickNode) examine(after time.Duration) {
	finding := health.KubeNode(n.name, n.object)
	switch {
	case n.server.Status == "ERROR":
		n.symptom, n.cause = serverError, "its server is in ERROR"
		if finding == nil {
			n.timeout = after // The guest outlives some errors, which an operator may soon reset.
		}
	case finding == nil:
	case n.object == nil || neverReady(n.object):
		n.symptom, n.cause, n.timeout = notJoined, finding.Cause, max(after, join.Timeout)
	default:
		n.symptom, n.cause, n.timeout = notReady, finding.Cause, after
	}
}

// neverReady reports whether a Node is still as its kubelet registered it. The two times are in whole seconds, and of two clocks.
func neverReady(object *corev1.Node) bool {
	ready := kube.ReadyCondition(*object)
	return ready.Status == corev1.ConditionFalse && ready.LastTransitionTime.Sub(object.CreationTimestamp.Time).Abs() <= 2*time.Second
}

// objectOf returns a server's Node, or nil. Of two servers with one name, it belongs to the one that it names.
func (o *observed) objectOf(server *infra.Server) *corev1.Node {
	object := o.nodes[server.NodeName()]
	if object == nil {
		return nil
	}
	named, _ := kube.ParseProviderID(object.Spec.ProviderID)
	if id := cmp.Or(named.ServerID, server.ID); id != server.ID && slices.ContainsFunc(o.servers, func(s infra.Server) bool { return s.ID == id }) {
		return nil
	}
	return object
}
