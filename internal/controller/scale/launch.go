package scale

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpenter "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/controller/managed"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

// A choice is one way to build a claim's server. Its zone is "" if Nova is to choose.
type choice struct {
	flavor infra.Flavor
	zone   string
}

// Create builds a claim's server. Its name comes from the claim's UID, so a repeated call finds the same one.
func (p *provider) Create(ctx context.Context, claim *karpenter.NodeClaim) (*karpenter.NodeClaim, error) {
	// Karpenter adds and removes no node of any pool while a claim has no server, and applies its timeout only between calls.
	ctx, cancel := context.WithTimeout(ctx, lifecycle.LaunchTimeout)
	defer cancel()
	class, err := p.readyClass(ctx, claim.Spec.NodeClassRef.Name)
	if err != nil {
		return nil, err
	}
	offer, err := p.offerOf(ctx, class)
	if err != nil {
		return nil, cloudprovider.NewCreateError(err, notReadyReason(err), problem.OneLine(err))
	}
	settings, err := p.Settings(ctx)
	if err != nil {
		return nil, err
	}
	worker := managed.Worker{
		Template: offer.template, Claim: claim.Name, Registration: registration(claim),
		Name: managed.NodeName(settings.Owner.Name, class.Spec.Pool, string(claim.UID)),
	}
	server, err := p.launch(ctx, claim, class, offer, worker)
	if err != nil {
		return nil, err
	}
	return p.launched(offer, server), nil
}

// readyClass returns the error for which Karpenter deletes the claim, if the class is gone or not ready.
func (p *provider) readyClass(ctx context.Context, name string) (*nodeClass, error) {
	class := &nodeClass{}
	err := p.Cache.Get(ctx, client.ObjectKey{Name: name}, class)
	if apierrors.IsNotFound(err) {
		err = p.live.Get(ctx, client.ObjectKey{Name: name}, class)
	}
	if apierrors.IsNotFound(err) {
		return nil, cloudprovider.NewNodeClassNotReadyError(err)
	} else if err != nil {
		return nil, err
	}
	ready := class.StatusConditions().Get(status.ConditionReady)
	if ready.IsFalse() {
		return nil, cloudprovider.NewNodeClassNotReadyError(errors.New(ready.Message))
	}
	return class, nil
}

// launch tries one choice after the other, until the cloud has room.
func (p *provider) launch(ctx context.Context, claim *karpenter.NodeClaim, class *nodeClass, offer *offer, worker managed.Worker) (*infra.Server, error) {
	refusal := errors.New("no flavor and zone that suit the claim are available")
	for _, choice := range p.choices(claim, offer) {
		// Another launch may have been refused meanwhile.
		if !p.available(offer, choice) {
			continue
		}
		worker.Flavor, worker.Zone = choice.flavor, choice.zone
		started := time.Now()
		server, err := p.Launch(ctx, worker)
		if err == nil {
			p.shortages.end(offer.place(choice.flavor, cmp.Or(choice.zone, server.Zone)), started)
			return server, nil
		}
		if errors.Is(err, infra.ErrNameTaken) {
			// Karpenter then makes another claim, which gets another name.
			return nil, cloudprovider.NewInsufficientCapacityError(err)
		}
		reason := p.remember(offer, choice, err)
		if reason == "" {
			return nil, err
		}
		refusal = fmt.Errorf("the flavor %s cannot be built in %s: %w", choice.flavor.Name, cmp.Or(choice.zone, "the zone of Nova's choice"), err)
		p.Log.Warn(refusal.Error(), "claim", claim.Name)
		// The claim may be gone in a moment.
		p.warn(class, reason, refusal.Error())
	}
	return nil, cloudprovider.NewInsufficientCapacityError(refusal)
}

// choices returns those that suit a claim, the cheapest first.
func (p *provider) choices(claim *karpenter.NodeClaim, offer *offer) (choices []choice) {
	wanted := scheduling.NewNodeSelectorRequirementsWithMinValues(claim.Spec.Requirements...)
	turn := int(p.launches.Add(1) % uint32(len(offer.zones)))
	zones := xslices.Filter(slices.Concat(offer.zones[turn:], offer.zones[:turn]), func(zone string) bool {
		return wanted.Get(corev1.LabelTopologyZone).Has(zoneLabel(zone))
	})
	if len(offer.template.Zones) == 0 && !wanted.Has(corev1.LabelTopologyZone) {
		// Nova may look only in its default zone, so the zones are then tried by name.
		zones = slices.Insert(zones, 0, "")
	}
	for _, flavor := range offer.flavors {
		kind := p.instanceType(offer, flavor)
		if wanted.Intersects(kind.Requirements) != nil || !resources.Fits(claim.Spec.Resources.Requests, kind.Allocatable()) {
			continue
		}
		for _, zone := range zones {
			choices = append(choices, choice{flavor, zone})
		}
	}
	return choices
}

