package kube

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"github.com/openstack-talos/openstack-talos/hack/lab/packets"
)

// KubeletPort is where a kubelet serves logs.
const KubeletPort = 10250

func (c *ControlPlane) egressSocket() string { return filepath.Join(c.opts.Dir, "egress") }

// serveEgress starts a proxy that reaches the lab's kubelets and nothing else.
// The API server's egress selector names its socket, and every program's
// environment its TCP port.
func (c *ControlPlane) serveEgress() error {
	var sockets net.ListenConfig
	port, err := sockets.Listen(c.ctx, "tcp4", netip.AddrPortFrom(c.api.Addr(), 0).String())
	if err != nil {
		return err
	}
	c.proxy = netip.MustParseAddrPort(port.Addr().String())
	serve(c.ctx, port, http.HandlerFunc(c.egress))
	socket, err := sockets.Listen(c.ctx, "unix", c.egressSocket())
	if err != nil {
		return err
	}
	serve(c.ctx, socket, http.HandlerFunc(c.egress))
	return nil
}

func (c *ControlPlane) egress(w http.ResponseWriter, r *http.Request) {
	to, err := netip.ParseAddrPort(r.RequestURI)
	if r.Method != http.MethodConnect || err != nil || to.Port() != KubeletPort && to != c.proxy {
		c.opts.Logf("a Kubernetes program was kept from reaching %s", r.RequestURI)
		http.Error(w, "the lab dials only loopback", http.StatusForbidden)
		return
	}
	open := c.opts.Dial
	if to == c.proxy { // the API server obeys both settings, one inside the other
		open = dial
	}
	if err := connect(w, to, open); err != nil {
		c.opts.Logf("kube-apiserver cannot reach the kubelet at %s: %v", to, err)
	}
}

// servePodEgress starts a proxy that carries a pod's connections into the cloud's network, from its node's address.
func (c *container) servePodEgress(ctx context.Context) (netip.AddrPort, error) {
	plane := c.kubelet.plane
	listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(plane.api.Addr(), 0)))
	if err != nil {
		return netip.AddrPort{}, err
	}
	serve(ctx, listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		to, err := netip.ParseAddrPort(r.RequestURI)
		if r.Method != http.MethodConnect || err != nil {
			plane.opts.Logf("pod %s/%s was kept from reaching %s", c.pod.Namespace, c.pod.Name, r.Host)
			http.Error(w, "the lab dials only loopback", http.StatusForbidden)
			return
		}
		m := c.kubelet.machine.Load()
		err = connect(w, to, func(to netip.AddrPort) (net.Conn, error) { return m.Network.Dial(m.Server.ID, to) })
		if err != nil {
			plane.opts.Logf("pod %s/%s cannot reach %s: %v", c.pod.Namespace, c.pod.Name, to, err)
		}
	}))
	return netip.MustParseAddrPort(listener.Addr().String()), nil
}

// connect answers a proxy's CONNECT.
func connect(w http.ResponseWriter, to netip.AddrPort, open func(netip.AddrPort) (net.Conn, error)) error {
	peer, err := open(to)
	if err != nil {
		http.Error(w, err.Error(), http.StatusGatewayTimeout)
		return err
	}
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return errors.Join(err, peer.Close())
	}
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n") // a failure ends Splice too
	packets.Splice(client, peer)
	return nil
}

// serve answers HTTP in the background until ctx ends.
func serve(ctx context.Context, listener net.Listener, handler http.Handler) {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
}

func inMemory() *bufconn.Listener { return bufconn.Listen(32 << 10) }

// serveText answers every request with one status and text, without a socket.
func serveText(ctx context.Context, answer func() (int, string)) packets.Opener {
	listener := inMemory()
	serve(ctx, listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		status, text := answer()
		w.WriteHeader(status)
		_, _ = io.WriteString(w, text)
	}))
	return listener.Dial
}
