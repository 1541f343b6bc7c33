//go:build linux

package infra

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/imagedata"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/portsecurity"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

// site is a simulated cloud with a running cluster that scales: a control plane, and the pool w with one fixed worker.
type site struct {
	*testing.T
	simulated.Cloud
	project  Project
	desired  *Desired
	pool     *Pool
	template Template
	small    Flavor
	// empty is the project without the cluster.
	empty string
}

// newSite builds the cluster by a plan, after the edits.
func newSite(t *testing.T, shape string, edits ...func(*site)) *site {
	t.Parallel()
	s := &site{T: t, Cloud: simulated.Start(t, shape)}
	ctx := t.Context()
	s.project = Project{Session: s.Restricted, Owner: owner.ID{Name: "demo", ClusterID: "0123456789ab"}}
	image := must.Get(images.Create(ctx, s.project.Image, images.CreateOpts{Name: "talos", DiskFormat: "raw", ContainerFormat: "bare"}).Extract())(t)
	must.Succeed(t, imagedata.Upload(ctx, s.project.Image, image.ID, strings.NewReader("disk")).ExtractErr())
	s.small = must.Get(s.fleet().FindFlavor(ctx, "m1.small"))(t)
	suffixes := 0
	s.desired = &Desired{
		Spec:     &spec.Cluster{Name: "demo", Network: spec.Network{CIDR: "10.0.0.0/22"}, Controller: spec.Controller{OwnNodePools: true}},
		Endpoint: Endpoint{Mode: spec.ModeDirect, Backend: BackendNode}, Versions: Versions{"v1.13.9", "1.35.0", "v1.13"},
		UserData: func(*Node, Addresses) ([]byte, error) { return []byte("a config"), nil },
		NewSuffix: func() string {
			suffixes++
			return fmt.Sprint("fixed", suffixes)
		},
	}
	for i, name := range []string{spec.ControlPlanePool, "w"} {
		s.pool = &Pool{
			NodePool: spec.NodePool{Name: name, ControlPlane: i == 0, Count: 1, Machine: spec.Machine{AntiAffinity: spec.AntiAffinitySoft}},
			FlavorID: s.small.ID, Image: &Image{ID: image.ID}, Settings: map[string]string{"flavor": "m1.small"},
		}
		s.desired.Pools = append(s.desired.Pools, s.pool)
	}
	for _, edit := range edits {
		edit(s)
	}
	s.empty = s.Inventory().Without("security_group_rule").String()
	layout := s.up()
	must.Succeed(t, layout.RecordDone(ctx))
	must.Succeed(t, json.Unmarshal(must.Value(json.Marshal(layout.Template(s.pool))), &s.template))
	return s
}

// withAllParts gives the pool a boot volume, a security group, and a further network without port security.
func withAllParts(s *site) {
	s.pool.Networks = []ExistingNetwork{{Named: Named{ID: s.network("storage", "10.9.0.0/22")}, Unfiltered: true}}
	s.pool.SecurityGroupIDs = []string{must.Get(groups.Create(s.Context(), s.project.Network, groups.CreateOpts{Name: "own"}).Extract())(s.T).ID}
	s.pool.Disk, s.pool.VolumeGiB = 20, 20
}

// network makes one of the user's own, without port security, and returns its ID.
func (s *site) network(name, cidr string) string {
	ctx, neutron := s.Context(), s.project.Network
	opts := portsecurity.NetworkCreateOptsExt{CreateOptsBuilder: networks.CreateOpts{Name: name}, PortSecurityEnabled: new(false)}
	id := must.Get(networks.Create(ctx, neutron, opts).Extract())(s.T).ID
	must.Get(subnets.Create(ctx, neutron, subnets.CreateOpts{NetworkID: id, IPVersion: gophercloud.IPv4, CIDR: cidr}).Extract())(s.T)
	return id
}

func (s *site) plan() (*Layout, *graph.Graph) {
	s.Helper()
	g := &graph.Graph{}
	return must.Get(Plan(g, must.Get(Observe(s.Context(), s.project))(s.T), s.desired))(s.T), g
}

