package talos

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/google/uuid"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/kube"
	"github.com/openstack-talos/openstack-talos/hack/lab/packets"
)

// node is a server's disk, which lasts until the server is deleted.
type node struct {
	fleet  *Fleet
	server cloudview.Server

	version, schematic           string
	nextVersion, nextSchematic   string // what the next boot runs
	otherVersion, otherSchematic string // what a rollback brings

	config   config.Provider // nil in maintenance mode
	saved    config.Provider // what the next boot reads
	etcd     *etcdCluster    // whose data /var/lib/etcd holds
	memberID uint64
	stack    *stack // its own programs, where it has any
	uploaded []byte // by EtcdRecover

	kubeletCertificate kube.Certificate

	dark     bool // its config is invalid, or its disk is wiped
	boot     *boot
	offUntil time.Time
	said     map[string]string
}

// boot is what a node loses with its power.
type boot struct {
	id        string
	ctx       context.Context
	end       context.CancelFunc
	apid      *apid
	resources state.State
	published string
	synced    bool
	pulled    bool
	kubelet   *kube.Kubelet
	joined    *etcdCluster // the one that the kubelet belongs to
	revert    *time.Timer  // of a config applied in try mode
	rendering rendering
	logs      map[string][]string
	done      bool // every service has been up
	resetting bool

	candidate *stack // what would join etcd
	joining   bool
	joinBy    time.Time
	hadQuorum bool
	findsEtcd bool
	etcdEnded *service // set if etcd will not start by itself
	leaving   bool     // a reboot has begun
	cordoned  bool
}

func (f *Fleet) newNode(server cloudview.Server) *node {
	n := &node{fleet: f, server: server, version: DefaultVersion, said: map[string]string{}}
	if version := server.Hardware.OSVersion; minor(version) > 0 {
		n.version = "v" + strings.TrimPrefix(version, "v")
	}
	n.nextVersion, n.nextSchematic = n.version, server.Hardware.Schematic
	var err error
	n.saved, err = loadUserData(server.UserData, n.version)
	n.dark = !n.report("failed to load config via platform openstack", err)
	return n
}

// report tells the console and the lab's log when an obstacle appears or
// changes, and returns whether the way is clear.
func (n *node) report(topic string, err error) bool {
	if err == nil {
		delete(n.said, topic)
	} else if n.said[topic] != err.Error() {
		n.said[topic] = err.Error()
		n.say("%s: %s", topic, strings.Join(strings.Fields(err.Error()), " "))
	}
	return err == nil
}

func (n *node) say(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	n.fleet.opts.Logf("%s: %s", n.server.Name, line)
	n.fleet.opts.Console(n.server.ID, "[talos] "+line)
}

func (n *node) powerOn() {
	resources, err := newResources()
	if !n.report("failed to boot", err) {
		return
	}
	n.config, n.boot = n.saved, &boot{id: uuid.NewString(), resources: resources, logs: map[string][]string{}}
	n.version, n.schematic = n.nextVersion, n.nextSchematic
	n.boot.ctx, n.boot.end = context.WithCancel(context.Background())
	n.boot.apid = n.startAPID()
	if n.config == nil {
		n.say("entering maintenance service")
		n.report("failed to start the maintenance service", n.boot.apid.certify(nil, nil, []string{"maintenance-service.talos.dev"}))
		return
	}
	n.say("Talos %s boots as %s %s", n.version, n.config.Machine().Type(), n.hostname())
}

func (n *node) powerOff() {
	if n.boot == nil {
		return
	}
	n.fleet.opts.Logf("%s: off", n.server.Name)
	n.fleet.stopping.Go(n.boot.apid.server.Stop) // calls in flight may be waiting for the lock
	n.boot.end()
	n.stack.stop()
	if n.boot.kubelet != nil {
		n.boot.kubelet.Stop()
	}
	if n.boot.revert != nil {
		n.boot.revert.Stop()
	}
	n.boot = nil
	clear(n.said)
}

// host says what listens on a node that is on.
func (n *node) host() packets.Host {
	host := packets.Host{Services: map[uint16]packets.Opener{}}
	if n.boot.apid.tls.Load() != nil {
		host.Services[constants.ApidPort] = n.boot.apid.listener.Dial
	}
	if n.config == nil {
		return host
	}
	host.VIPs = n.heldVIPs()
	if open := n.apiServer(); open != nil {
		host.Services[uint16(n.config.Cluster().LocalAPIServerPort())] = open
	}
	if kubelet := n.boot.kubelet; kubelet != nil {
		host.Services[kube.KubeletPort], host.Proxy = kubelet.Open, kubelet
	}
	return host
}

