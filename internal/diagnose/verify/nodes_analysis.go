package verify

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const reregister = "A ProviderID cannot be changed. Drain the node, run `kubectl delete node %s`, and restart its kubelet " +
	"(`talosctl service kubelet restart`) so that it registers again. If its machine config sets provider-id, correct that first."

// nodeSurvey is one look at the nodes and their servers.
type nodeSurvey struct {
	nodes   []cluster.Node
	expect  map[string]string
	servers []infra.Server
	region  string
	// ccm is what is wrong with the cloud controller manager, if anything is.
	ccm *pendingFinding
}

// diagnose returns the evidence for each node, and the first thing that is wrong with each.
func (s nodeSurvey) diagnose() ([]api.NodeEvidence, []*pendingFinding) {
	if len(s.nodes) == 0 && len(s.expect) == 0 {
		return nil, []*pendingFinding{pendingFor(time.Minute, "cluster", api.NoNodes, "no Node has registered").
			next("Check the context. On a new cluster, `talosctl health` and `talosctl logs kubelet` show what the nodes wait for.")}
	}
	var evidence []api.NodeEvidence
	var pending []*pendingFinding
	add := func(node cluster.Node, fault *pendingFinding) {
		evidence = append(evidence, evidenceOf(node, fault))
		if fault != nil && fault != s.ccm {
			pending = append(pending, fault)
		}
	}

	nodes := slices.Clone(s.nodes)
	claims, missing := map[string]int{}, maps.Clone(s.expect)
	for i, node := range nodes {
		on := s.serverOf(node)
		nodes[i].Server = cluster.Probe(on, nil)
		if claimed, _ := kube.ParseProviderID(node.Kube.Value.Spec.ProviderID); on != nil && on.ID == claimed.ServerID {
			claims[on.ID]++
		}
		delete(missing, node.Name)
	}
	for _, node := range nodes {
		add(node, s.analyze(node, claims))
	}
	for _, name := range slices.Sorted(maps.Keys(missing)) {
		on, other := serverByID(s.servers, missing[name]), ""
		if i := slices.IndexFunc(nodes, func(node cluster.Node) bool { return on != nil && node.Server.Value == on }); i >= 0 {
			other = nodes[i].Name
		}
		add(cluster.Found(name, "", on), absent(name, missing[name], on, other))
	}
	if s.ccm != nil {
		pending = slices.Insert(pending, 0, s.ccm)
	}
	slices.SortFunc(evidence, func(a, b api.NodeEvidence) int { return cmp.Compare(a.Name, b.Name) })
	return evidence, pending
}

func evidenceOf(node cluster.Node, fault *pendingFinding) api.NodeEvidence {
	row := api.NodeEvidence{Name: node.Name, Ready: node.Ready()}
	if object := node.Kube.Value; object != nil {
		row.ProviderID, row.Zone = object.Spec.ProviderID, object.Labels[corev1.LabelTopologyZone]
		if addresses, _ := cluster.OwnAddresses(object); len(addresses) > 0 {
			row.Address = addresses[0]
		}
	}
	if on := node.Server.Value; on != nil {
		row.ServerID, row.ServerName, row.ServerStatus = on.ID, on.Name, on.Status
	}
	if fault != nil {
		row.Code = fault.Code
	}
	return row
}

// serverOf returns the server that a node runs on, or nil if none can be told.
func (s nodeSurvey) serverOf(node cluster.Node) *infra.Server {
	if id := s.expect[node.Name]; id != "" {
		return serverByID(s.servers, id)
	}
	return cluster.FindServer(node.Kube.Value, s.servers)
}

func (s nodeSurvey) analyze(joined cluster.Node, claims map[string]int) *pendingFinding {
	node, on := joined.Kube.Value, joined.Server.Value
	subject := NodeSubject(node.Name)
	var fault *pendingFinding
	if node.Spec.ProviderID == "" {
		fault = s.analyzeName(subject, node, on)
	} else {
		fault = s.analyzeProviderID(subject, node, on, claims)
	}
	if fault != nil {
		return fault
	}
	addresses, _ := cluster.OwnAddresses(node)
	pending := awaitsCCM(joined)
	foreign := slices.DeleteFunc(slices.Clone(addresses), on.HasAddress)
	switch {
	case openstack.ServerDown(on.Status):
		return pendingFor(noGrace, subject, api.ServerDown, "its server %s is %s", describe(on), on.Status).
			next("`openstack server show %s` says why. Start the server, or replace the node.", on.ID)
	// Nova's copy of the addresses can lag behind Neutron, hence the grace period.
	case pending && len(foreign) > 0 && (kube.Uninitialized(node) || len(foreign) == len(addresses)):
		return pendingFor(30*time.Second, subject, api.NodeIPMismatch,
			"its kubelet uses %s, which is not an address of server %s, so the CCM refuses the node", foreign[0], describe(on)).
			next("Set the kubelet's nodeIP.validSubnets in the machine config to the subnet of the server's port.")
	case pending && !kube.Uninitialized(node):
		return pendingFor(noGrace, subject, api.NotPatched, "no ProviderID and no uninitialized taint: the kubelet registered without cloud-provider=external, "+
			"or the taint was removed by hand, and the CCM ignores such a node").
			next("No rebuild is needed. With the CCM installed, run `kubectl openstack-talos verify-nodes --repair --talosconfig FILE`.")
	case pending && s.ccm != nil:
		return s.ccm
	case pending:
		return pendingFor(3*time.Minute, subject, api.Uninitialized, "the CCM is running but has not initialised it").
			next("The CCM's log in kube-system says why; its credential must be for this project and region. Do not remove the taint by hand.")
	case !joined.Ready():
		return pendingFor(untilTimeout, subject, api.NodeNotReady, "not Ready: %s", kube.NotReadyReason(*node)).
			next("The ProviderID is right. Check that a CNI is installed, and see `talosctl logs kubelet`.")
	}
	return nil
}