func (s *site) up() *Layout {
	s.Helper()
	layout, g := s.plan()
	must.Succeed(s.T, g.Run(s.Context(), nil))
	must.Succeed(s.T, layout.RemoveDuplicates(s.Context(), nil))
	return layout
}

// fleet is a controller that has just started.
func (s *site) fleet() *Fleet { return NewFleet(s.project) }

func (s *site) scaled(suffix any) Launch {
	return Launch{
		Template: s.template, Hash: "hash", Flavor: s.small, Name: fmt.Sprint("demo-w-", suffix), Claim: fmt.Sprint("w-", suffix),
		UserData: []byte("a config"),
	}
}

func (s *site) into(vacancy Vacancy, suffix any) Launch {
	launch := s.scaled(suffix)
	launch.Claim, launch.Vacancy, launch.Zone = "", &vacancy, "az2"
	return launch
}

func (s *site) launch(f *Fleet, launch Launch) Server {
	s.Helper()
	return *must.Get(f.Launch(s.Context(), launch))(s.T)
}

// fixed returns the pool's one fixed worker.
func (s *site) fixed() Server {
	s.Helper()
	servers := must.Get(Observe(s.Context(), s.project))(s.T).Servers
	if len(servers) != 2 {
		s.Fatalf("the fixed servers are %v", servers)
	}
	return servers[1]
}

func (s *site) tidy(f *Fleet, wanted ...string) {
	s.Helper()
	must.Succeed(s.T, f.Tidy(s.Context(), func(node string) bool { return slices.Contains(wanted, node) }))
}

// census counts the resources that nodes consist of.
type census struct{ servers, ports, volumes, groups int }

func (s *site) census() census {
	all := s.Inventory()
	return census{len(all.Only("server")), len(all.Only("port")), len(all.Only("volume")), len(all.Only("server_group"))}
}

// plus adds nodes of a pool withAllParts.
func (c census) plus(nodes int) census {
	return census{c.servers + nodes, c.ports + 2*nodes, c.volumes + nodes, c.groups}
}

func (s *site) want(want census, when string) {
	s.Helper()
	if got := s.census(); got != want {
		s.Fatalf("%s, the project holds %+v, want %+v:\n%s", when, got, want, s.Inventory().Only("server", "port", "volume", "server_group"))
	}
}

// setQuota sets a limit in Nova, Neutron or Cinder.
func (s *site) setQuota(service, name string, limit int) {
	s.Helper()
	client, path, wrapper := s.Admin.Compute, "os-quota-sets", "quota_set"
	switch service {
	case simulator.Neutron:
		client, path, wrapper = s.Admin.Network, "quotas", "quota"
	case simulator.Cinder:
		client = s.Admin.Volume
	}
	body := map[string]any{wrapper: map[string]int{name: limit}}
	must.Get(client.Put(s.Context(), client.ServiceURL(path, s.ProjectID()), body, nil, &gophercloud.RequestOpts{OkCodes: []int{200}}))(s.T)
}

// killAt runs work with a Fleet that dies at its nth write, before or after that takes effect. It reports whether there was such a write.
func (s *site) killAt(n int, after bool, work func(context.Context, *Fleet) error) bool {
	s.Helper()
	ctx, kill := context.WithCancel(s.Context())
	defer kill()
	var writes atomic.Int32
	defer s.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if !call.IsWrite() {
			return proceed()
		}
		count := int(writes.Add(1))
		if count < n {
			return proceed()
		}
		if count == n && after {
			proceed()
		}
		kill()
		return simulator.Drop()
	})()
	err := work(ctx, s.fleet())
	if int(writes.Load()) < n {
		must.Succeed(s.T, err)
		return false
	}
	return true
}

// sweep calls round for each kill point, until its work has no further write, and demands that many writes.
func (s *site) sweep(writes int, round func(kill func(func(context.Context, *Fleet) error), when string)) {
	s.Helper()
	point, killed := 0, true
	for ; killed; point++ {
		n, after := point/2+1, point%2 == 1
		round(func(work func(context.Context, *Fleet) error) { killed = s.killAt(n, after, work) }, fmt.Sprintf("after a kill at write %d (done: %t)", n, after))
	}
	if point/2 < writes {
		s.Errorf("only %d writes were swept, want %d", point/2, writes)
	}
}
