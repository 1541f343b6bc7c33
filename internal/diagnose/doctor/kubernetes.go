package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// node is what the doctor needs of a Node.
type node struct {
	name, address, serverID string
	controlPlane, ready     bool
	// state is the Ready condition's message.
	state string
}

// clusterFacts is what Kubernetes said.
type clusterFacts struct {
	answered bool
	err      error
	nodes    []node
	// check is verify's, and nil without a cloud.
	check    *verify.Result
	ccm      []api.Finding
	services []api.Finding
	faults   []api.Finding
	secrets  []string
}

func newNode(from corev1.Node) node {
	providerID, _ := kube.ParseProviderID(from.Spec.ProviderID)
	n := node{name: from.Name, state: "its kubelet gives no reason", serverID: providerID.ServerID}
	_, n.controlPlane = from.Labels["node-role.kubernetes.io/control-plane"]
	if address := find(from.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }); address != nil {
		n.address = address.Address
	}
	if ready := find(from.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady }); ready != nil {
		n.ready, n.state = ready.Status == corev1.ConditionTrue, cmp.Or(ready.Message, n.state)
	}
	return n
}

func (e *collector) probeKubernetes(ctx context.Context) {
	facts, all := &e.cluster, []string{areaNodes, areaProviderID, areaCCM, areaCredential, areaWorkloads, areaServices}
	if e.Kube == nil {
		e.note(e.KubeErr, all...)
		return
	}
	first, cancel := context.WithTimeout(ctx, e.timeout())
	defer cancel()
	list, err := e.Kube.Clientset.CoreV1().Nodes().List(first, metav1.ListOptions{})
	if err != nil {
		facts.err = err
		e.note(fmt.Errorf("the Kubernetes API: %s", reason(err)), all...)
		return
	}
	facts.answered = true
	e.note(nil, areaNodes)
	for _, item := range list.Items {
		facts.nodes = append(facts.nodes, newNode(item))
	}

	// Telling whether a CCM leads takes some seconds of watching its lease.
	ctx, cancel = context.WithTimeout(ctx, e.CloudTimeout()+6*time.Second)
	defer cancel()
	var probes sync.WaitGroup
	probes.Go(func() { e.probeCCM(ctx) })
	probes.Go(func() { e.note(e.probeServices(ctx), areaServices) })
	probes.Go(func() { e.note(e.checkNodes(ctx), areaProviderID) })
	probes.Go(func() { e.note(e.probeWorkloads(ctx, list.Items), areaWorkloads) })
	probes.Wait()
}

func (e *collector) checkNodes(ctx context.Context) error {
	if e.Cloud == nil {
		return e.CloudErr
	}
	var options verify.NodesOptions
	if e.Own != nil {
		options.Expect = map[string]string{}
		for _, server := range e.Own.Observed.Launched() {
			options.Expect[server.NodeName()] = server.ID
		}
	}
	quiet := e.Cluster.Via(cluster.Route{Kube: e.Kube})
	quiet.Report = nil
	check := verify.Nodes(ctx, quiet, options)
	if check.Outcome == verify.NotRun {
		return check.Err()
	}
	e.cluster.check = &check
	for i, n := range e.cluster.nodes {
		// The check's server is the one that the Node runs on, whatever its ProviderID claims.
		if evidence := find(check.Nodes, func(found verify.NodeEvidence) bool { return found.Name == n.name }); evidence != nil {
			e.cluster.nodes[i].serverID, e.cluster.nodes[i].address = evidence.ServerID, cmp.Or(evidence.Address, n.address)
		}
	}
	return nil
}