// analyzeName tells whether the CCM could find the Node's server, which it does by name alone.
func (s nodeSurvey) analyzeName(subject string, node *corev1.Node, on *infra.Server) *pendingFinding {
	var namesakes []string
	for _, candidate := range s.servers {
		if candidate.Name == node.Name {
			namesakes = append(namesakes, candidate.ID)
		}
	}
	slices.Sort(namesakes)
	switch {
	case len(namesakes) > 1:
		return pendingFor(noGrace, subject, api.DuplicateServerName,
			"%d servers bear its name (%s), and the CCM needs exactly one", len(namesakes), problem.List(namesakes)).
			next("Rename all but the node's own with `openstack server set --name NEW-NAME ID`.")
	case on == nil:
		return s.serverless(subject, node)
	case on.Name == node.Name:
		return nil
	}
	gracePeriod := noGrace
	// Nova's name filter ignores case on some databases.
	if strings.EqualFold(on.Name, node.Name) && kube.Uninitialized(node) && s.ccm == nil {
		gracePeriod = 30 * time.Second
	}
	fault := pendingFor(gracePeriod, subject, api.NameMismatch,
		"it runs on server %s, but the CCM looks for a server named exactly %q", describe(on), node.Name).
		next("Rename the server: `openstack server set --name %s %s`.", node.Name, on.ID)
	if len(namesakes) == 1 {
		fault.Next = "Server " + namesakes[0] + " bears that name and is not this node, so give it another first. " + fault.Next
	}
	return fault
}

func (s nodeSurvey) analyzeProviderID(subject string, node *corev1.Node, on *infra.Server, claims map[string]int) *pendingFinding {
	providerID := node.Spec.ProviderID
	parsed, ok := kube.ParseProviderID(providerID)
	region, id := parsed.Region, parsed.ServerID
	claimed := serverByID(s.servers, id)
	wrong := func(format string, args ...any) *pendingFinding {
		fault := pendingFor(noGrace, subject, api.WrongProviderID, format, args...).next(reregister, node.Name)
		if on != nil {
			fault.Cause += "; the node runs on server " + describe(on)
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
		return wrong("ProviderID %s names server %q, which is not this node", providerID, claimed.Name)
	case claims[id] > 1:
		return pendingFor(noGrace, subject, api.DuplicateProviderID, "more than one Node has the ProviderID of server %s", describe(on)).
			next("This follows a change of hostname. Remove the Node that is no longer Ready with `kubectl delete node NAME`.")
	}
	return nil
}

func (s nodeSurvey) serverless(subject string, node *corev1.Node) *pendingFinding {
	// The CCM deletes a Node whose server is gone, once it is no longer Ready.
	if node.Spec.ProviderID != "" && !kube.NodeReady(*node) {
		return pendingFor(30*time.Second, subject, api.ServerNotFound,
			"it is not Ready, and the server of ProviderID %s is not in this project", node.Spec.ProviderID).
			next("If the server was deleted, run `kubectl delete node %s`. If not, choose the cluster's project with --os-cloud.", node.Name)
	}
	return pendingFor(noGrace, subject, api.ServerNotFound, "no server of this project and region can be matched by ID, name or address").
		next("Choose the credentials of the cluster's own project and region, with --os-cloud.")
}

// absent analyzes a Node that is expected and has not registered. Other is the
// Node, if any, that runs on its server instead.
func absent(name, id string, on *infra.Server, other string) *pendingFinding {
	subject := NodeSubject(name)
	switch {
	case on == nil:
		return pendingFor(noGrace, subject, api.NodeMissing, "it has not registered, and its server %s is gone", id).
			next("Run `kubectl openstack-talos up` to make it again.")
	case openstack.ServerDown(on.Status):
		return pendingFor(noGrace, subject, api.ServerDown, "it has not registered, and its server %s is %s", id, on.Status).
			next("`openstack server show %s` says why. Start the server, or replace the node.", id)
	case other != "":
		return pendingFor(noGrace, subject, api.NameMismatch, "its server %s has registered as Node %q instead", id, other).
			next("Remove whatever sets another hostname or node name from the Talos patches.")
	}
	return pendingFor(untilTimeout, subject, api.NodeMissing, "its server is %s, but no Node of that name has registered", on.Status).
		next("`openstack console log show %s` shows the boot. A node needs DNS, NTP, "+
			"its container images and the Kubernetes endpoint. A worker that `up` built joins only while `up` runs.", id)
}
