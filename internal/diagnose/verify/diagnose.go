package verify

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const reregister = "A ProviderID cannot be changed. Drain the node, run `kubectl delete node %s`, and restart its kubelet " +
	"(`talosctl service kubelet restart`) so that it registers again. If its machine config sets provider-id, correct that first."

// nodeSurvey is one look at the nodes and their servers.
type nodeSurvey struct {
	nodes   []corev1.Node
	expect  map[string]string
	servers map[string]*server
	region  string
	// ccm is what is wrong with the cloud controller manager, if anything is.
	ccm *pendingFinding
}

// diagnose returns the evidence for each node, and the first thing that is wrong with each.
func (s nodeSurvey) diagnose() ([]NodeEvidence, []*pendingFinding) {
	if len(s.nodes) == 0 && len(s.expect) == 0 {
		return nil, []*pendingFinding{pendingFor(time.Minute, "cluster", api.NoNodes, "no Node has registered").
			next("Check the context. On a new cluster, `talosctl health` and `talosctl logs kubelet` show what the nodes wait for.")}
	}
	var evidence []NodeEvidence
	var pending []*pendingFinding
	add := func(row NodeEvidence, on *server, fault *pendingFinding) {
		if on != nil {
			row.ServerID, row.ServerName, row.ServerStatus = on.id, on.name, on.status
		}
		if fault != nil {
			row.Code = fault.Code
		}
		if evidence = append(evidence, row); fault != nil && fault != s.ccm {
			pending = append(pending, fault)
		}
	}

	claims, missing := map[string]int{}, maps.Clone(s.expect)
	hosts := make([]*server, len(s.nodes))
	for i := range s.nodes {
		node := &s.nodes[i]
		hosts[i] = s.identify(node)
		id, _ := kube.ParseProviderID(node.Spec.ProviderID)
		if hosts[i] != nil && hosts[i].id == id.ServerID {
			claims[id.ServerID]++
		}
		delete(missing, node.Name)
	}
	for i := range s.nodes {
		node := &s.nodes[i]
		row := NodeEvidence{Name: node.Name, ProviderID: node.Spec.ProviderID, Zone: node.Labels[corev1.LabelTopologyZone], Ready: unready(node) == ""}
		if addresses, _ := ownAddresses(node); len(addresses) > 0 {
			row.Address = addresses[0]
		}
		add(row, hosts[i], s.analyze(node, hosts[i], claims))
	}
	for _, name := range slices.Sorted(maps.Keys(missing)) {
		on, other := s.servers[missing[name]], ""
		if i := slices.Index(hosts, on); on != nil && i >= 0 {
			other = s.nodes[i].Name
		}
		add(NodeEvidence{Name: name}, on, absent(name, missing[name], on, other))
	}
	if s.ccm != nil {
		pending = slices.Insert(pending, 0, s.ccm)
	}
	slices.SortFunc(evidence, func(a, b NodeEvidence) int { return cmp.Compare(a.Name, b.Name) })
	return evidence, pending
}

// identify returns the server that a Node runs on, or nil if none can be told.
func (s nodeSurvey) identify(node *corev1.Node) *server {
	if id := s.expect[node.Name]; id != "" {
		return s.servers[id]
	}
	id, _ := kube.ParseProviderID(node.Spec.ProviderID)
	claimed := id.ServerID
	var best []*server
	most := 1
	for _, candidate := range s.servers {
		if score := candidate.likeness(node); score > most {
			best, most = []*server{candidate}, score
		} else if score == most {
			best = append(best, candidate)
		}
	}
	if len(best) == 1 || slices.Contains(best, s.servers[claimed]) {
		return best[max(0, slices.Index(best, s.servers[claimed]))]
	}
	return nil
}

func (s nodeSurvey) analyze(node *corev1.Node, on *server, claims map[string]int) *pendingFinding {
	subject := "node " + node.Name
	var fault *pendingFinding
	if node.Spec.ProviderID == "" {
		fault = s.analyzeName(subject, node, on)
	} else {
		fault = s.analyzeProviderID(subject, node, on, claims)
	}
	if fault != nil {
		return fault
	}
	addresses, _ := ownAddresses(node)
	pending := node.Spec.ProviderID == "" || kube.Uninitialized(node)
	foreign := slices.DeleteFunc(slices.Clone(addresses), on.holds)
	switch {
	case on.down():
		return pendingFor(noGrace, subject, api.ServerDown, "its server %s is %s", on, on.status).
			next("`openstack server show %s` says why. Start the server, or replace the node.", on.id)
	// Nova's copy of the addresses can lag behind Neutron, hence the grace period.
	case pending && len(foreign) > 0 && (kube.Uninitialized(node) || len(foreign) == len(addresses)):
		return pendingFor(30*time.Second, subject, api.NodeIPMismatch, "its kubelet uses %s, which is not an address of server %s, so the CCM refuses the node", foreign[0], on).
			next("Set the kubelet's nodeIP.validSubnets in the machine config to the subnet of the server's port.")
	case pending && !kube.Uninitialized(node):
		return pendingFor(noGrace, subject, api.NotPatched, "no ProviderID and no uninitialized taint: the kubelet registered without cloud-provider=external, or the taint was removed by hand, and the CCM ignores such a node").
			next("No rebuild is needed. With the CCM installed, run `kubectl openstack-talos verify-nodes --repair --talosconfig FILE`.")
	case pending && s.ccm != nil:
		return s.ccm
	case pending:
		return pendingFor(3*time.Minute, subject, api.Uninitialized, "the CCM is running but has not initialised it").
			next("The CCM's log in kube-system says why; its credential must be for this project and region. Do not remove the taint by hand.")
	case unready(node) != "":
		return pendingFor(untilTimeout, subject, api.NodeNotReady, "not Ready: %s", unready(node)).
			next("The ProviderID is right. Check that a CNI is installed, and see `talosctl logs kubelet`.")
	}
	return nil
}