// apiServer returns the way to the node's own API server, or nil.
func (n *node) apiServer() packets.Opener {
	switch {
	case n.stack == nil && !n.etcdHealthy(): // one of its own goes on listening without a quorum
		return nil
	case n.fleet.opts.NoKubernetes: // the port is open, and hangs up
		return func() (net.Conn, error) {
			client, server := net.Pipe()
			return client, server.Close()
		}
	case n.etcd.plane != nil && n.etcd.plane.Ready() && n.programs().api.Ready():
		return n.programs().api.Open
	}
	return nil
}

// outbound says why a server cannot reach a host outside the cloud. It dials nothing.
func (f *Fleet) outbound(serverID, host, protocol string, port uint16) error {
	addr, notAddress := netip.ParseAddr(host)
	if notAddress != nil && f.opts.Faults.Has(fault.NoDNS) {
		return fmt.Errorf("lookup %s on 127.0.0.53:53: server misbehaving", host)
	}
	if addr.IsPrivate() { // taken to be a server of the site's own
		return nil
	}
	return f.opts.Network.Outbound(serverID, protocol, port)
}

func (n *node) timeSyncDisabled() bool {
	sync := n.config.NetworkTimeSyncConfig()
	return sync != nil && sync.Disabled()
}

func (n *node) syncTime() {
	n.boot.synced = n.boot.synced || n.timeSyncDisabled()
	if n.boot.synced {
		return
	}
	servers, nts := []string{constants.DefaultNTPServer}, minor(n.version) >= 14
	if sync := n.config.NetworkTimeSyncConfig(); sync != nil && len(sync.Servers()) > 0 {
		servers, nts = sync.Servers(), false
	}
	spared, blocked := n.fleet.opts.Faults.Get(fault.NTPBlocked)
	var err error
	for _, server := range servers {
		err = n.fleet.outbound(n.server.ID, server, "udp", 123)
		if err == nil && blocked && server != spared[0] {
			err = errors.New("read udp: i/o timeout")
		}
		if err == nil && nts {
			err = n.fleet.outbound(n.server.ID, server, "tcp", 4460)
		}
		if err == nil {
			break
		}
		err = fmt.Errorf("server %q: %w", server, err)
	}
	n.boot.synced = n.report("time query error", err)
}

// puller returns a check, safe on any goroutine, of whether the node can pull images.
func (n *node) puller() func() error {
	fleet, id, registry := n.fleet, n.server.ID, "registry.k8s.io"
	for _, name := range []string{"*", registry} {
		if mirror := n.config.RegistryMirrorConfigs()[name]; mirror != nil && len(mirror.Endpoints()) > 0 {
			_, address, _ := strings.Cut(mirror.Endpoints()[0].Endpoint(), "://")
			registry = address[:strings.IndexAny(address+"/", ":/")]
		}
	}
	return func() error { return fleet.outbound(id, registry, "tcp", 443) }
}

// servicesCanStart reports whether etcd and the kubelet have their time and their images.
func (n *node) servicesCanStart() bool {
	if n.boot.synced && !n.boot.pulled {
		n.boot.pulled = n.report("failed to pull image", n.puller()())
		if n.boot.pulled {
			n.say("service[kubelet](Running): Started task kubelet")
		}
	}
	return n.boot.pulled
}

// endpoint returns the node's way to the cluster endpoint, safe on any goroutine.
func (n *node) endpoint() packets.Opener {
	network, id, url := n.fleet.opts.Network, n.server.ID, n.config.Cluster().Endpoint()
	port, _ := strconv.ParseUint(cmp.Or(url.Port(), "443"), 10, 16) // the config was validated
	addr, err := netip.ParseAddr(url.Hostname())
	for _, entry := range n.config.NetworkStaticHostConfig() {
		if slices.Contains(entry.Aliases(), url.Hostname()) {
			addr, err = netip.ParseAddr(entry.IP())
		}
	}
	targets := []netip.AddrPort{netip.AddrPortFrom(addr, uint16(port))}
	if err != nil { // the lab has no DNS, so a name is taken to lead to the control planes
		targets = nil
		for _, peer := range n.controlPlanes() {
			targets = append(targets, netip.AddrPortFrom(peer.address(), uint16(peer.config.Cluster().LocalAPIServerPort())))
		}
	}
	return func() (conn net.Conn, err error) {
		err = errors.New("no control plane runs")
		for _, target := range targets {
			conn, err = network.Dial(id, target)
			if err == nil {
				return conn, nil
			}
		}
		return nil, fmt.Errorf("cluster endpoint %s: %w", url.Host, err)
	}
}

func (n *node) reachEndpoint() error {
	conn, err := n.endpoint()()
	if err != nil {
		return err
	}
	return conn.Close()
}

// controlPlanes lists the running control planes that share this node's name and token.
func (n *node) controlPlanes() []*node {
	return slices.DeleteFunc(n.fleet.running(), func(peer *node) bool {
		return !peer.controlPlane() || peer.config.Machine().Security().Token() != n.config.Machine().Security().Token()
	})
}

