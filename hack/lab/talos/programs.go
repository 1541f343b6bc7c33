package talos

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config"

	"github.com/openstack-talos/openstack-talos/hack/lab/etcd"
	"github.com/openstack-talos/openstack-talos/hack/lab/kube"
)

// stack is a real etcd member and the API server that uses it.
type stack struct {
	name       string
	member     *etcd.Member
	stopMember context.CancelFunc // nil while it is stopped
	api        *kube.APIServer
}

func (c *etcdCluster) logDir(f *Fleet) string {
	return filepath.Join(f.opts.LogDir, "cluster-"+strconv.Itoa(c.number))
}

func (c *etcdCluster) newStack(n *node) (*stack, error) {
	f, s := n.fleet, &stack{name: "shared"}
	if f.opts.OwnMembers {
		s.name = n.hostname()
	}
	dir, err := os.MkdirTemp(f.opts.Dir, "etcd")
	if err != nil {
		return nil, err
	}
	s.member, err = etcd.New(etcd.Options{
		Name: s.name, Dir: dir, Log: filepath.Join(c.logDir(f), "etcd-"+s.name+".log"), CA: n.config.Cluster().Etcd().CA(),
		Alone: !f.opts.OwnMembers, Voter: c.voter.Load, Changed: f.settleSoon, Logf: f.opts.Logf,
	})
	return s, err
}

func (s *stack) stop() {
	if s == nil || s.stopMember == nil {
		return
	}
	if s.api != nil {
		s.api.Stop()
	}
	s.stopMember()
	s.stopMember, s.api = nil, nil
}

// programs returns the stack that serves a node which has etcd's data, or nil without Kubernetes.
func (n *node) programs() *stack {
	if n.stack != nil || n.etcd == nil {
		return n.stack
	}
	return n.etcd.shared
}

// joinAsLearner makes one attempt in the background. The member promotes itself once it runs.
func (n *node) joinAsLearner(c *etcdCluster, voter *etcd.Member) {
	f, boot := n.fleet, n.boot
	if boot.candidate == nil {
		programs, err := c.newStack(n)
		if !n.report(waitingToJoin, err) {
			return
		}
		boot.candidate = programs
	}
	boot.joining = true
	f.stopping.Go(func() {
		id, err := boot.candidate.member.Join(boot.ctx, voter)
		if err != nil {
			pause(boot.ctx, 250*time.Millisecond)
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		boot.joining = false
		if n.boot == boot && n.etcd == nil && n.report(waitingToJoin, err) {
			n.stack, boot.candidate = boot.candidate, nil
			c.add(n, id)
			n.say("joined etcd as a learner")
			f.settle()
		}
	})
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// observe takes the leader and the healthy members from what each says of itself.
func (c *etcdCluster) observe() {
	c.leader, c.healthy = nil, nil
	for i, m := range c.members {
		n := m.node
		if !n.runsEtcd(c) || m.id != n.memberID {
			continue
		}
		if state := n.stack.member.Seen(); state.Healthy() {
			c.members[i].id, n.memberID = state.ID, state.ID // the first member's is not known before it runs
			c.healthy = append(c.healthy, n)
			if state.Leader == state.ID {
				c.leader = n
				c.voter.Store(n.stack.member)
			}
		}
	}
}

// runPrograms starts and stops the real programs to match the nodes.
func (c *etcdCluster) runPrograms(f *Fleet) {
	if !slices.ContainsFunc(c.members, func(m member) bool { return f.nodes[m.node.server.ID] == m.node && m.node.etcd == c }) {
		c.shared.stop()
		if c.plane != nil {
			f.stopping.Go(c.plane.Close)
			c.plane = nil
		}
		return
	}
	up := c.up()
	if len(up) == 0 {
		return
	}
	first := up[0]
	c.config = first.config
	c.speaker.Store(first.server.ID)
	if !first.report("failed to start Kubernetes", c.runPlane(f)) {
		return
	}
	if c.shared != nil {
		first.report("failed to start kube-apiserver", c.runStack(f, c.shared, c.config, first.controlPlanes()))
		return
	}
	for _, n := range f.nodes {
		if slices.Contains(up, n) {
			n.report("failed to start kube-apiserver", c.runStack(f, n.stack, n.config, []*node{n}))
		} else if n.etcd == c {
			n.stack.stop()
		}
	}
}

func (c *etcdCluster) runPlane(f *Fleet) (err error) {
	if c.plane != nil {
		c.plane.Configure(c.config)
		return nil
	}
	c.plane, err = kube.Start(kube.Options{
		Dir: filepath.Join(f.opts.Dir, strconv.Itoa(c.number)), LogDir: c.logDir(f),
		Config: c.config, Several: f.opts.OwnMembers, Faults: f.opts.Faults, Controller: f.opts.Controller, Logf: f.opts.Logf,
		Dial:    func(to netip.AddrPort) (net.Conn, error) { return f.opts.Network.Dial(c.speaker.Load().(string), to) },
		Changed: f.settleSoon,
	})
	return err
}

// runStack starts the API server once its member is healthy, and restarts it when its pod changes.
func (c *etcdCluster) runStack(f *Fleet, s *stack, cfg config.Provider, serves []*node) (err error) {
	if s.stopMember == nil {
		var ctx context.Context
		ctx, s.stopMember = context.WithCancel(context.Background())
		f.stopping.Go(func() { s.member.Run(ctx) })
	}
	if s.api != nil && !s.api.Follows(cfg) {
		f.opts.Logf("%s: kube-apiserver restarts", s.name)
		s.api.Stop()
		s.api = nil
	}
	if s.api != nil {
		return s.api.SetNames(apiServerNames(serves))
	}
	if s.member.Seen().Healthy() {
		s.api, err = c.plane.StartAPIServer(s.name, cfg, apiServerNames(serves), s.member.ClientURL)
	}
	return err
}

// apiServerNames joins the names that each of these nodes' own API server would have.
func apiServerNames(nodes []*node) []string {
	names := []string{"localhost", "127.0.0.1", "kubernetes", "kubernetes.default", "kubernetes.default.svc"}
	for _, n := range nodes {
		cluster := n.config.Cluster()
		names = slices.Concat(names, n.ownNames(), cluster.CertSANs(),
			[]string{cluster.Endpoint().Hostname(), "kubernetes.default.svc." + cluster.Network().DNSDomain()})
		addrs, _ := cluster.Network().APIServerIPs() // the config was validated
		for _, addr := range addrs {
			names = append(names, fmt.Sprint(addr))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
