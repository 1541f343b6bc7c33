package packets

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
)

func (w world) balancerAt(network string, addr netip.Addr) *cloudview.LoadBalancer {
	for i := range w.LoadBalancers {
		if lb := &w.LoadBalancers[i]; lb.NetworkID == network && lb.Address == addr {
			return lb
		}
	}
	return nil
}

// flow is one client's connection through a listener.
type flow struct {
	world
	lb       *cloudview.LoadBalancer
	listener cloudview.Listener
	client   netip.Addr
	ovn      bool
}

func (w world) balance(lb *cloudview.LoadBalancer, client netip.Addr, port uint16) (Opener, error) {
	if !lb.Up || lb.Status != "ACTIVE" && lb.Status != "PENDING_UPDATE" {
		return nil, fmt.Errorf("%w: load balancer %s is %s or disabled", ErrRefused, lb.Name, lb.Status)
	}
	i := slices.IndexFunc(lb.Listeners, func(l cloudview.Listener) bool {
		return l.Up && l.Status != "ERROR" && l.Port == port && l.Protocol != "UDP"
	})
	if i < 0 {
		return nil, fmt.Errorf("%w: load balancer %s has no listener on port %d", ErrRefused, lb.Name, port)
	}
	f := flow{w, lb, lb.Listeners[i], client, lb.Provider == "ovn"}
	// OVN puts a load balancer on routers, and on no network that has a physical one behind it.
	physical := slices.ContainsFunc(w.Networks, func(n cloudview.Network) bool { return n.ID == lb.NetworkID && n.Physical != "" })
	if f.ovn && physical && len(w.routers(lb.NetworkID)) == 0 {
		return nil, fmt.Errorf("%w: OVN has attached load balancer %s to nothing", ErrDropped, lb.Name)
	}
	if f.ovn {
		return f.open, f.anyAdmits()
	}
	allowed := f.listener.AllowedCIDRs
	if len(allowed) > 0 && !slices.ContainsFunc(allowed, func(cidr string) bool { return cloudview.Covers(cidr, client) }) {
		return nil, fmt.Errorf("%w: allowed_cidrs of load balancer %s port %d leave out %s", ErrDropped, lb.Name, port, client)
	}
	return f.open, nil
}

// anyAdmits says why no member would answer. OVN only rewrites addresses, so
// it is the member that completes the client's handshake, or fails to.
func (f flow) anyAdmits() error {
	err := fmt.Errorf("%w: load balancer %s has no members", ErrRefused, f.lb.Name)
	for _, member := range f.listener.Members {
		_, err = f.toMember(member, member.Port, f.client)
		if err == nil {
			break
		}
	}
	return err
}

func (f flow) open() (net.Conn, error) {
	var healthy []cloudview.Member
	err := fmt.Errorf("%w: the pool has no enabled members", ErrRefused)
	for _, member := range f.listener.Members {
		if !member.Up || member.Weight == 0 {
			continue
		}
		if failure := f.monitor(member); failure != nil {
			// The client is turned away at once, whatever befell the probe.
			err = fmt.Errorf("%w: the monitor finds every member down, as %s: %s", ErrRefused, member.Address, failure.Error())
			continue
		}
		healthy = append(healthy, member)
	}
	counter, _ := f.turns.LoadOrStore(f.listener.ID, new(atomic.Int64))
	turn := int(counter.(*atomic.Int64).Add(1))
	for i := range healthy {
		member := healthy[(turn+i)%len(healthy)]
		var conn net.Conn
		conn, err = f.connect(member)
		if err == nil {
			return conn, nil
		}
		if f.ovn || errors.Is(err, ErrDropped) { // only HAProxy tries another member, and at once only after a reset
			break
		}
	}
	return nil, fmt.Errorf("load balancer %s port %d: %w", f.lb.Name, f.listener.Port, err)
}

