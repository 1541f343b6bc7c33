// Package storage stands in for the sidecars of a CSI driver, which turn Kubernetes'
// objects into calls to the real driver, and for a node's disks.
package storage

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// The sidecars that act on Kubernetes' objects, by their images' names.
const (
	Provisioner = "csi-provisioner"
	Attacher    = "csi-attacher"
	Resizer     = "csi-resizer"
)

// Connect returns a connection to a driver's socket, which need not exist yet.
func Connect(socket string) (*grpc.ClientConn, error) {
	soon := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.2, MaxDelay: time.Second}, MinConnectTimeout: time.Minute}
	return grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithConnectParams(soon))
}

// Healthy asks a driver whether it is ready, as the livenessprobe sidecar does.
func Healthy(ctx context.Context, driver *grpc.ClientConn) error {
	_, err := csi.NewIdentityClient(driver).Probe(ctx, &csi.ProbeRequest{})
	return err
}

// Leaders lets one sidecar of each kind work at a time, with no wait for a lease to lapse. The zero value is ready.
type Leaders struct{ turns sync.Map }

// Sidecar is one container's stand-in.
type Sidecar struct {
	Kind  string
	Flags map[string]string
	// Client has the rights of the pod's ServiceAccount.
	Client          kubernetes.Interface
	Namespace, Node string
	Driver          *grpc.ClientConn
	Leaders         *Leaders
	Logf            func(string, ...any)

	name       string
	topology   bool
	controller csi.ControllerClient
	told       map[string]bool
}

// Run works until ctx ends, or it finds that it never could.
func (s *Sidecar) Run(ctx context.Context) error {
	if err := s.greet(ctx); err != nil {
		return err
	}
	if elect := s.Flags["leader-election"]; elect == "true" {
		value, _ := s.Leaders.turns.LoadOrStore(s.Kind, make(chan struct{}, 1))
		turn := value.(chan struct{})
		select {
		case turn <- struct{}{}:
			defer func() { <-turn }()
		case <-ctx.Done():
			return nil
		}
	}
	factory := informers.NewSharedInformerFactory(s.Client, 0)
	defer factory.Shutdown()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	woken := make(chan struct{}, 1)
	wake := func(any) {
		select {
		case woken <- struct{}{}:
		default:
		}
	}
	watch := func(informer cache.SharedIndexInformer) cache.Store {
		// Both fail only once an informer has started or stopped.
		_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: wake, DeleteFunc: wake, UpdateFunc: func(_, _ any) { wake(nil) }})
		_ = informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) { s.Logf("%v", err) })
		return informer.GetStore()
	}
	var work func(context.Context) error
	switch core := factory.Core().V1(); s.Kind {
	case Provisioner:
		claims, volumes := watch(core.PersistentVolumeClaims().Informer()), watch(core.PersistentVolumes().Informer())
		attachments := watch(factory.Storage().V1().VolumeAttachments().Informer())
		work = func(ctx context.Context) error {
			return errors.Join(each(ctx, claims, s.provision), each(ctx, volumes, func(ctx context.Context, volume *corev1.PersistentVolume) error {
				return s.reclaim(ctx, volume, attachments)
			}))
		}
	case Attacher:
		attachments := watch(factory.Storage().V1().VolumeAttachments().Informer())
		work = func(ctx context.Context) error { return each(ctx, attachments, s.attach) }
	default:
		claims := watch(core.PersistentVolumeClaims().Informer())
		work = func(ctx context.Context) error { return each(ctx, claims, s.resize) }
	}
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	for leading := s.Flags["leader-election"] != "true"; ctx.Err() == nil; {
		var err error
		if !leading {
			err = s.lead(ctx)
		}
		leading = err == nil
		if leading {
			err = work(ctx)
		}
		next, again := woken, (<-chan time.Time)(nil)
		if err != nil {
			s.Logf("%v", err)
			next, again = nil, time.After(300*time.Millisecond)
		}
		select {
		case <-ctx.Done():
		case <-next:
		case <-again:
		}
	}
	return nil
}

func each[T any](ctx context.Context, store cache.Store, handle func(context.Context, T) error) (err error) {
	for _, object := range store.List() {
		err = errors.Join(err, handle(ctx, object.(T)))
	}
	return err
}

// greet waits for the driver, and learns its name and whether it knows zones.
func (s *Sidecar) greet(ctx context.Context) error {
	identity := csi.NewIdentityClient(s.Driver)
	info, err := identity.GetPluginInfo(ctx, &csi.GetPluginInfoRequest{}, grpc.WaitForReady(true))
	if err != nil {
		return err
	}
	able, err := identity.GetPluginCapabilities(ctx, &csi.GetPluginCapabilitiesRequest{})
	s.name, s.controller, s.told = info.Name, csi.NewControllerClient(s.Driver), map[string]bool{}
	s.topology = slices.ContainsFunc(able.GetCapabilities(), func(c *csi.PluginCapability) bool {
		return c.GetService().GetType() == csi.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS
	})
	return err
}

// lead writes the lease once, which takes the rights that an election would.
func (s *Sidecar) lead(ctx context.Context) error {
	leases := s.Client.CoordinationV1().Leases(s.Namespace)
	lease, err := leases.Get(ctx, s.Kind, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		lease, err = leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: s.Kind}}, metav1.CreateOptions{})
	}
	if err == nil {
		lease.Spec.HolderIdentity = &s.Node
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	return err
}

// complain returns err, and tells of it in an event, once.
func (s *Sidecar) complain(ctx context.Context, about corev1.ObjectReference, reason string, err error) error {
	key := fmt.Sprint(about.UID, err)
	if err == nil || s.told[key] {
		return err
	}
	namespace := about.Namespace
	if namespace == "" {
		namespace = metav1.NamespaceDefault
	}
	_, unsent := s.Client.CoreV1().Events(namespace).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{GenerateName: about.Name + "."}, InvolvedObject: about, Source: corev1.EventSource{Component: s.name},
		Type: corev1.EventTypeWarning, Reason: reason, Message: err.Error(), FirstTimestamp: metav1.Now(), LastTimestamp: metav1.Now(), Count: 1,
	}, metav1.CreateOptions{})
	s.told[key] = unsent == nil
	return err
}

func mountedAs(fsType string) *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: fsType}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
}