// analyzeName tells whether the CCM could find the Node's server, which it does by name alone.
func (s nodeSurvey) analyzeName(subject string, node *corev1.Node, on *server) *pendingFinding {
	var namesakes []string
	for _, candidate := range s.servers {
		if candidate.name == node.Name {
			namesakes = append(namesakes, candidate.id)
		}
	}
	slices.Sort(namesakes)
	switch {
	case len(namesakes) > 1:
		return pendingFor(noGrace, subject, api.DuplicateServerName, "%d servers bear its name (%s), and the CCM needs exactly one", len(namesakes), problem.List(namesakes)).
			next("Rename all but the node's own with `openstack server set --name NEW-NAME ID`.")
	case on == nil:
		return s.serverless(subject, node)
	case on.name == node.Name:
		return nil
	}
	gracePeriod := noGrace
	// Nova's name filter ignores case on some databases.
	if strings.EqualFold(on.name, node.Name) && kube.Uninitialized(node) && s.ccm == nil {
		gracePeriod = 30 * time.Second
	}
	fault := pendingFor(gracePeriod, subject, api.NameMismatch, "it runs on server %s, but the CCM looks for a server named exactly %q", on, node.Name).
		next("Rename the server: `openstack server set --name %s %s`.", node.Name, on.id)
	if len(namesakes) == 1 {
		fault.Next = "Server " + namesakes[0] + " bears that name and is not this node, so give it another first. " + fault.Next
	}
	return fault
}

func (s nodeSurvey) analyzeProviderID(subject string, node *corev1.Node, on *server, claims map[string]int) *pendingFinding {
	providerID := node.Spec.ProviderID
	parsed, ok := kube.ParseProviderID(providerID)
	region, id := parsed.Region, parsed.ServerID
	claimed := s.servers[id]
	wrong := func(format string, args ...any) *pendingFinding {
		fault := pendingFor(noGrace, subject, api.WrongProviderID, format, args...).next(reregister, node.Name)
		if on != nil {
			fault.Cause += "; the node runs on server " + on.String()
		}
		return fault
	}
	switch {
	case !ok:
		return wrong("ProviderID %q is neither openstack:///ID nor openstack://REGION/ID", providerID)
	case region != "" && s.region != "" && region != s.region:
		fault := pendingFor(noGrace, subject, api.WrongRegion, "ProviderID %s names region %q, but these credentials are for %q", providerID, region, s.region)
		if on == nil {
			return fault.next("Use credentials for that region, with --os-cloud.")
		}
		return fault.next(reregister, node.Name)
	case claimed == nil && on == nil:
		return s.serverless(subject, node)
	case claimed == nil:
		return wrong("ProviderID %s names no server of this project", providerID)
	case claimed != on:
		return wrong("ProviderID %s names server %q, which is not this node", providerID, claimed.name)
	case claims[id] > 1:
		return pendingFor(noGrace, subject, api.DuplicateProviderID, "more than one Node has the ProviderID of server %s", on).
			next("This follows a change of hostname. Remove the Node that is no longer Ready with `kubectl delete node NAME`.")
	}
	return nil
}

func (s nodeSurvey) serverless(subject string, node *corev1.Node) *pendingFinding {
	// The CCM deletes a Node whose server is gone, once it is no longer Ready.
	if node.Spec.ProviderID != "" && unready(node) != "" {
		return pendingFor(30*time.Second, subject, api.ServerNotFound, "it is not Ready, and the server of ProviderID %s is not in this project", node.Spec.ProviderID).
			next("If the server was deleted, run `kubectl delete node %s`. If not, choose the cluster's project with --os-cloud.", node.Name)
	}
	return pendingFor(noGrace, subject, api.ServerNotFound, "no server of this project and region can be matched by ID, name or address").
		next("Choose the credentials of the cluster's own project and region, with --os-cloud.")
}

// absent analyzes a Node that is expected and has not registered. Other is the
// Node, if any, that runs on its server instead.
func absent(name, id string, on *server, other string) *pendingFinding {
	subject := "node " + name
	switch {
	case on == nil:
		return pendingFor(noGrace, subject, api.NodeMissing, "it has not registered, and its server %s is gone", id).
			next("Run `kubectl openstack-talos up` to make it again.")
	case on.down():
		return pendingFor(noGrace, subject, api.ServerDown, "it has not registered, and its server %s is %s", id, on.status).
			next("`openstack server show %s` says why. Start the server, or replace the node.", id)
	case other != "":
		return pendingFor(noGrace, subject, api.NameMismatch, "its server %s has registered as Node %q instead", id, other).
			next("Remove whatever sets another hostname or node name from the Talos patches.")
	}
	return pendingFor(untilTimeout, subject, api.NodeMissing, "its server is %s, but no Node of that name has registered", on.status).
		next("`openstack console log show %s` shows the boot. A node needs DNS, NTP, its container images and the Kubernetes endpoint. A worker that `up` built joins only while `up` runs.", id)
}
