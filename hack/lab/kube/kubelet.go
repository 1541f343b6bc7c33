package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/certificate"

	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/packets"
	"github.com/openstack-talos/openstack-talos/hack/lab/pki"
)

const heartbeatInterval = 10 * time.Second

// Machine is what Talos tells a kubelet. Its functions are called on any goroutine.
type Machine struct {
	Server       cloudview.Server
	Name         string
	IP           netip.Addr
	TalosVersion string
	Config       config.Config
	Network      *packets.Network
	API          packets.Opener // the node's way to the API server
	Pull         func() error   // why no image can be pulled
	Certificate  *Certificate

	BootID         string
	Cordoned       bool // by Talos, for an upgrade
	StaticPods     []*corev1.Pod
	APIServerReady bool
	// Registered is for a kubelet that has outlived its etcd: it does not register again until it restarts.
	Registered bool
}

// settings sums up what the kubelet reads only when it starts.
func (m *Machine) settings() string {
	kubelet := m.Config.Machine().Kubelet()
	return fmt.Sprint(m.Name, m.IP, m.external(), kubelet.Image(), kubelet.ExtraArgs(),
		kubelet.ExtraConfig(), kubelet.SkipNodeRegistration(), m.Config.Cluster().Token())
}

func (m *Machine) arg(name string) string {
	if values := m.Config.Machine().Kubelet().ExtraArgs()[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

func (m *Machine) external() bool {
	return m.Config.Cluster().ExternalCloudProvider().Enabled() || m.arg("cloud-provider") == "external"
}

// hasCNI is true with Talos's own CNI, and once a container has started that mounts
// the folder of CNI configs. That stands for the file that an agent leaves there.
func (k *Kubelet) hasCNI(m *Machine) bool {
	if args, planted := k.plane.opts.Faults.Get(fault.NodeNotReady); planted && strings.Contains(m.Name, args[0]) {
		return false
	}
	if m.Config.Cluster().Network().CNI().Name() != "none" {
		return true
	}
	_, installed := k.plane.networked.Load(m.Server.ID)
	return installed
}

// servesServices is true with kube-proxy, and with an agent that is set to take its place.
func (k *Kubelet) servesServices(m *Machine) bool {
	replaced, _ := k.plane.networked.Load(m.Server.ID)
	return m.Config.Cluster().Proxy().Enabled() || replaced == true
}

func (c *container) noteCNI(env map[string]string) {
	for _, volume := range c.pod.Spec.Volumes {
		mounted := slices.ContainsFunc(c.VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.Name == volume.Name })
		if mounted && volume.HostPath != nil && volume.HostPath.Path == "/etc/cni/net.d" {
			c.kubelet.plane.networked.Store(c.kubelet.machine.Load().Server.ID, env["KUBE_PROXY_REPLACEMENT"] == "true")
		}
	}
}

// Kubelet registers a Node and runs its pods.
type Kubelet struct {
	plane   *ControlPlane
	machine atomic.Pointer[Machine]
	restart atomic.Bool
	ready   atomic.Bool
	woken   chan struct{}
	ctx     context.Context
	stop    context.CancelFunc
	logs    packets.Opener
	// It serves with selfSigned, unless its config has it ask the cluster, which requests does.
	selfSigned *tls.Certificate
	requests   atomic.Pointer[certificate.Manager]

	mu   sync.Mutex
	pods map[types.UID]*pod

	// These belong to the loop.
	client     kubernetes.Interface
	registered bool
	outlived   bool
	renewed    time.Time
	lease      *coordinationv1.Lease // as last written
	lastPodIP  netip.Addr
	outdated   map[string]time.Time // since when each mirror pod has been
}

// StartKubelet starts a kubelet on a control plane that is Ready.
func (c *ControlPlane) StartKubelet(machine Machine) (*Kubelet, error) {
	selfSigned, err := pki.IssueTLS(nil, pki.Subject{Name: machine.Name, Names: []string{machine.Name}})
	if err != nil {
		return nil, err
	}
	k := &Kubelet{plane: c, woken: make(chan struct{}, 1), pods: map[types.UID]*pod{}, outdated: map[string]time.Time{}}
	k.ctx, k.stop = context.WithCancel(c.ctx)
	k.machine.Store(&machine)
	k.restart.Store(true)
	k.outlived, k.selfSigned = machine.Registered, &selfSigned
	listener := inMemory()
	k.logs = listener.Dial
	serve(k.ctx, tls.NewListener(listener, &tls.Config{GetCertificate: k.servingCertificate}), k.logHandler())
	c.kubelets.Store(k, nil)
	c.running.Go(k.run)
	return k, nil
}

// Configure hands over the machine as it is now, and restarts the kubelet if its settings changed.
func (k *Kubelet) Configure(machine Machine) {
	old := k.machine.Swap(&machine)
	if old.settings() != machine.settings() {
		k.Restart()
	} else if old.Config != machine.Config || old.Cordoned != machine.Cordoned || old.APIServerReady != machine.APIServerReady {
		k.wake()
	}
}

// Restart makes the kubelet register anew. Its pods keep running.
func (k *Kubelet) Restart() {
	k.restart.Store(true)
	k.wake()
}

// Stop ends the kubelet and its pods, as a power cut would.
func (k *Kubelet) Stop() { k.stop() }

// Ready reports whether the Node exists and is Ready.
func (k *Kubelet) Ready() bool { return k.ready.Load() }

// Open connects to the kubelet's own port.
func (k *Kubelet) Open() (net.Conn, error) { return k.logs() }

func (k *Kubelet) wake() {
	select {
	case k.woken <- struct{}{}:
	default:
	}
}

func (k *Kubelet) run() {
	defer k.plane.kubelets.Delete(k)
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	var said string
	for {
		err := k.sync()
		// A conflict only means that the cache is behind, and its update wakes us. Hundreds that try again would keep it behind.
		behind, synced := apierrors.IsConflict(err), time.Now()
		if err != nil && !behind && k.ctx.Err() == nil && err.Error() != said {
			said = err.Error()
			k.plane.opts.Logf("%s: kubelet: %v", k.machine.Load().Name, err)
		}
		for due := false; !due; {
			select {
			case <-k.ctx.Done():
				for _, p := range k.pods {
					p.running.Wait()
				}
				return
			case <-k.woken:
				due = true
			case <-tick.C:
				due = (err != nil || !k.resting()) && (!behind || time.Since(synced) >= heartbeatInterval)
			}
		}
	}
}

// resting reports whether a worker has nothing to do until it is woken or its next heartbeat, so that hundreds of them cost little.
func (k *Kubelet) resting() bool {
	m := k.machine.Load()
	for _, p := range k.pods {
		if !p.leaving.IsZero() {
			return false
		}
	}
	return !m.Config.Machine().Type().IsControlPlane() && k.ready.Load() && k.hasCNI(m) && !k.heartbeatDue()
}

func (k *Kubelet) heartbeatDue() bool { return time.Since(k.renewed) >= heartbeatInterval }

func (k *Kubelet) sync() (err error) {
	ctx, cancel := context.WithTimeout(k.ctx, 30*time.Second)
	defer cancel()
	restarted := k.restart.Swap(false)
	m := k.machine.Load()
	if restarted {
		k.registered, k.outlived, k.renewed = k.outlived, false, time.Time{}
		k.stopRequests()
		k.client, err = k.plane.client("system:node:"+m.Name, "system:nodes", func() (net.Conn, error) { return k.machine.Load().API() })
		if err != nil {
			k.restart.Store(true)
			return err
		}
	}
	if m.Config.Machine().Kubelet().SkipNodeRegistration() {
		return nil
	}
	if err := k.bootstrap(ctx, m); err != nil {
		return err
	}
	if err := k.startRequests(m); err != nil {
		return fmt.Errorf("ask for a serving certificate: %w", err)
	}
	if !k.registered {
		if err := k.register(ctx, m); err != nil {
			return fmt.Errorf("register the Node: %w", err)
		}
		k.registered = true
	}
	node, err := k.plane.nodes.Get(m.Name)
	if ready := err == nil && k.hasCNI(m); k.ready.Swap(ready) != ready {
		k.renewed = time.Time{}
		k.plane.opts.Changed()
	}
	if err != nil { // not cached yet, or deleted, after which a kubelet registers only when restarted
		return k.syncPods(ctx, m, netip.Prefix{})
	}
	podCIDR, _ := netip.ParsePrefix(node.Spec.PodCIDR) // unset until the controller manager gives one
	return errors.Join(k.report(ctx, m, node), k.applyTalos(ctx, m, node), k.syncMirrors(ctx, m, node), k.syncPods(ctx, m, podCIDR))
}
