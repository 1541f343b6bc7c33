// Package kube runs a cluster's real Kubernetes control plane, and stands in
// for its kubelets and kube-proxy.
package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	discoverylisters "k8s.io/client-go/listers/discovery/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/pki"
	"github.com/openstack-talos/openstack-talos/hack/lab/process"
	"github.com/openstack-talos/openstack-talos/hack/lab/programs"
	"github.com/openstack-talos/openstack-talos/hack/lab/storage"
)

const ccmProgram = "openstack-cloud-controller-manager"

// Programs lists what a cluster needs in .tools/bin.
func Programs() []string {
	return []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", ccmProgram, csiProgram}
}

// Options configure a ControlPlane.
type Options struct {
	Dir, LogDir string
	Config      config.Config // of a control-plane node
	Several     bool          // API servers will come and go
	// Dial connects to an address in the cloud, from a control-plane node.
	Dial       func(netip.AddrPort) (net.Conn, error)
	Changed    func() // called, on any goroutine, when a Ready method has a new answer
	Faults     *fault.Set
	Controller *Controller
	Logf       func(string, ...any)
}

// ControlPlane is what a cluster has once: the controller manager and the
// scheduler, which follow a live API server, and the kubelets' view of it.
type ControlPlane struct {
	networked sync.Map // the servers on which a CNI has been installed, and whether it replaces kube-proxy

	opts    Options
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	api, proxy netip.AddrPort
	admin      kubernetes.Interface
	ready      atomic.Bool

	mu      sync.Mutex
	current config.Config
	servers []*APIServer // in the order in which they became ready

	nodes    corelisters.NodeLister
	pods     corelisters.PodLister
	podIndex cache.Indexer
	services corelisters.ServiceLister
	slices   discoverylisters.EndpointSliceLister
	kubelets sync.Map // *Kubelet → nothing
	turn     atomic.Int64
	// controllers counts the running processes of openstack-talos-controller.
	controllers atomic.Int64
	sidecars    storage.Leaders
}

// Start returns at once; Ready tells when the first API server has served.
func Start(opts Options) (_ *ControlPlane, err error) {
	c := &ControlPlane{opts: opts, current: opts.Config}
	c.ctx, c.stop = context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	if err := errors.Join(os.MkdirAll(opts.Dir, 0o700), os.MkdirAll(opts.LogDir, 0o700)); err != nil {
		return nil, err
	}
	addrs, err := process.FreeAddresses(1)
	if err != nil {
		return nil, err
	}
	c.api = addrs[0]
	if err := errors.Join(folder(opts.Dir).writePair("self-signed", nil, pki.Subject{Name: "localhost", Names: []string{"localhost"}}),
		c.serveFront(), c.serveEgress()); err != nil {
		return nil, err
	}
	if c.admin, err = c.client("lab", "system:masters", c.open); err != nil {
		return nil, err
	}
	c.running.Go(c.run)
	return c, nil
}

// Configure hands over a control-plane node's config as it is now.
func (c *ControlPlane) Configure(cfg config.Config) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = cfg
}

func (c *ControlPlane) config() config.Config {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current
}

func (c *ControlPlane) run() {
	if !await(c.ctx, c.createBootstrapManifests) || !await(c.ctx, c.createManifests) {
		return
	}
	c.running.Go(c.runControllers)
	c.running.Go(c.serveTalosAccounts)
	c.freeLease("kube-system", "cloud-controller-manager") // a restored cluster has it held

	factory := informers.NewSharedInformerFactory(c.admin, 0)
	defer factory.Shutdown()
	core := factory.Core().V1()
	c.nodes, c.pods, c.services = core.Nodes().Lister(), core.Pods().Lister(), core.Services().Lister()
	c.slices = factory.Discovery().V1().EndpointSlices().Lister()
	c.podIndex = core.Pods().Informer().GetIndexer()
	handler := cache.ResourceEventHandlerFuncs{AddFunc: c.wakeFor, DeleteFunc: c.wakeFor, UpdateFunc: func(_, now any) { c.wakeFor(now) }}
	// These fail only once an informer has started or stopped.
	_ = c.podIndex.AddIndexers(cache.Indexers{byNode: func(pod any) ([]string, error) { return []string{nodeOf(pod)}, nil }})
	_, _ = core.Nodes().Informer().AddEventHandler(handler)
	_, _ = core.Pods().Informer().AddEventHandler(handler)
	factory.Start(c.ctx.Done())
	factory.WaitForCacheSync(c.ctx.Done())
	c.opts.Logf("Kubernetes is up; its logs are in %s", c.opts.LogDir)
	c.ready.Store(true)
	c.opts.Changed()
	c.noticeSilence()
}