func (n *node) reach(network *packets.Network, peer *node, addr netip.Addr, port uint16) error {
	return network.Reach(n.server.ID, peer.server.ID, "tcp", netip.AddrPortFrom(addr, port))
}

// trusted returns the authorities whose clients the node accepts, in PEM.
func (n *node) trusted() (pem []byte) {
	security := n.config.Machine().Security()
	if ca := security.IssuingCA(); ca != nil {
		pem = slices.Clone(ca.Crt)
	}
	for _, ca := range security.AcceptedCAs() {
		pem = append(pem, ca.Crt...)
	}
	return pem
}

// certify gives apid a certificate for the node's present names.
func (n *node) certify() {
	names, trusted := slices.Concat(n.ownNames(), n.config.Machine().Security().CertSANs()), n.trusted()
	if n.config.Machine().Features().KubernetesTalosAPIAccess().Enabled() {
		names = append(names, "talos", "talos.default")
	}
	if n.boot.apid.issuedFor == fmt.Sprint(names, string(trusted)) {
		return
	}
	signer, err := n, error(nil)
	if !n.controlPlane() {
		signer, err = n.findTrustd()
	}
	if err == nil {
		err = n.boot.apid.certify(signer.config.Machine().Security().IssuingCA(), trusted, names)
	}
	n.report("failed to sign API server CSR", err)
}

// asksKubernetesForTrustd is true of a worker without discovery, whose API therefore follows its kubelet's certificate.
func (n *node) asksKubernetesForTrustd() bool {
	return !n.controlPlane() && !n.config.Cluster().Discovery().Enabled()
}

// findTrustd looks at the endpoint's own address, and at whatever the Kubernetes API names, which also stands for the discovery service.
func (n *node) findTrustd() (*node, error) {
	endpointErr := n.reachEndpoint()
	err := cmp.Or(endpointErr, errors.New("no control plane accepts this node's token"))
	mayAsk := endpointErr == nil && (!n.asksKubernetesForTrustd() || n.kubeletCertificate.Valid(n.config) || n.fleet.opts.NoKubernetes)
	for _, peer := range n.controlPlanes() {
		known := mayAsk && peer.apiServer() != nil || slices.Contains(peer.ownNames(), n.config.Cluster().Endpoint().Hostname())
		if known && peer.boot.synced && bytes.Contains(n.trusted(), peer.config.Machine().Security().IssuingCA().Crt) {
			err = n.reach(n.fleet.opts.Network, peer, peer.address(), constants.TrustdPort)
			if err == nil {
				return peer, nil
			}
		}
	}
	return nil, err
}

func (n *node) runKubelet() {
	if !n.servicesCanStart() || n.boot.apid.tls.Load() == nil && !n.asksKubernetesForTrustd() || n.boot.rendering.kubelet == nil {
		return
	}
	cluster := n.kubernetes()
	if cluster == nil {
		return
	}
	machine := kube.Machine{
		Server: n.server, Name: n.nodeName(), IP: n.addressIn(n.config.Machine().Kubelet().NodeIP().ValidSubnets()),
		TalosVersion: n.version, Config: n.config, Network: n.fleet.opts.Network, API: n.apiServer(), Pull: n.puller(),
		BootID: n.boot.id, Cordoned: n.boot.cordoned, StaticPods: n.staticPods(), Certificate: &n.kubeletCertificate,
	}
	machine.APIServerReady = machine.API != nil
	if machine.API == nil {
		machine.API = n.endpoint()
	}
	if n.boot.kubelet != nil && n.boot.joined != cluster { // the old one is gone, or this node began its own
		n.boot.kubelet.Stop()
		n.boot.kubelet, machine.Registered = nil, !n.controlPlane()
	}
	n.boot.joined = cluster
	var err error
	switch {
	case !machine.IP.IsValid():
		err = errors.New("no suitable node IP found, please make sure .machine.kubelet.nodeIP filters are correct")
	case n.boot.kubelet != nil:
		n.boot.kubelet.Configure(machine)
	default:
		n.boot.kubelet, err = cluster.plane.StartKubelet(machine)
	}
	n.report("failed to start the kubelet", err)
}

// kubernetes returns the cluster that this node's kubelet trusts, once its API is up.
func (n *node) kubernetes() *etcdCluster {
	for _, cluster := range slices.Concat([]*etcdCluster{n.etcd}, n.fleet.clusters) {
		if cluster == nil || cluster.plane == nil || len(cluster.up()) == 0 {
			continue
		}
		// A restored copy has its original's CA, and a kubelet reaches only the one behind its own endpoint.
		own, other := n.config.Cluster(), cluster.config.Cluster()
		if own.Name() != "" && own.Name() != other.Name() && cluster != n.etcd {
			continue
		}
		if bytes.Contains(kube.TrustedCAs(n.config), cluster.config.Cluster().IssuingCA().Crt) {
			if !cluster.plane.Ready() {
				return nil
			}
			return cluster
		}
	}
	return nil
}
