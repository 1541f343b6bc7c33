//go:build linux

package infra

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/handmade"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

type object = map[string]any

// byHand is a simulated cloud with a cluster that someone else built: control planes behind a load balancer, and a worker with a floating IP.
type byHand struct {
	*site
	client *cloudview.Client
	made   *handmade.Site
	nodes  []handmade.Server
	in     SurveyInput
	// bare is the project without the cluster.
	bare simulator.Inventory
}

func newByHand(t *testing.T, shape string, controlPlanes int) *byHand {
	h := &byHand{site: &site{T: t, Cloud: simulated.Start(t, shape)}}
	h.project = Project{Session: h.Restricted, Owner: owner.ID{Name: "demo", ClusterID: "0123456789ab"}}
	h.client = must.Get(cloudview.Connect(t.Context(), simulated.CloudsFile(t, h.Cloud.Cloud), "lab"))(t)
	t.Cleanup(h.client.Close)
	must.Get(h.client.Inventory(t.Context()))(t) // Neutron now makes the default group.
	h.bare = h.holdings()
	h.made = must.Get(handmade.Create(t.Context(), h.client, "old", "10.5.0.0/24"))(t)
	h.in.Endpoint = []netip.Addr{h.made.Endpoint}
	h.in.TalosEndpoints = h.in.Endpoint
	for i := range controlPlanes {
		h.addNode(handmade.Server{Name: fmt.Sprint("Old_CP", i), ControlPlane: true})
	}
	h.addNode(handmade.Server{Name: "old-w", Floating: true})
	return h
}

func (h *byHand) addNode(server handmade.Server) {
	server = must.Get(h.made.AddServer(h.Context(), server))(h.T)
	h.nodes = append(h.nodes, server)
	h.in.Machines = append(h.in.Machines, Machine{
		Name: strings.ToLower(strings.ReplaceAll(server.Name, "_", "-")), ControlPlane: server.ControlPlane, Addresses: []netip.Addr{server.Address},
	})
}

// send makes a call as the cluster's first builder would, and returns the ID of what it made or changed.
func (h *byHand) send(service *gophercloud.ServiceClient, method, path, kind string, fields object) string {
	h.Helper()
	var reply map[string]struct{ ID string }
	must.Get(service.Request(h.Context(), method, service.ServiceURL(path), &gophercloud.RequestOpts{
		JSONBody: object{kind: fields}, JSONResponse: &reply, OkCodes: []int{200, 201, 202},
	}))(h.T)
	return reply[kind].ID
}

func (h *byHand) neutron(method, path, kind string, fields object) string {
	h.Helper()
	return h.send(h.client.Network, method, path, kind, fields)
}

// octavia waits for the load balancer to take the next change.
func (h *byHand) octavia(balancerID, path, kind string, fields object) string {
	h.Helper()
	id := h.send(h.client.LoadBalancer, "POST", "lbaas/"+path, kind, fields)
	if balancerID == "" {
		balancerID = id
	}
	l := &Layout{changes: newChanges(&Observed{Project: h.project}, nil), desired: &Desired{}, loadBalancerID: balancerID}
	must.Get(l.awaitLoadBalancer(h.Context(), progress.Reporter(nil).Task("", "")))(h.T)
	return id
}

// addService makes what a CCM of that cluster name makes for a Service, and returns the load balancer's ID.
func (h *byHand) addService(cluster, service, subnetID string, member netip.Addr) string {
	id := h.octavia("", "loadbalancers", "loadbalancer", object{
		"name": "kube_service_" + cluster + "_" + strings.ReplaceAll(service, "/", "_"), "vip_subnet_id": subnetID,
		"description": "Kubernetes external service " + service + " from cluster " + cluster,
		"tags":        []string{"kube_service_" + cluster + "_" + strings.ReplaceAll(service, "/", "_")},
	})
	listener := h.octavia(id, "listeners", "listener", object{"loadbalancer_id": id, "protocol": "TCP", "protocol_port": 80})
	pool := h.octavia(id, "pools", "pool", object{"listener_id": listener, "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"})
	h.octavia(id, "pools/"+pool+"/members", "member", object{"address": member, "protocol_port": 30080, "subnet_id": subnetID})
	h.neutron("POST", "floatingips", "floatingip", object{
		"floating_network_id": h.made.ExternalID, "port_id": h.field(id, "vip_port_id"),
		"description": "Floating IP for Kubernetes external service " + service + " from cluster " + cluster,
	})
	return id
}

// field returns one field of a resource, or nil if that is gone.
func (h *byHand) field(id, name string) any {
	var fields object
	for _, item := range h.Inventory() {
		if item.ID == id {
			must.Succeed(h.T, json.Unmarshal([]byte(item.Detail), &fields))
		}
	}
	return fields[name]
}

func (h *byHand) exists(id string) bool {
	return slices.ContainsFunc(h.Inventory(), func(item simulator.Item) bool { return item.ID == id })
}

// members returns the addresses in the project's pools, once for each pool.
func (h *byHand) members() []string {
	return slices.Sorted(slices.Values(xslices.Map(h.Inventory().Only("member"), func(item simulator.Item) string { return h.field(item.ID, "address").(string) })))
}

func (h *byHand) holdings() simulator.Inventory { return h.Inventory().Without("image") }

func (h *byHand) wantAsBefore(before simulator.Inventory, when string) {
	h.Helper()
	if diff := cmp.Diff(before, h.holdings()); diff != "" {
		h.Fatalf("%s, the project differs (-want +got):\n%s", when, diff)
	}
}

