// Package simulator is an OpenStack cloud inside the process: Keystone, Nova,
// Neutron, Glance, Cinder, Octavia and Swift on loopback, seeded like
// hack/openstack-lab. The suite in hack/lab/contract holds it to the real one.
package simulator

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"sync"
	"time"
)

// The services, as Call.Service names them.
const (
	Keystone = "keystone"
	Nova     = "nova"
	Neutron  = "neutron"
	Glance   = "glance"
	Cinder   = "cinder"
	Octavia  = "octavia"
	Swift    = "swift"
)

// Options choose the cloud to simulate. The zero value is the default cloud.
type Options struct {
	// Shape is a comma-separated list of names from Shapes. Empty means amphora.
	Shape  string
	Delays Delays
	// Address is where the APIs listen, by default 127.0.0.1.
	Address netip.Addr
	// TokenLifetime is an hour unless set.
	TokenLifetime time.Duration
}

// Delays say how long the cloud takes. All but Call and Spawn are some tens of milliseconds when zero.
type Delays struct {
	Call         time.Duration // before every call is handled
	Server       time.Duration // to build, reboot or delete a server
	Spawn        time.Duration // from when a server has its host, ports and volumes until it is ACTIVE; none if zero
	Volume       time.Duration // to create or delete a volume
	LoadBalancer time.Duration // to create or delete a load balancer
	Update       time.Duration // to change a load balancer or one of its children
}

// Cloud is a running simulator. Its methods may be called from any goroutine.
type Cloud struct {
	traits        traits
	tokenLifetime time.Duration
	address       netip.Addr
	ports         []uint16
	urls          map[string]string
	routes        map[string]*http.ServeMux
	neutron       map[string]*neutronKind
	closers       []io.Closer
	caFile        string
	octet         int // this cloud owns 127.octet.0.0/16
	cloudsYAML    []byte
	lab, admin    string // project IDs
	traffic       traffic

	mu             sync.Mutex // guards what follows, and is held while a call takes effect
	closed         bool
	delays         Delays
	tables         map[string]*table
	deleted        map[string]time.Time // when each row that is gone was made
	tokens         map[string]*token
	quotas         map[string]doc       // by service and project
	plugged        []string             // port IDs, in the order in which servers got them
	containers     map[string]container // by account and name
	failingVolumes bool
	failingLBs     *regexp.Regexp
	failingServers *regexp.Regexp
	serverFault    string
	full           func(flavor, zone string) bool
	policy         policy
	quirks         quirks
}

// Start brings up a seeded cloud. Close it when done.
func Start(options Options) (*Cloud, error) {
	traits, err := parseShape(options.Shape)
	if err != nil {
		return nil, err
	}
	c := &Cloud{
		traits: traits, tokenLifetime: cmp.Or(options.TokenLifetime, time.Hour), address: cmp.Or(options.Address, netip.MustParseAddr("127.0.0.1")),
		urls: map[string]string{}, routes: map[string]*http.ServeMux{},
		tables: map[string]*table{}, deleted: map[string]time.Time{}, tokens: map[string]*token{}, quotas: map[string]doc{},
	}
	c.SetDelays(options.Delays)
	c.routeKeystone()
	c.routeNova()
	c.routeNeutron()
	c.routeGlance()
	c.routeCinder()
	c.routeOctavia()
	c.routeSwift()
	if err := c.start(); err != nil {
		c.Close()
		return nil, fmt.Errorf("start the simulator: %w", err)
	}
	return c, nil
}

func (c *Cloud) start() error {
	if err := c.claimRange(); err != nil {
		return err
	}
	if err := c.listen(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if no := attempt(c.system().seed); no != nil {
		return errors.New(no.message)
	}
	return nil
}

// CloudsYAML defines the clouds lab, lab-password and lab-admin.
func (c *Cloud) CloudsYAML() []byte { return append([]byte(nil), c.cloudsYAML...) }

// Ports lists the ports on which the APIs listen.
func (c *Cloud) Ports() []uint16 { return c.ports }

// Slot orders a server's ports as its hypervisor would. No API shows that.
func (c *Cloud) Slot(portID string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Index(c.plugged, portID)
}

// ProjectID is the ID of the project lab.
func (c *Cloud) ProjectID() string { return c.lab }

// Close stops the cloud and gives up its addresses.
func (c *Cloud) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	for i := range c.closers {
		_ = c.closers[len(c.closers)-1-i].Close()
	}
	if c.caFile != "" {
		_ = os.Remove(c.caFile)
	}
}

// SetDelays changes the delays of work that begins from now on.
func (c *Cloud) SetDelays(d Delays) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.delays = Delays{
		Call:         d.Call,
		Spawn:        d.Spawn,
		Server:       cmp.Or(d.Server, 40*time.Millisecond),
		Volume:       cmp.Or(d.Volume, 20*time.Millisecond),
		LoadBalancer: cmp.Or(d.LoadBalancer, 60*time.Millisecond),
		Update:       cmp.Or(d.Update, 20*time.Millisecond),
	}
}

// The claim is an abstract socket, which the kernel frees however the process ends.
func (c *Cloud) claimRange() (err error) {
	for _, i := range rand.Perm(100) {
		var claim net.Listener
		claim, err = net.Listen("unix", fmt.Sprintf("@openstack-talos-simulator-127.%d", 100+i))
		if err == nil {
			c.octet, c.closers = 100+i, append(c.closers, claim)
			return nil
		}
	}
	return fmt.Errorf("no range from 127.100.0.0/16 to 127.199.0.0/16 is free: %w", err)
}

func (c *Cloud) listen() error {
	prefixes := map[string]string{
		Keystone: "/identity", Nova: "/compute", Neutron: "/networking", Glance: "/image", Cinder: "/volume", Octavia: "/load-balancer",
		Swift: "/swift",
	}
	if !c.traits.oddCatalog {
		for service := range prefixes {
			address, err := c.serve(c.front(service), nil)
			if err != nil {
				return err
			}
			c.urls[service] = "http://" + address
		}
		return nil
	}
	config, err := c.privateCA()
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	for service, prefix := range prefixes {
		handler := http.StripPrefix(prefix, c.front(service))
		mux.Handle(prefix, handler)
		mux.Handle(prefix+"/", handler)
	}
	address, err := c.serve(mux, config)
	for service, prefix := range prefixes {
		c.urls[service] = "https://" + address + prefix
	}
	return err
}

func (c *Cloud) serve(handler http.Handler, config *tls.Config) (address string, err error) {
	listener, err := net.Listen("tcp", netip.AddrPortFrom(c.address, 0).String())
	if err != nil {
		return "", err
	}
	c.ports = append(c.ports, listener.Addr().(*net.TCPAddr).AddrPort().Port())
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	if config != nil {
		listener = tls.NewListener(listener, config)
		server.ErrorLog = log.New(io.Discard, "", 0) // tests of a missing CA fail handshakes on purpose
	}
	c.closers = append(c.closers, server)
	go func() { _ = server.Serve(listener) }()
	return listener.Addr().String(), nil
}

// later does a service's background work, as admin, once the delay has passed.
func (c *Cloud) later(delay time.Duration, work func(*request)) {
	time.AfterFunc(delay, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !c.closed {
			work(c.system())
		}
	})
}