const byNode = "node"

// nodeOf returns the name of the node that an informer's Node or Pod concerns.
func nodeOf(object any) string {
	switch o := object.(type) {
	case *corev1.Node:
		return o.Name
	case *corev1.Pod:
		return o.Spec.NodeName
	case cache.DeletedFinalStateUnknown:
		return nodeOf(o.Obj)
	}
	return ""
}

func (c *ControlPlane) wakeFor(object any) {
	name := nodeOf(object)
	c.eachKubelet(func(k *Kubelet) {
		if k.machine.Load().Name == name {
			k.wake()
		}
	})
}

func (c *ControlPlane) podsOn(node string) (pods []*corev1.Pod) {
	found, _ := c.podIndex.ByIndex(byNode, node) // fails only for an unknown index
	for _, pod := range found {
		pods = append(pods, pod.(*corev1.Pod))
	}
	return pods
}

func (c *ControlPlane) eachKubelet(visit func(*Kubelet)) {
	for kubelet := range c.kubelets.Range {
		visit(kubelet.(*Kubelet))
	}
}

func await(ctx context.Context, check func() error) bool {
	for check() != nil {
		if !sleep(ctx, 100*time.Millisecond) {
			return false
		}
	}
	return true
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}

func dial(addr netip.AddrPort) (net.Conn, error) {
	return net.DialTCP("tcp4", nil, net.TCPAddrFromAddrPort(addr))
}

// supervise keeps a program running, as the kubelet does a static pod.
func (c *ControlPlane) supervise(ctx context.Context, dir folder, name string, args []string, logName string) {
	log := c.logFile(logName)
	c.running.Go(func() {
		for delay := time.Second; ; delay = min(2*delay, time.Minute) {
			done, err := c.launch(ctx, dir, name, args, nil, log)
			if err == nil {
				err = <-done
			}
			if ctx.Err() == nil {
				c.opts.Logf("%s ended (%v); see %s", name, err, log)
			}
			if !sleep(ctx, delay) {
				return
			}
		}
	})
}

// launch starts a pinned program that is killed when ctx ends.
func (c *ControlPlane) launch(ctx context.Context, dir folder, name string, args, env []string, log string) (<-chan error, error) {
	path, err := programs.Find(name)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.Env = string(dir), append(env, "GOGC=400")
	return startConfined(cmd, c.proxy, log)
}

// startConfined starts a program behind a proxy of the lab. Go programs bypass a proxy for loopback, so naming ours confines them to it.
func startConfined(cmd *exec.Cmd, proxy netip.AddrPort, log string) (<-chan error, error) {
	out, err := os.OpenFile(log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = out.Close() }()
	cmd.Stdout, cmd.Stderr = out, out
	url := "http://" + proxy.String()
	cmd.Env = append(cmd.Env, "HTTP_PROXY="+url, "HTTPS_PROXY="+url, "NO_PROXY=", "no_proxy=")
	return process.Start(cmd, true)
}

// client acts as a user of the cluster.
func (c *ControlPlane) client(user, group string, open func() (net.Conn, error)) (kubernetes.Interface, error) {
	return clientOver(c.transport(open, pki.Subject{Name: user, Groups: []string{group}}), "")
}

func clientOver(transport http.RoundTripper, token string) (kubernetes.Interface, error) {
	return kubernetes.NewForConfig(&rest.Config{Host: "https://localhost", QPS: -1, WarningHandler: rest.NoWarnings{}, Transport: transport, BearerToken: token})
}

// transport shows a certificate for each of users. Each connection uses the authorities of its day, so it outlasts their rotation.
func (c *ControlPlane) transport(open func() (net.Conn, error), users ...pki.Subject) *http.Transport {
	return &http.Transport{ForceAttemptHTTP2: true, DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		cfg := c.config()
		settings := &tls.Config{ServerName: "localhost", RootCAs: x509.NewCertPool(), NextProtos: []string{"h2"}}
		settings.RootCAs.AppendCertsFromPEM(TrustedCAs(cfg))
		for _, user := range users {
			certificate, err := pki.IssueTLS(cfg.Cluster().IssuingCA(), user)
			if err != nil {
				return nil, err
			}
			settings.Certificates = append(settings.Certificates, certificate)
		}
		conn, err := open()
		if err != nil {
			return nil, err
		}
		secure := tls.Client(conn, settings)
		if err := secure.HandshakeContext(ctx); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return secure, nil
	}}
}

// Ready reports whether an API server has ever come up.
func (c *ControlPlane) Ready() bool { return c.ready.Load() }

// Close kills the programs and stops the cluster's kubelets.
func (c *ControlPlane) Close() {
	c.stop()
	c.running.Wait()
}