// probeServices finds the Services that wait for an address, with the CCM's reason.
func (e *collector) probeServices(ctx context.Context) error {
	core := e.Kube.Clientset.CoreV1()
	warnings := metav1.ListOptions{FieldSelector: "type=Warning", Limit: 2000}
	events, err := core.Events(metav1.NamespaceAll).List(ctx, warnings)
	if err != nil {
		return err
	}
	slices.SortStableFunc(events.Items, func(a, b corev1.Event) int { return b.LastTimestamp.Compare(a.LastTimestamp.Time) })
	var text strings.Builder
	for _, event := range events.Items {
		on := event.InvolvedObject
		fmt.Fprintf(&text, "%s %s %s/%s %s: %s\n", event.LastTimestamp.UTC().Format(time.RFC3339), on.Kind, on.Namespace, on.Name, event.Reason, event.Message)
	}
	e.keep("events.txt", text.String())
	services, err := core.Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, service := range services.Items {
		failure := find(events.Items, func(event corev1.Event) bool {
			return event.InvolvedObject.UID == service.UID && event.Reason == "SyncLoadBalancerFailed"
		})
		if failure != nil && service.Spec.Type == corev1.ServiceTypeLoadBalancer && len(service.Status.LoadBalancer.Ingress) == 0 {
			e.cluster.services = append(e.cluster.services, finding(api.ServiceNotBalanced, "Service "+service.Namespace+"/"+service.Name,
				"the CCM cannot make its load balancer", "Mend what the event names, and the CCM tries again. `kubectl openstack-talos verify-lb` tests a plain Service.", "event: "+failure.Message))
		}
	}
	return nil
}

func (e *collector) analyzeKubernetes(a *analysis) {
	facts := e.cluster
	if facts.err != nil {
		e.analyzeAPI(a, facts.err)
	}
	for _, f := range facts.ccm {
		// The CCM runs on the control planes, and must reach the cloud from there.
		if f.Code != api.CCMFailing || !a.noEgress && !a.halted {
			a.add(f)
		}
	}
	if len(facts.ccm) == 0 {
		a.findings = append(a.findings, facts.services...)
	}
	if facts.check == nil {
		for _, n := range facts.nodes {
			if !n.ready && !a.explained[n.name] && !a.pathCut {
				a.add(finding(api.NodeNotReady, n.name, "not Ready: "+n.state, "Check that a CNI is installed, and see `talosctl logs kubelet`."))
			}
		}
		return
	}
	for _, found := range facts.check.Findings {
		name := strings.TrimPrefix(found.Subject, "node ")
		f := finding(found.Code, name, found.Cause, found.Next)
		stalled := found.Code == api.NodeMissing || found.Code == api.NodeNotReady
		m := find(e.machines, func(m *machine) bool { return m.name == name })
		switch {
		case found.Code == api.NoCCM, found.Code == api.CCMFailing, found.Code == api.Uninitialized && len(facts.ccm) > 0:
		case stalled && (a.pathCut || a.halted), found.Code == api.ServerNotFound && a.has(api.ServerMissing):
		case m != nil:
			a.about(*m, &f)
		default:
			a.add(f)
		}
	}
}

func (e *collector) analyzeAPI(a *analysis, err error) {
	subject, evidence := "Kubernetes API "+e.Kube.Config.Host, []string{reason(err)}
	switch {
	case apierrors.IsForbidden(err), errors.Is(err, context.Canceled):
	case apierrors.IsUnauthorized(err), certificateFault.MatchString(err.Error()):
		a.add(finding(api.AccessRefused, subject, "this machine and the API server do not trust each other",
			"Check that the kubeconfig is this cluster's and has not expired, that the address is in the API server's certSANs, and this machine's clock.", evidence...))
	case !a.pathCut && !a.planeDown && !a.halted && (a.last == nil || a.last.Code != api.Unfinished):
		for _, p := range e.paths {
			for _, member := range p.members {
				if p.kubernetes {
					evidence = append(evidence, fmt.Sprintf("Octavia: member %s is %s", member.Address, member.OperatingStatus))
				}
			}
		}
		a.halt(finding(api.APIUnreachable, subject, "it does not answer",
			"On a new cluster it needs a few minutes. Otherwise see `talosctl get staticpodstatus` and `talosctl logs kubelet` on a control plane.", evidence...))
	}
}
