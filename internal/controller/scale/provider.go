package scale

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpenter "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/controller/managed"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

// How old a list of servers may be. A server's absence is always confirmed by a read of its own.
const (
	idleAge     = time.Minute
	bootingAge  = 10 * time.Second
	deletionAge = 2 * time.Second
)

// provider is Karpenter's way to OpenStack.
type provider struct {
	*managed.Cluster
	// live reads past the cache.
	live     client.Reader
	recorder events.Recorder

	offers    offers
	shortages *shortages
	// seen holds, by build, the corev1.ResourceList that real nodes have had room for.
	seen sync.Map
	// launches lets the zones take turns.
	launches atomic.Uint32
}

func newProvider(cluster *managed.Cluster, live client.Reader) *provider {
	return &provider{
		Cluster: cluster, live: live, recorder: events.NewRecorder(cluster.Events),
		offers: offers{byName: map[string]keptOffer{}}, shortages: newShortages(),
	}
}

// A build is a template's hash and a flavor's label. Its nodes are alike.
type build struct{ template, flavor string }

func (p *provider) Name() string { return "openstack-talos" }

func (p *provider) GetSupportedNodeClasses() []status.Object { return []status.Object{&nodeClass{}} }

// RepairPolicies are none, as the package heal repairs fixed and scaled nodes alike.
func (p *provider) RepairPolicies() []cloudprovider.RepairPolicy { return nil }

func (p *provider) GetInstanceTypes(ctx context.Context, pool *karpenter.NodePool) ([]*cloudprovider.InstanceType, error) {
	offer, err := p.offerByName(ctx, pool.Spec.Template.Spec.NodeClassRef.Name)
	if err != nil {
		return nil, err
	}
	return xslices.Map(offer.flavors, func(flavor infra.Flavor) *cloudprovider.InstanceType { return p.instanceType(offer, flavor) }), nil
}

func (p *provider) instanceType(offer *offer, flavor infra.Flavor) *cloudprovider.InstanceType {
	stored, _ := p.seen.Load(build{offer.template.Hash, flavorLabel(flavor)})
	seen, _ := stored.(corev1.ResourceList)
	return offer.instanceType(flavor, seen, func(zone string) bool { return p.shortages.available(offer.place(flavor, zone), time.Now()) })
}

// IsDrifted finds no drift while the class or its pool is gone, as nothing could replace the node.
func (p *provider) IsDrifted(ctx context.Context, claim *karpenter.NodeClaim) (cloudprovider.DriftReason, error) {
	offer, err := p.offerByName(ctx, claim.Spec.NodeClassRef.Name)
	if notReadyReason(err) == reasonNoPool {
		return "", nil
	} else if err != nil {
		return "", client.IgnoreNotFound(err)
	}
	return offer.drift(claim), nil
}

func (p *provider) Get(ctx context.Context, providerID string) (*karpenter.NodeClaim, error) {
	server, err := p.server(ctx, providerID, idleAge)
	if err != nil {
		return nil, err
	} else if server == nil {
		return nil, serverGone(providerID)
	}
	return listed(server, providerID), nil
}

func (p *provider) List(ctx context.Context) ([]*karpenter.NodeClaim, error) {
	servers, err := p.scaledServers(ctx, idleAge)
	if err != nil {
		return nil, err
	}
	claims, err := p.claims(ctx)
	if err != nil {
		return nil, err
	}
	var found []*karpenter.NodeClaim
	for _, claim := range claims {
		server, err := p.confirm(ctx, servers, claim.Status.ProviderID)
		if err != nil {
			return nil, err
		} else if server != nil {
			// Karpenter compares the texts, so the claim's spelling counts.
			found = append(found, listed(server, claim.Status.ProviderID))
			delete(servers, server.ID)
		}
	}
	for _, server := range servers {
		found = append(found, listed(server, kube.ProviderID{ServerID: server.ID}.String()))
	}
	return found, nil
}

// Delete returns once the server is gone. Karpenter does not call it for a claim that was never launched,
// whose remains are left to collectGarbage.
func (p *provider) Delete(ctx context.Context, claim *karpenter.NodeClaim) error {
	server, err := p.server(ctx, claim.Status.ProviderID, deletionAge)
	if err != nil {
		return err
	}
	if server != nil {
		if err := p.refuseLocalData(ctx, claim, server); err != nil {
			return err
		}
		err = p.remove(ctx, server)
	} else if node := claim.Annotations[keys.Node]; node != "" {
		err = p.RevokeToken(ctx, node)
	}
	// Saying so now spares Karpenter's pause before it asks again.
	return cmp.Or(err, serverGone(claim.Status.ProviderID))
}

func (p *provider) remove(ctx context.Context, server *infra.Server) error {
	fleet, err := p.Fleet(ctx)
	if err != nil {
		return err
	}
	if err := p.RevokeToken(ctx, server.NodeName()); err != nil {
		return err
	}
	if err := fleet.Remove(ctx, *server); err != nil {
		return err
	}
	p.shortages.freeQuota()
	return nil
}

func serverGone(providerID string) error {
	return cloudprovider.NewNodeClaimNotFoundError(fmt.Errorf("the cluster has no scaled server %s", providerID))
}

func listed(server *infra.Server, providerID string) *karpenter.NodeClaim {
	return &karpenter.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: server.Claim()}, Status: karpenter.NodeClaimStatus{ProviderID: providerID}}
}

// claims returns those of our classes. They share their maps and slices with the cache.
func (p *provider) claims(ctx context.Context) ([]*karpenter.NodeClaim, error) {
	return nodeclaim.ListManaged(ctx, p.Cache, p, client.UnsafeDisableDeepCopy)
}

// scaledServers returns those that were built for claims, by ID.
func (p *provider) scaledServers(ctx context.Context, maxAge time.Duration) (map[string]*infra.Server, error) {
	fleet, err := p.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	all, err := fleet.Servers(ctx, maxAge)
	if err != nil {
		return nil, err
	}
	servers := map[string]*infra.Server{}
	for i, server := range all {
		if server.Claim() != "" {
			servers[server.ID] = &all[i]
		}
	}
	return servers, nil
}

// server returns a scaled server of this cluster, or nil if there is none.
func (p *provider) server(ctx context.Context, providerID string, maxAge time.Duration) (*infra.Server, error) {
	servers, err := p.scaledServers(ctx, maxAge)
	if err != nil {
		return nil, err
	}
	return p.confirm(ctx, servers, providerID)
}

// confirm asks Nova for a server that the list lacks, as a list may lag, or leave out a cell that is down.
func (p *provider) confirm(ctx context.Context, servers map[string]*infra.Server, providerID string) (*infra.Server, error) {
	id, valid := kube.ParseProviderID(providerID)
	if !valid || servers[id.ServerID] != nil {
		return servers[id.ServerID], nil
	}
	fleet, err := p.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	server, err := fleet.Server(ctx, id.ServerID)
	if err != nil || server.Claim() == "" {
		return nil, err
	}
	return server, nil
}

func (p *provider) warn(object client.Object, reason, message string) {
	p.recorder.Publish(events.Event{
		InvolvedObject: object, Type: corev1.EventTypeWarning, Reason: reason, Message: message,
		DedupeValues: []string{string(object.GetUID()), message},
	})
}
