package packets

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// forwarders are the real sockets on the cloud's loopback addresses.
type forwarders struct {
	mu      sync.Mutex
	open    map[netip.AddrPort]*forwarder
	said    map[netip.AddrPort]string
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

type forwarder struct {
	*net.TCPListener
	deaf bool
}

// localhost is the source of a connection whose client chose none.
func localhost() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// apiPorts are those of Kubernetes and Talos.
func apiPorts() []uint16 { return []uint16{6443, 50000} }

// exposed lists the loopback addresses and ports behind which something listens.
func (w world) exposed() []netip.AddrPort {
	var addrs []netip.Addr
	for _, ip := range w.FloatingIPs {
		addrs = append(addrs, ip.Address)
	}
	for _, port := range w.Ports {
		for _, ip := range port.FixedIPs {
			addrs = append(addrs, ip.Address)
		}
	}
	for _, host := range w.hosts {
		addrs = append(addrs, host.VIPs...)
	}
	for _, lb := range w.LoadBalancers {
		addrs = append(addrs, lb.Address)
	}
	var exposed []netip.AddrPort
	for _, addr := range addrs {
		if addr.IsLoopback() {
			for _, port := range w.portsBehind(addr) {
				exposed = append(exposed, netip.AddrPortFrom(addr, port))
			}
		}
	}
	return exposed
}

func (w world) portsBehind(addr netip.Addr) (ports []uint16) {
	network, _, to, err := w.carry(origin{addr: localhost()}, netip.AddrPortFrom(addr, 0))
	if err != nil {
		return nil
	}
	if lb := w.balancerAt(network, to.Addr()); lb != nil {
		for _, listener := range lb.Listeners {
			ports = append(ports, listener.Port)
		}
	} else if port, err := w.holder(network, to.Addr()); err == nil {
		host := w.hosts[port.DeviceID]
		ports = slices.Collect(maps.Keys(host.Services))
		if host.Dial != nil {
			ports = apiPorts()
		}
		if host.Proxy != nil {
			ports = append(ports, host.Proxy.Ports()...)
		}
	} else if errors.Is(err, ErrDropped) { // which port hardly matters, but the log should say why
		ports = apiPorts()
	}
	return ports
}

// Listen opens and closes forwarders to match the layout.
func (n *Network) Listen() {
	f := &n.forwarders
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx == nil {
		f.open, f.said = map[netip.AddrPort]*forwarder{}, map[netip.AddrPort]string{}
		f.ctx, f.stop = context.WithCancel(context.Background())
	}
	w := n.view()
	wanted := map[netip.AddrPort]bool{}
	for _, addr := range w.exposed() {
		_, verdict := w.route(origin{addr: localhost()}, addr)
		if !errors.Is(verdict, ErrRefused) && f.ctx.Err() == nil {
			wanted[addr] = true
			verdict = errors.Join(verdict, n.listen(addr, errors.Is(verdict, ErrDropped)))
		}
		if verdict == nil {
			delete(f.said, addr)
		} else if f.said[addr] != verdict.Error() {
			f.said[addr] = verdict.Error()
			n.logf("connections from %s to %s: %v", localhost(), addr, verdict)
		}
	}
	for addr, listener := range f.open {
		if !wanted[addr] {
			_ = listener.Close()
			delete(f.open, addr)
		}
	}
}

func (n *Network) listen(addr netip.AddrPort, deaf bool) error {
	f := &n.forwarders
	if f.open[addr] == nil {
		var sockets net.ListenConfig
		sockets.SetMultipathTCP(false) // Go's default, whose sockets take no signature key
		socket, err := sockets.Listen(f.ctx, "tcp4", addr.String())
		if err != nil {
			return err
		}
		listener := socket.(*net.TCPListener)
		f.open[addr] = &forwarder{TCPListener: listener}
		f.running.Go(func() {
			for {
				conn, err := listener.AcceptTCP()
				if err != nil {
					return
				}
				f.running.Go(func() { n.forward(conn, addr) })
			}
		})
	}
	return f.open[addr].setDeaf(deaf)
}

// setDeaf has the kernel discard packets from localhost before it answers
// them, so that not even the handshake succeeds. It demands a TCP signature of
// that peer, as a socket filter takes a capability on newer kernels.
func (f *forwarder) setDeaf(deaf bool) error {
	if f.deaf == deaf {
		return nil
	}
	f.deaf = deaf
	// The address is a sockaddr_in, whose port comes first. An empty key removes the demand.
	signature := unix.TCPMD5Sig{Addr: unix.SockaddrStorage{Family: unix.AF_INET}}
	copy(signature.Addr.Data[2:], localhost().AsSlice())
	if deaf {
		signature.Keylen = 1
	}
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = raw.Control(func(fd uintptr) {
		failure = unix.SetsockoptTCPMD5Sig(int(fd), unix.IPPROTO_TCP, unix.TCP_MD5SIG, &signature)
	})
	return errors.Join(err, failure)
}

func (n *Network) forward(client *net.TCPConn, to netip.AddrPort) {
	defer func() { _ = client.Close() }()
	defer context.AfterFunc(n.forwarders.ctx, func() { _ = client.Close() })()
	source := client.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	open, err := n.view().route(origin{addr: source}, to)
	if err == nil {
		var backend net.Conn
		backend, err = open()
		if err == nil {
			Splice(client, backend)
			return
		}
	}
	n.logf("connection from %s to %s: %v", source, to, err)
	if open != nil && errors.Is(err, ErrDropped) { // lost behind a peer that did answer the handshake
		_, _ = io.Copy(io.Discard, client)
	}
	_ = client.SetLinger(0) // makes Close send a reset
}

// Splice copies both ways until either side ends, then closes both.
func Splice(a, b net.Conn) {
	var copying sync.WaitGroup
	for _, pair := range [][2]net.Conn{{a, b}, {b, a}} {
		copying.Go(func() {
			_, _ = io.Copy(pair[0], pair[1])
			_, _ = a.Close(), b.Close()
		})
	}
	copying.Wait()
}

// Close ends every forwarder and connection.
func (n *Network) Close() {
	n.Listen()
	n.forwarders.stop()
	n.Listen() // wants nothing once stopped
	n.forwarders.running.Wait()
}