func (f flow) connect(member cloudview.Member) (net.Conn, error) {
	source := f.client
	if !f.ovn {
		source = f.amphora(member)
	}
	open, err := f.toMember(member, member.Port, source)
	if err != nil {
		return nil, err
	}
	conn, err := open()
	if err != nil || f.ovn {
		return conn, err
	}
	limit := time.Duration(min(cmp.Or(f.listener.ClientTimeout, 50000), cmp.Or(f.listener.MemberTimeout, 50000))) * time.Millisecond
	return &idleConn{conn, limit, time.AfterFunc(limit, func() {
		f.logf("load balancer %s port %d cut a connection that was idle for %s", f.lb.Name, f.listener.Port, limit)
		_ = conn.Close()
	})}, nil
}

func (f flow) toMember(member cloudview.Member, port uint16, source netip.Addr) (Opener, error) {
	network, ok := f.inside(cmp.Or(f.Subnet(member.SubnetID).NetworkID, f.lb.NetworkID), member.Address)
	if !ok {
		return nil, fmt.Errorf("%w: no route to member %s", ErrRefused, member.Address)
	}
	return f.deliver(network, source, netip.AddrPortFrom(member.Address, port))
}

// amphora returns the address that a member sees: that of the amphora's own
// port, which is in none of the user's groups, and not the VIP.
func (f flow) amphora(member cloudview.Member) netip.Addr {
	subnet := f.Subnet(member.SubnetID)
	network := cmp.Or(subnet.NetworkID, f.lb.NetworkID)
	for _, vrrp := range f.Ports {
		if vrrp.NetworkID != f.lb.NetworkID || !strings.HasPrefix(vrrp.Name, "octavia-lb-vrrp-") || !vrrp.Paired(f.lb.Address) {
			continue
		}
		for _, port := range append([]*cloudview.Port{&vrrp}, f.PortsOf(vrrp.DeviceID)...) {
			if port.NetworkID == network && len(port.FixedIPs) > 0 {
				return port.FixedIPs[0].Address
			}
		}
	}
	// The cloud shows no such port, so take an address of that subnet that no port has.
	if subnet.CIDR.IsValid() {
		return subnet.CIDR.Masked().Addr()
	}
	return f.lb.Address
}

// monitor probes a member now, so its verdict never lags as a real one does.
func (f flow) monitor(member cloudview.Member) error {
	m := f.listener.Monitor
	if m == nil || m.Type == "PING" {
		return nil
	}
	var source netip.Addr // OVN's probes bypass security groups
	if !f.ovn {
		source = f.amphora(member)
	}
	open, err := f.toMember(member, cmp.Or(member.MonitorPort, member.Port), source)
	if err != nil || m.Type != "HTTP" && m.Type != "HTTPS" {
		return err
	}
	status, err := Probe(open, strings.ToLower(m.Type), m.Path)
	if err != nil {
		return err
	}
	for codes := range strings.SplitSeq(cmp.Or(m.Codes, "200"), ",") {
		low, high, _ := strings.Cut(strings.TrimSpace(codes), "-")
		if code := strconv.Itoa(status); low <= code && code <= cmp.Or(high, low) {
			return nil
		}
	}
	return fmt.Errorf("the %s probe got status %d", m.Type, status)
}

// Probe sends one GET, with scheme "http" or "https", and returns its status.
func Probe(open Opener, scheme, path string) (int, error) {
	client := http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return open() },
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // neither HAProxy nor the kubelet checks
		DisableKeepAlives: true,
	}}
	reply, err := client.Get(scheme + "://localhost/" + strings.TrimPrefix(path, "/")) //nolint:noctx // bounded by the timeout
	if err != nil {
		return 0, err
	}
	return reply.StatusCode, reply.Body.Close()
}

// idleConn is closed by its timer unless data keeps moving.
type idleConn struct {
	net.Conn
	limit time.Duration
	timer *time.Timer
}

func (c *idleConn) Read(p []byte) (int, error)  { return c.moved(c.Conn.Read(p)) }
func (c *idleConn) Write(p []byte) (int, error) { return c.moved(c.Conn.Write(p)) }

func (c *idleConn) moved(n int, err error) (int, error) {
	if err == nil {
		c.timer.Reset(c.limit)
	}
	return n, err
}

func (c *idleConn) Close() error {
	c.timer.Stop()
	return c.Conn.Close()
}