func (o *offer) place(flavor infra.Flavor, zone string) place {
	return place{pool: o.template.Server.Pool, flavor: flavorLabel(flavor), zone: zoneLabel(zone)}
}

// available reports whether a choice is worth an attempt. Nova chooses the zone only while it cannot choose a short one.
func (p *provider) available(offer *offer, c choice) bool {
	zones := []string{c.zone}
	if c.zone == "" {
		zones = offer.zones
	}
	return !slices.ContainsFunc(zones, func(zone string) bool { return !p.shortages.available(offer.place(c.flavor, zone), time.Now()) })
}

// remember records a failure that another choice may not meet, and returns its reason. For any other it returns "".
func (p *provider) remember(offer *offer, c choice, err error) string {
	noRoom, refused := errors.AsType[*infra.NoRoomError](err)
	reason, flavors := reasonNoValidHost, []infra.Flavor{c.flavor}
	switch {
	case errors.Is(err, infra.ErrBuildFailed):
		reason = reasonBuildFailed
	case !refused:
		return ""
	case noRoom.Rejected:
		reason = reasonBuildFailed
	case noRoom.Quota:
		reason, c.zone = reasonQuota, ""
	}
	if refused && noRoom.AnyFlavor {
		flavors = offer.flavors
	}
	if reason != reasonQuota && c.zone == "" && len(offer.zones) > 1 {
		// The attempts that follow tell which zones are short.
		return reason
	}
	for _, flavor := range flavors {
		p.shortages.add(offer.place(flavor, c.zone), reason, err.Error(), time.Now())
	}
	return reason
}

// launched describes a server to Karpenter. An earlier call may have built it, from another flavor or template.
func (p *provider) launched(offer *offer, server *infra.Server) *karpenter.NodeClaim {
	flavor := infra.Flavor{ID: server.FlavorID(), Name: server.FlavorID(), VCPUs: server.Flavor.VCPUs, RAM: server.Flavor.RAM}
	if listed := pick.First(offer.flavors, func(other infra.Flavor) bool { return other.ID == flavor.ID }); listed != nil {
		flavor = *listed
	}
	labels := offer.labels(flavor)
	if zone := zoneLabel(cmp.Or(server.Zone, server.AskedZone())); zone != "" {
		labels[corev1.LabelTopologyZone] = zone
	}
	kind := p.instanceType(offer, flavor)
	allocatable := kind.Allocatable()
	delete(kind.Capacity, resources.Node)
	delete(allocatable, resources.Node)
	return &karpenter.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{Labels: labels, Annotations: map[string]string{keys.Node: server.NodeName(), keys.Template: server.TemplateHash()}},
		Status:     karpenter.NodeClaimStatus{ProviderID: kube.ProviderID{ServerID: server.ID}.String(), Capacity: kind.Capacity, Allocatable: allocatable},
	}
}

// registration keeps all pods off the Node until Karpenter has given it the claim's labels.
func registration(claim *karpenter.NodeClaim) *machineconfig.Registration {
	taints := scheduling.Taints{karpenter.UnregisteredNoExecuteTaint}.Merge(claim.Spec.Taints).Merge(claim.Spec.StartupTaints)
	return &machineconfig.Registration{Labels: claim.Labels, Taints: xslices.Map(taints, func(taint corev1.Taint) string { return taint.ToString() })}
}

// tokenHook ends a node's bootstrap token when Karpenter finds its Node. The kubelet has made that with its own
// certificate, as the token cannot. Karpenter repeats the hook until it succeeds, also after a restart.
type tokenHook struct{ cluster *managed.Cluster }

func (tokenHook) Name() string { return "RevokeBootstrapToken" }

func (h tokenHook) Registered(ctx context.Context, claim *karpenter.NodeClaim) (cloudprovider.NodeLifecycleHookResult, error) {
	return cloudprovider.NodeLifecycleHookResult{}, h.cluster.RevokeToken(ctx, claim.Annotations[keys.Node])
}

// zoneHook gives a claim the zone that the CCM has found for its Node, before Karpenter copies the claim's labels there.
// If a host fails to start a server, Nova tries another, and that may be in another zone unless one was asked for.
type zoneHook struct{ nodes client.Reader }

func (zoneHook) Name() string { return "FollowZone" }

func (h zoneHook) Registered(ctx context.Context, claim *karpenter.NodeClaim) (cloudprovider.NodeLifecycleHookResult, error) {
	node := &corev1.Node{}
	err := h.nodes.Get(ctx, client.ObjectKey{Name: claim.Annotations[keys.Node]}, node)
	if zone := node.Labels[corev1.LabelTopologyZone]; zone != "" {
		metav1.SetMetaDataLabel(&claim.ObjectMeta, corev1.LabelTopologyZone, zone)
	}
	return cloudprovider.NodeLifecycleHookResult{}, client.IgnoreNotFound(err)
}
