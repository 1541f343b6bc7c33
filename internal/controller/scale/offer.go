package scale

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpenter "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

// offerLifetime is how long an offer is kept, or the failure to make one. Karpenter asks several times a
// second, and so many refused logins could lock the account.
const offerLifetime = 30 * time.Second

// An offer is what a node class can build. It is never changed.
type offer struct {
	template *controllerconfig.Template
	kubelet  kubelet
	region   string
	// flavors are in the order of their prices. unusable tells of the first of the class that is not among them.
	flavors  []infra.Flavor
	unusable error
	// zones are Nova's names of those that take new nodes.
	zones []string
	// otherZones are the labels of those that only hold nodes, such as one that is down.
	// Karpenter would replace a node whose zone has no offering.
	otherZones []string
}

// offers remembers the last offer of each class, by name.
type offers struct {
	mu     sync.Mutex
	byName map[string]keptOffer
}

type keptOffer struct {
	offer *offer
	err   error
	// inputs tells the versions of the class and of the Secrets.
	inputs string
	time   time.Time
}

// notReadyError is a fault of a class, with the reason for its condition Ready.
type notReadyError struct {
	error
	reason string
}

const (
	reasonNoPool      = "PoolNotFound"
	reasonNoFlavor    = "FlavorNotFound"
	reasonUnfitFlavor = "FlavorUnfit"
	reasonTemplate    = "TemplateUnreadable"
	reasonLogin       = "LoginFailed"
	reasonCloud       = "CloudUnavailable"
)

func notReadyReason(err error) string {
	if fault, ok := errors.AsType[*notReadyError](err); ok {
		return fault.reason
	}
	return reasonCloud
}

// offerByName returns Kubernetes' NotFound if there is no such class.
func (p *provider) offerByName(ctx context.Context, name string) (*offer, error) {
	class := &nodeClass{}
	if err := p.Cache.Get(ctx, client.ObjectKey{Name: name}, class); err != nil {
		return nil, err
	}
	return p.offerOf(ctx, class)
}

func (p *provider) offerOf(ctx context.Context, class *nodeClass) (*offer, error) {
	inputs := fmt.Sprint(class.UID, class.Generation)
	for _, name := range []string{controllerconfig.TemplateSecret(class.Spec.Pool), controllerconfig.LoginSecret} {
		secret, _ := p.Secret(ctx, name) // makeOffer meets the same error.
		inputs += " " + secret.ResourceVersion
	}
	p.offers.mu.Lock()
	defer p.offers.mu.Unlock()
	maps.DeleteFunc(p.offers.byName, func(_ string, kept keptOffer) bool { return time.Since(kept.time) >= offerLifetime })
	kept := p.offers.byName[class.Name]
	if kept.inputs != inputs {
		made, err := p.makeOffer(ctx, class)
		kept = keptOffer{offer: made, err: err, inputs: inputs, time: time.Now()}
		p.offers.byName[class.Name] = kept
	}
	return kept.offer, kept.err
}

func (p *provider) makeOffer(ctx context.Context, class *nodeClass) (*offer, error) {
	template, err := p.Template(ctx, class.Spec.Pool)
	if apierrors.IsNotFound(err) {
		err = problem.New("the cluster has no worker pool %q", class.Spec.Pool).Next("Add it to cluster.yaml, and run `up`.")
		return nil, &notReadyError{err, reasonNoPool}
	} else if err != nil {
		return nil, &notReadyError{err, reasonTemplate}
	}
	config, err := template.Config.Load()
	if err != nil {
		return nil, &notReadyError{err, reasonTemplate}
	}
	fleet, err := p.Fleet(ctx)
	if err != nil {
		// It is not wrapped, so that a missing Secret does not pass for a missing class.
		return nil, &notReadyError{errors.New(err.Error()), reasonLogin}
	}
	o := &offer{template: template, kubelet: readKubelet(config), region: fleet.Region, zones: template.Zones}
	if err := o.findFlavors(ctx, fleet, class.Spec.Flavors); err != nil {
		return nil, err
	}
	if len(o.zones) > 0 {
		return o, nil
	}
	o.zones, err = fleet.Zones(ctx)
	if err != nil {
		return nil, err
	} else if len(o.zones) == 0 {
		return nil, problem.New("Nova lists no available zone").Next("Name the zones of the pool %s in cluster.yaml.", class.Spec.Pool)
	}
	var claims karpenter.NodeClaimList
	if err := p.Cache.List(ctx, &claims, nodeclaim.ForNodeClass(class), client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	known := append(xslices.Map(o.zones, zoneLabel), "")
	for _, claim := range claims.Items {
		zone := claim.Labels[corev1.LabelTopologyZone]
		if !slices.Contains(known, zone) {
			known, o.otherZones = append(known, zone), append(o.otherZones, zone)
		}
	}
	return o, nil
}

// findFlavors does without those that the cloud has retired, or that are too small, as long as one is left.
func (o *offer) findFlavors(ctx context.Context, fleet *infra.Fleet, names []string) error {
	if len(names) == 0 {
		names = []string{o.template.Flavor}
	}
	for _, name := range names {
		flavor, err := fleet.FindFlavor(ctx, name)
		reason := reasonNoFlavor
		if err == nil {
			reason, err = reasonUnfitFlavor, o.template.Server.Fits(flavor)
		} else if !errors.Is(err, infra.ErrNoFlavor) {
			return err
		}
		if err != nil {
			o.unusable = cmp.Or[error](o.unusable, &notReadyError{err, reason})
		} else if o.flavor(flavorLabel(flavor)) == nil {
			o.flavors = append(o.flavors, flavor)
		}
	}
	if len(o.flavors) == 0 {
		return o.unusable
	}
	slices.SortStableFunc(o.flavors, func(a, b infra.Flavor) int { return cmp.Compare(o.price(a), o.price(b)) })
	return nil
}

// flavor returns the one with that label, or nil.
func (o *offer) flavor(label string) *infra.Flavor {
	return pick.First(o.flavors, func(flavor infra.Flavor) bool { return flavorLabel(flavor) == label })
}
