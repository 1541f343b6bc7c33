package adopt

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
)

// describeReleases fills in the file's CCM and CSI driver so that `up` leaves those as they are. It installs only a CCM that is missing.
func (d *Draft) describeReleases(ctx context.Context, r *Running, session *openstack.Session) error {
	existing, err := ccm.Describe(ctx, r.Kube, session)
	if err != nil {
		return err
	}
	d.File.CCM, d.record.CCMName = existing.Section, existing.ClusterName
	switch {
	case existing.Section.External:
		d.note("the CCM is left alone, as %s; upgrade it yourself along with Kubernetes", existing.WhyExternal)
	case !existing.Runs:
		d.note("the cluster has no CCM, which new nodes need; `up` or `ccm install` installs one")
		if err := d.spareServices(ctx, r.Kube); err != nil {
			return err
		}
	}
	var unpatched []string
	for _, member := range r.Members {
		if member.Node.Spec.ProviderID == "" && !kube.Uninitialized(&member.Node) {
			unpatched = append(unpatched, member.Name)
		}
	}
	if len(unpatched) > 0 {
		d.note("%s: the kubelet does not wait for a CCM, so the node has no ProviderID, and the checks of `up` and `verify` fail; "+
			"once a CCM runs, `verify-nodes --repair` fixes that without a reboot", problem.List(unpatched))
	}

	present, ours, err := csi.Present(ctx, r.Kube)
	if !ours {
		d.File.CSI.Enabled = new(false)
	}
	if present && !ours {
		d.note("the Cinder CSI driver is left to the tool that installed it")
	}
	return err
}

// spareServices keeps a new CCM from giving a second address to Services that something else serves, such as MetalLB.
func (d *Draft) spareServices(ctx context.Context, kubeClient *kube.Client) error {
	services, err := kubeClient.Services(ctx)
	var served []string
	for _, service := range services {
		unclaimed := service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil
		if unclaimed && len(service.Status.LoadBalancer.Ingress) > 0 && service.Annotations[ccm.BalancerAnnotation] == "" {
			served = append(served, service.Namespace+"/"+service.Name)
		}
	}
	if len(served) > 0 {
		d.File.CCM.Values = map[string]any{"cloudConfig": map[string]any{"loadBalancer": map[string]any{"enabled": false}}}
		d.note("something else gives addresses to the Services %s, so the file turns the CCM's load balancers off", problem.List(served))
	}
	return err
}

func (d *Draft) note(format string, args ...any) {
	d.Notes = append(d.Notes, fmt.Sprintf(format, args...))
}