func (h *byHand) survey() *Survey {
	h.Helper()
	return must.Get(TakeSurvey(h.Context(), h.project.Session, h.in))(h.T)
}

func (h *byHand) observe() *Observed {
	h.Helper()
	return must.Get(Observe(h.Context(), h.project))(h.T)
}

// describe makes the file for a survey, and resolves it as the preflight would.
func (h *byHand) describe(survey *Survey) Adoption {
	file := &spec.Cluster{Name: "demo", Adopted: true, Network: survey.Network, Workers: []spec.Pool{{Name: "w", Count: new(0)}}}
	adoption := Adoption{
		Spec: file, Versions: Versions{"v1.13.9", "1.35.0", "v1.13"}, EndpointURL: "https://k8s.example.com:6443", CCMName: "kubernetes",
		Nodes: map[string]AdoptedNode{},
	}
	for _, node := range survey.Nodes {
		pool, count, shape := "w", file.Workers[0].Count, &file.Workers[0].Machine
		if node.ControlPlane {
			pool, count, shape = spec.ControlPlanePool, &file.ControlPlane.Count, &file.ControlPlane.Machine
		}
		*count, *shape = *count+1, node.Shape
		adoption.Nodes[node.Name] = AdoptedNode{Pool: pool, Talos: "v1.13.9", Settings: map[string]string{"flavor": node.Shape.Flavor}}
	}
	suffixes := 0
	h.desired = &Desired{
		Spec: file, Endpoint: survey.Endpoint, Versions: adoption.Versions, External: Named{ID: h.made.ExternalID},
		Existing: &ExistingNetwork{Named: Named{ID: h.made.NetworkID}, SubnetID: h.made.SubnetID, CIDR: survey.Addresses.Subnet},
		UserData: func(*Node, Addresses) ([]byte, error) { return []byte("a config"), nil },
		NewSuffix: func() string {
			suffixes++
			return fmt.Sprint("new", suffixes)
		},
	}
	flavor := must.Get(h.fleet().FindFlavor(h.Context(), "m1.medium"))(h.T)
	for _, pool := range file.Pools() {
		pool.AntiAffinity = spec.AntiAffinitySoft
		resolved := &Pool{NodePool: pool, FlavorID: flavor.ID, Image: &Image{ID: h.Inventory().Only("image")[0].ID}}
		if len(pool.SecurityGroups) > 0 {
			resolved.SecurityGroupIDs = []string{h.made.GroupID}
		}
		h.desired.Pools = append(h.desired.Pools, resolved)
	}
	return adoption
}

// The commands, as far as they concern the cloud. The Fleet is only there for killAt.

func (h *byHand) adopt(ctx context.Context, _ *Fleet) error {
	survey, g := h.survey(), &graph.Graph{}
	if err := PlanAdoption(g, h.observe(), survey, h.describe(survey)); err != nil {
		return err
	}
	return g.Run(ctx, nil)
}

func (h *byHand) undo(ctx context.Context, _ *Fleet) error {
	g := &graph.Graph{}
	if _, err := PlanRelease(g, h.observe()); err != nil {
		return err
	}
	return g.Run(ctx, nil)
}

// down repeats its plan until that is empty, and returns what the first one keeps.
func (h *byHand) down(ctx context.Context, opts TeardownOptions) (kept []api.Kept, _ error) {
	opts.Services = map[string]bool{"shop/web": false}
	for round := range 3 {
		g := &graph.Graph{}
		planned := PlanTeardown(g, must.Get(ObserveSurroundings(h.Context(), h.project))(h.T), opts)
		if round == 0 {
			kept = planned.Kept
		}
		if len(planned.Blockers) > 0 {
			return kept, planned.Blockers[0]
		}
		if len(g.Changes()) == 0 {
			return kept, nil
		}
		if err := g.RunAll(ctx, nil); err != nil {
			return kept, err
		}
	}
	return kept, fmt.Errorf("the removal does not end:\n%s", h.Inventory())
}

func (h *byHand) deleteAll(ctx context.Context, _ *Fleet) error {
	_, err := h.down(ctx, TeardownOptions{DeleteAdopted: true})
	return err
}

// replace does the cloud's part of replacing a node, as the roll does it.
func (h *byHand) replace(ctx context.Context, old handmade.Server) error {
	h.desired.Membership = Membership{ToRemove: map[string]bool{old.ID: true}}
	defer func() { h.desired.Membership = Membership{} }()
	layout, g := h.plan()
	if err := g.Run(ctx, nil); err != nil {
		return err
	}
	task := progress.Reporter(nil).Task("", "")
	for _, node := range layout.ControlPlanes() {
		if err := layout.SetPoolMember(ctx, task, node, true); err != nil {
			return err
		}
	}
	for _, node := range layout.Leaving {
		if err := h.project.MarkForRemoval(ctx, *node.server); err != nil {
			return err
		}
		if err := layout.SetPoolMember(ctx, task, node, false); err != nil {
			return err
		}
		if err := layout.DeleteNode(ctx, task, node); err != nil {
			return err
		}
	}
	return nil
}

func (h *byHand) do(command func(context.Context, *Fleet) error) {
	h.Helper()
	must.Succeed(h.T, command(h.Context(), nil))
}

func (h *byHand) wantNoChanges(when string) {
	h.Helper()
	if layout, g := h.plan(); len(g.Changes())+len(layout.Warnings) > 0 {
		h.Fatalf("%s, a plan has %q and warns of %q", when, xslices.Map(g.Changes(), func(s *graph.Step) string { return s.Title() + ": " + s.Detail }), layout.Warnings)
	}
}

func wantText(t *testing.T, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("%q is missing from: %v", part, got)
		}
	}
}
