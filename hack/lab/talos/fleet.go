// Package talos stands in for Talos Linux on every running server of a cloud.
package talos

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
	"github.com/openstack-talos/openstack-talos/hack/lab/kube"
	"github.com/openstack-talos/openstack-talos/hack/lab/packets"
)

// Options configure a Fleet.
type Options struct {
	Dir, LogDir  string
	NoKubernetes bool
	OwnMembers   bool
	Installer    func(image string) (schematic, version string, err error)
	Extensions   func(schematic string) ([]string, error)
	Network      *packets.Network
	Faults       *fault.Set
	Controller   *kube.Controller
	Console      func(serverID, line string)
	Logf         func(string, ...any)
}

// Call is a Talos API call that has reached the node it was meant for.
type Call struct {
	Server  string // the server's name
	Method  string // such as "Bootstrap", or "Get" for a COSI resource
	Request proto.Message
	Write   bool // it can change the node
}

// Interceptor stands around a call. The call takes effect when it runs next,
// and the client gets the error that it returns in place of a reply.
type Interceptor func(call Call, next func() error) error

// Fleet is all the nodes of one lab. One lock guards them and their etcd clusters.
type Fleet struct {
	opts     Options
	stopping sync.WaitGroup
	// unsettled is set while a call of settleSoon waits, and lag is how long it does.
	unsettled atomic.Bool
	lag       atomic.Int64

	mu          sync.Mutex
	closed      bool
	snapshot    *cloudview.Snapshot
	nodes       map[string]*node // by server ID
	clusters    []*etcdCluster   // every one ever bootstrapped
	interceptor Interceptor
}

// New returns a fleet with no nodes.
func New(opts Options) *Fleet {
	return &Fleet{opts: opts, snapshot: &cloudview.Snapshot{}, nodes: map[string]*node{}}
}

// Intercept puts interceptor around every later call; nil removes it.
func (f *Fleet) Intercept(interceptor Interceptor) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.interceptor = interceptor
}

// EtcdClusters counts the etcd clusters ever bootstrapped by nodes of the Talos cluster with that name.
func (f *Fleet) EtcdClusters(clusterName string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	count := 0
	for _, cluster := range f.clusters {
		if cluster.config.Cluster().Name() == clusterName {
			count++
		}
	}
	return count
}

// Update boots, stops and discards nodes to match the cloud.
func (f *Fleet) Update(snapshot *cloudview.Snapshot) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.closed {
		f.snapshot = snapshot
		f.lag.Store(int64(snapshot.Lag()))
		f.settle()
	}
}

// Settle moves every node as far as it can go now.
func (f *Fleet) Settle() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.settle()
}

// settleSoon settles in the background, once for all who ask meanwhile.
func (f *Fleet) settleSoon() {
	if !f.unsettled.Swap(true) {
		time.AfterFunc(time.Duration(f.lag.Load()), func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.unsettled.Store(false)
			f.settle()
		})
	}
}

// Close stops every node and program.
func (f *Fleet) Close() {
	f.mu.Lock()
	f.snapshot = &cloudview.Snapshot{}
	f.settle()
	f.closed = true
	f.mu.Unlock()
	f.stopping.Wait()
}

func (f *Fleet) sorted() []*node {
	return slices.SortedFunc(maps.Values(f.nodes), func(a, b *node) int {
		return cmp.Or(strings.Compare(a.server.Name, b.server.Name), strings.Compare(a.server.ID, b.server.ID))
	})
}

// running lists the nodes that are on and have a config.
func (f *Fleet) running() []*node {
	return slices.DeleteFunc(f.sorted(), func(n *node) bool { return n.boot == nil || n.config == nil })
}

// settle takes the stages in the order of a boot. The network is told after
// each, since the next one dials what the last one started.
func (f *Fleet) settle() {
	if f.closed {
		return
	}
	f.power()
	for _, stage := range []func(*node){(*node).render, (*node).syncTime, (*node).joinEtcd, (*node).certify, (*node).runKubelet} {
		f.elect()
		for _, n := range f.running() {
			stage(n)
		}
	}
	f.elect()
	for _, n := range f.running() {
		n.publish()
	}
	f.opts.Network.Listen()
}

func (f *Fleet) power() {
	present := map[string]bool{}
	hung, anyHung := f.opts.Faults.Get(fault.NodeHung)
	for _, server := range f.snapshot.Servers {
		present[server.ID] = true
		n := f.nodes[server.ID]
		if n == nil && server.Status != "ACTIVE" {
			continue
		}
		if n == nil {
			n = f.newNode(server)
			f.nodes[server.ID] = n
		}
		n.server = server
		hangs := anyHung && (strings.Contains(server.Name, hung[0]) || server.ID == hung[0])
		// Nova calls a server ACTIVE for as long as it uploads the disk of one that it has shut down for shelving.
		on := (server.Status == "ACTIVE" || server.Status == "MIGRATING") && !hangs && !strings.HasPrefix(server.TaskState, "shelving_")
		if !on {
			n.powerOff()
		}
		if on && n.boot == nil && !n.dark && !time.Now().Before(n.offUntil) {
			n.powerOn()
		}
	}
	for id, n := range f.nodes {
		if !present[id] {
			n.powerOff()
			delete(f.nodes, id)
		}
	}
}

// elect works out which etcd members are healthy, then shows the network what listens where.
func (f *Fleet) elect() {
	hosts := map[string]packets.Host{}
	for id, n := range f.nodes {
		if n.boot != nil {
			hosts[id] = packets.Host{}
		}
	}
	// Quorum needs only to know who is on; a private view keeps clients from seeing these bare hosts.
	view := packets.New(f.opts.Logf)
	view.Set(f.snapshot, hosts)
	for _, cluster := range f.clusters {
		cluster.elect(f, view)
	}
	for id := range hosts {
		hosts[id] = f.nodes[id].host()
	}
	f.opts.Network.Set(f.snapshot, hosts)
}
