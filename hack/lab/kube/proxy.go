package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/packets"
)

const (
	flannelPort = 4789
	smallMTU    = 1400
)

// backend is a ready endpoint of a Service.
type backend struct {
	node, pod string
	port      int
}

// nodePorts maps each NodePort to its Service and that Service's port. A health check port has none.
func (k *Kubelet) nodePorts(visit func(number int32, service *corev1.Service, port *corev1.ServicePort)) {
	if !k.servesServices(k.machine.Load()) {
		return
	}
	services, _ := k.plane.services.List(labels.Everything()) // listing a cache cannot fail
	for _, service := range services {
		for _, port := range service.Spec.Ports {
			if port.NodePort != 0 && port.Protocol == corev1.ProtocolTCP {
				visit(port.NodePort, service, &port)
			}
		}
		if number := service.Spec.HealthCheckNodePort; number != 0 {
			visit(number, service, nil)
		}
	}
}

// Ports lists the node's NodePorts.
func (k *Kubelet) Ports() (ports []uint16) {
	k.nodePorts(func(number int32, _ *corev1.Service, _ *corev1.ServicePort) { ports = append(ports, uint16(number)) })
	return ports
}

// Route does kube-proxy's part for a connection to a NodePort.
func (k *Kubelet) Route(number uint16) (open packets.Opener, err error) {
	err = fmt.Errorf("%w: no Service has NodePort %d", packets.ErrRefused, number)
	k.nodePorts(func(n int32, service *corev1.Service, port *corev1.ServicePort) {
		if n == int32(number) {
			open, err = k.routeService(service, port)
		}
	})
	return open, err
}

func (k *Kubelet) routeService(service *corev1.Service, port *corev1.ServicePort) (packets.Opener, error) {
	m := k.machine.Load()
	backends := k.plane.backends(service, port)
	local := slices.DeleteFunc(slices.Clone(backends), func(b backend) bool { return b.node != m.Name })
	switch {
	case port == nil && len(local) > 0:
		return k.answer(http.StatusOK, "healthy"), nil
	case port == nil:
		return k.answer(http.StatusServiceUnavailable, "no local endpoints"), nil
	case k.plane.opts.Faults.Has(fault.WrongBackend):
		return k.answer(http.StatusOK, "<h1>It works!</h1>\n"), nil
	case len(backends) == 0:
		return nil, fmt.Errorf("%w: Service %s/%s has no ready endpoints", packets.ErrRefused, service.Namespace, service.Name)
	case service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal:
		backends = local
		if len(local) == 0 {
			return nil, fmt.Errorf("%w: Service %s/%s keeps traffic local and has no endpoint on %s", packets.ErrDropped, service.Namespace, service.Name, m.Name)
		}
	}
	return func() (net.Conn, error) {
		conn, err := k.dialPod(service.Namespace, backends[int(k.plane.turn.Add(1))%len(backends)])
		if err == nil && k.plane.opts.Faults.Has(fault.SmallMTU) {
			conn = narrowConn{conn, k.plane.opts.Logf}
		}
		return conn, err
	}, nil
}

func (c *ControlPlane) backends(service *corev1.Service, port *corev1.ServicePort) (backends []backend) {
	all, _ := c.slices.EndpointSlices(service.Namespace).List(labels.SelectorFromSet(labels.Set{discoveryv1.LabelServiceName: service.Name}))
	for _, slice := range all {
		i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return p.Port != nil && (port == nil || *p.Name == port.Name) })
		for _, e := range slice.Endpoints {
			if i >= 0 && e.NodeName != nil && e.TargetRef != nil && (e.Conditions.Ready == nil || *e.Conditions.Ready) {
				backends = append(backends, backend{*e.NodeName, e.TargetRef.Name, int(*slice.Ports[i].Port)})
			}
		}
	}
	slices.SortFunc(backends, func(a, b backend) int { return strings.Compare(a.pod, b.pod) })
	return backends
}

func (k *Kubelet) dialPod(namespace string, to backend) (net.Conn, error) {
	var p *pod
	var peer *Machine
	k.plane.eachKubelet(func(other *Kubelet) {
		if found := other.findPod(namespace, to.pod); found != nil {
			p, peer = found, other.machine.Load()
		}
	})
	if p == nil {
		return nil, fmt.Errorf("%w: pod %s/%s is not running", packets.ErrDropped, namespace, to.pod)
	}
	// The tunnel's two directions are separate UDP flows, and each needs a rule.
	if m := k.machine.Load(); peer.Server.ID != m.Server.ID {
		if err := errors.Join(tunnel(m, peer), tunnel(peer, m)); err != nil {
			return nil, fmt.Errorf("flannel between %s and %s: %w", m.Name, peer.Name, err)
		}
	}
	for _, c := range p.containers {
		if open := c.port(to.port); open != nil {
			return open()
		}
	}
	return nil, fmt.Errorf("%w: pod %s/%s does not listen on port %d", packets.ErrRefused, namespace, to.pod, to.port)
}

func tunnel(from, to *Machine) error {
	return from.Network.Reach(from.Server.ID, to.Server.ID, "udp", netip.AddrPortFrom(to.IP, flannelPort))
}

// answer serves each connection with a fixed reply.
func (k *Kubelet) answer(status int, text string) packets.Opener {
	return func() (net.Conn, error) {
		ctx, cancel := context.WithCancel(k.ctx)
		conn, err := serveText(ctx, func() (int, string) { return status, text })()
		if err != nil {
			cancel()
			return nil, err
		}
		return ownServerConn{conn, cancel}, nil
	}
}

// ownServerConn stops its server when it is closed.
type ownServerConn struct {
	net.Conn
	stop func()
}

func (c ownServerConn) Close() error {
	defer c.stop()
	return c.Conn.Close()
}

// narrowConn stalls for good at the first reply that needs a full-sized packet.
type narrowConn struct {
	net.Conn
	logf func(string, ...any)
}

func (c narrowConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n <= smallMTU {
		return n, err
	}
	c.logf("dropped a pod's reply of more than %d bytes (fault %s)", smallMTU, fault.SmallMTU)
	_, _ = io.Copy(io.Discard, c.Conn)
	return 0, io.EOF
}
