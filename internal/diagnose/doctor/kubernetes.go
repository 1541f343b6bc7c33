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

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// probeKubernetes asks an API that has answered once for what the State lacks.
func (e *collector) probeKubernetes(ctx context.Context) {
	if e.KubeErr != nil {
		gap := cmp.Or(e.input.NoKubeconfig, e.KubeErr)
		if e.kube != nil {
			gap = fmt.Errorf("the Kubernetes API: %s", reason(e.KubeErr))
		}
		e.note(gap, areaNodes, areaProviderID, areaCCM, areaCredential, areaWorkloads, areaServices)
		return
	}
	e.note(nil, areaNodes)
	e.note(e.Workloads.Err, areaWorkloads)

	ctx, cancel := context.WithTimeout(ctx, e.kubeTimeout())
	defer cancel()
	var probes sync.WaitGroup
	probes.Go(func() { e.probeCCM(ctx) })
	probes.Go(func() { e.probeController(ctx) })
	probes.Go(func() { e.note(e.probeServices(ctx), areaServices) })
	probes.Go(func() { e.note(e.checkNodes(ctx), areaProviderID) })
	probes.Wait()
}

func (e *collector) checkNodes(ctx context.Context) (err error) {
	if e.cloudErr != nil {
		return e.cloudErr
	}
	expect := map[string]string{}
	for _, node := range e.Launched() {
		if node.Pool != "" {
			expect[node.Name] = node.Server.Value.ID
		}
	}
	e.nodesCheck, err = verify.NodesOnce(ctx, e.target, expect)
	return err
}

// analyzeAPI blames an API that does not answer only if nothing else explains that, not even an unfinished `up`.
func (a *analysis) analyzeAPI(unfinished bool) {
	err := a.KubeErr
	if err == nil || a.kubeHost == "" {
		return
	}
	subject, evidence := "Kubernetes API "+a.kubeHost, []string{reason(err)}
	switch {
	case apierrors.IsForbidden(err), errors.Is(err, context.Canceled):
	case apierrors.IsUnauthorized(err), refusesCertificate(err):
		a.add(finding(api.AccessRefused, subject, "this machine and the API server do not trust each other",
			"Check that the kubeconfig is this cluster's and has not expired, that the address is in the API server's certSANs, and this machine's clock.",
			evidence...))
	case !a.pathCut && !a.controlPlaneDown && !a.halted && !unfinished:
		for _, p := range a.paths {
			for _, member := range p.members {
				if p.kubernetes {
					evidence = append(evidence, fmt.Sprintf("Octavia: member %s is %s", member.Address, member.OperatingStatus))
				}
			}
		}
		a.halt(finding(api.APIUnreachable, subject, "it does not answer",
			"On a new cluster it needs a few minutes. Otherwise see `talosctl get staticpodstatus` and `talosctl logs kubelet` on a control plane.",
			evidence...))
	}
}

// analyzeCCM tells of Services without an address only while the CCM is healthy.
func (a *analysis) analyzeCCM() {
	switch {
	case a.ccm == nil:
		a.findings = append(a.findings, a.services...)
	// The CCM runs on the control planes, and must reach the cloud from there.
	case a.ccm.Code != api.CCMFailing || !a.noEgress && !a.halted:
		a.add(a.ccm)
	}
}

// analyzeNodes prefers verify's findings to those of the health rule, as a ProviderID often explains a Node that is not Ready.
func (a *analysis) analyzeNodes() {
	if a.KubeErr != nil {
		return
	}
	for _, node := range a.byName() {
		fault := health.KubeNode(node.Name, node.Kube.Value)
		if fault == nil {
			continue
		}
		a.take(node, fault.Code)
		if a.nodesCheck == nil && node.Kube.Value != nil && !a.explained[node.Name] && !a.pathCut {
			a.add(finding(fault.Code, node.Name, fault.Cause, "Check that a CNI is installed, and see `talosctl logs kubelet`."))
		}
	}
	if a.nodesCheck == nil {
		return
	}
	for _, f := range a.nodesCheck.Findings {
		stalled := f.Code == api.NodeMissing || f.Code == api.NodeNotReady
		node := pick.First(a.Nodes, func(node cluster.Node) bool { return verify.NodeSubject(node.Name) == f.Subject })
		switch {
		case f.Code == api.NoCCM, f.Code == api.CCMFailing, f.Code == api.Uninitialized && a.ccm != nil:
		case stalled && (a.pathCut || a.halted), f.Code == api.ServerNotFound && a.has(api.ServerMissing):
		case node != nil:
			f.Subject = node.Name
			a.about(node, &Finding{Finding: f})
		default:
			a.add(&Finding{Finding: f})
		}
	}
}

// probeServices finds the Services that wait for an address, with the CCM's reason.
func (e *collector) probeServices(ctx context.Context) error {
	core := e.kube.CoreV1()
	warnings := metav1.ListOptions{FieldSelector: "type=Warning", Limit: 2000}
	events, err := core.Events(metav1.NamespaceAll).List(ctx, warnings)
	if err != nil {
		return err
	}
	slices.SortStableFunc(events.Items, func(a, b corev1.Event) int { return b.LastTimestamp.Compare(a.LastTimestamp.Time) })
	var text strings.Builder
	for _, event := range events.Items {
		on := event.InvolvedObject
		fmt.Fprintf(&text, "%s %s %s/%s %s: %s\n",
			event.LastTimestamp.UTC().Format(time.RFC3339), on.Kind, on.Namespace, on.Name, event.Reason, event.Message)
	}
	e.keep("events.txt", text.String())
	services, err := core.Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, service := range services.Items {
		failure := pick.First(events.Items, func(event corev1.Event) bool {
			return event.InvolvedObject.UID == service.UID && event.Reason == "SyncLoadBalancerFailed"
		})
		if failure != nil && service.Spec.Type == corev1.ServiceTypeLoadBalancer && len(service.Status.LoadBalancer.Ingress) == 0 {
			e.services = append(e.services, finding(api.ServiceNotBalanced, "Service "+service.Namespace+"/"+service.Name,
				"the CCM cannot make its load balancer",
				"Fix what the event names, and the CCM tries again. `kubectl openstack-talos verify-lb` tests a plain Service.",
				"event: "+failure.Message))
		}
	}
	return nil
}
