package heal

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// nodeIDAnnotation is where the CSI attacher keeps, for Cinder's driver, the ID of an attachment's server.
const nodeIDAnnotation = "csi.alpha.kubernetes.io/node-id"

// observed is what the cluster and the cloud say at one look.
type observed struct {
	now      time.Time
	settings *controllerconfig.Settings
	nodes    map[string]*corev1.Node
	servers  []infra.Server
	// vacancies are read only while a pool lacks a fixed worker.
	vacancies []infra.Vacancy
	// gone names the nodes that have a Node or attached volumes, and whose server Nova no longer has.
	gone []string
}

// A source is where a look reads: the caches, or the APIs themselves.
type source struct {
	client.Reader
	fleet  *infra.Fleet
	maxAge time.Duration
}

// stored reads the Settings or a Template.
func stored[T controllerconfig.Settings | controllerconfig.Template](ctx context.Context, from client.Reader, name string) (*T, error) {
	secret := &corev1.Secret{}
	if err := from.Get(ctx, client.ObjectKey{Namespace: controllerconfig.Namespace, Name: name}, secret); err != nil {
		return nil, err
	}
	return controllerconfig.Decode[T](secret)
}

// observe reads Kubernetes before the cloud, as a server is older than its Node.
func (s source) observe(ctx context.Context) (_ *observed, err error) {
	o := &observed{now: time.Now(), nodes: map[string]*corev1.Node{}}
	if o.settings, err = stored[controllerconfig.Settings](ctx, s, controllerconfig.SettingsSecret); err != nil {
		return nil, err
	}
	var nodes corev1.NodeList
	if err := s.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	for i, object := range nodes.Items {
		o.nodes[object.Name] = &nodes.Items[i]
	}
	var attachments storagev1.VolumeAttachmentList
	if err := s.List(ctx, &attachments, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	if o.servers, err = s.fleet.Servers(ctx, s.maxAge); err != nil {
		return nil, err
	}
	if o.gone, err = s.confirmGone(ctx, o.serverless(attachments.Items)); err != nil {
		return nil, err
	}
	if o.lacksFixedWorker() {
		o.vacancies, err = s.fleet.Vacancies(ctx)
	}
	return o, err
}

func (o *observed) lacksFixedWorker() bool {
	fixed := map[string]int{}
	for _, server := range o.servers {
		if server.Claim() == "" {
			fixed[server.Pool()]++
		}
	}
	for pool, size := range o.settings.Pools {
		if fixed[pool] < size.Count {
			return true
		}
	}
	return false
}

// serverless returns the nodes that are named as ours, have a Node or an attached volume, and no server in the list.
// Each has the ID of its server, or "" if it has no Node and the attachment does not tell.
func (o *observed) serverless(attachments []storagev1.VolumeAttachment) map[string]string {
	found := map[string]string{}
	for _, attachment := range attachments {
		name, id := attachment.Spec.NodeName, attachment.Annotations[nodeIDAnnotation]
		if uuid.Validate(id) != nil {
			id = found[name]
		}
		if attachment.DeletionTimestamp == nil && o.nodes[name] == nil {
			found[name] = id
		}
	}
	for name, object := range o.nodes {
		if named, ok := kube.ParseProviderID(object.Spec.ProviderID); ok && object.DeletionTimestamp == nil {
			found[name] = named.ServerID
		}
	}
	for _, server := range o.servers {
		delete(found, server.NodeName())
	}
	maps.DeleteFunc(found, func(name, _ string) bool { return !o.namedAsOurs(name) })
	return found
}

// namedAsOurs is false for a node that someone has joined by hand. Nova has no word on one in another project or region.
func (o *observed) namedAsOurs(node string) bool {
	rest, ours := strings.CutPrefix(node, o.settings.Owner.Name+"-")
	pool := rest[:max(strings.LastIndex(rest, "-"), 0)]
	_, known := o.settings.Pools[pool]
	return ours && (known || pool == spec.ControlPlanePool)
}

// confirmGone asks for each server by its ID, as a list may lag, and lacks those that are not ours.
func (s source) confirmGone(ctx context.Context, serverIDs map[string]string) (gone []string, err error) {
	for _, name := range slices.Sorted(maps.Keys(serverIDs)) {
		var server *infra.Server
		if id := serverIDs[name]; id != "" {
			if server, err = infra.GetServer(ctx, s.fleet.Session, id); err != nil {
				return nil, err
			}
		}
		if server == nil {
			gone = append(gone, name)
		}
	}
	return gone, nil
}

// details are read only once a repair is due.
type details struct {
	volumes cluster.Volumes
	// successors are by pool.
	successors map[string]successor
}

// A successor is what a pool's next fixed worker is built from, or why none can be.
type successor struct {
	template *controllerconfig.Template
	flavor   infra.Flavor
	err      error
}

func (s source) details(ctx context.Context, kubeClient *kube.Client, due []sickNode) (known details, err error) {
	if known.volumes, err = cluster.ReadVolumes(ctx, kubeClient); err != nil {
		return known, err
	}
	known.successors = map[string]successor{}
	for _, n := range due {
		if _, read := known.successors[n.pool]; !read && n.needsSuccessor() {
			known.successors[n.pool] = s.successor(ctx, n.pool)
		}
	}
	return known, nil
}

func (s source) successor(ctx context.Context, pool string) (next successor) {
	next.template, next.err = stored[controllerconfig.Template](ctx, s, controllerconfig.TemplateSecret(pool))
	if next.err == nil {
		next.flavor, next.err = s.fleet.FindFlavor(ctx, next.template.Flavor)
	}
	return next
}
