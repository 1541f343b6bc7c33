package infra

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servergroups"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/gophercloud/gophercloud/v2/pagination"
	"github.com/siderolabs/gen/xslices"
	"golang.org/x/sync/errgroup"

	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
)

// Project is one cluster's view of an OpenStack project.
type Project struct {
	*openstack.Session
	Owner owner.ID
}

// owns is the only check of ownership: the exact mark, in the exact project.
func (p Project) owns(text, projectID string) bool {
	return projectID == p.ProjectID && p.Owner.On(text)
}

// Observed is what the project holds of one cluster. It is read once, and never changed.
type Observed struct {
	Project
	Networks       []networks.Network
	Subnets        []subnets.Subnet
	Routers        []Router
	SecurityGroups []groups.SecGroup
	Ports          []ports.Port
	FloatingIPs    []floatingips.FloatingIP
	ServerGroups   []servergroups.ServerGroup
	Servers        []Server
	LoadBalancers  []loadbalancers.LoadBalancer

	// Scaled are the servers that the controller has built for NodeClaims. They are not among Servers, nor
	// their ports among Ports, so that no plan changes them. Only the observation of a teardown has them there.
	Scaled []Server

	// OtherFloatingIPs are the project's that are not the cluster's. The CCM's are among them.
	OtherFloatingIPs []floatingips.FloatingIP
	// OtherIDs are those of other clusters of the same name.
	OtherIDs []string

	// OctaviaRefusal is set if the login may not even list load balancers.
	OctaviaRefusal error

	// Reader marks an observation for a plan that is only shown, as its user lacks the secrets or the right to write.
	Reader bool

	// serverIDs includes those of Scaled.
	serverIDs   map[string]bool
	scaledPorts []ports.Port
	// balancing is the inside of the first load balancer. It is not read
	// forRemoval, as a load balancer goes as a whole.
	balancing  balancing
	forRemoval bool
	// A teardown takes scaled nodes like any other. It does what it can without Octavia, and keeps the failure.
	teardown       bool
	octaviaFailure error
	// The project's other groups, among which are the CCM's.
	otherGroups []groups.SecGroup
	// Only an adopted cluster has these: the IDs of the user's ports and load balancer among the above, and all ports as they are.
	adopted      map[string]bool
	projectPorts []ports.Port
	// adoptedGroups are not among ServerGroups, as no plan removes them.
	adoptedGroups []servergroups.ServerGroup
}

// Observe reads the cluster's resources. It writes nothing.
func Observe(ctx context.Context, project Project) (*Observed, error) {
	return observe(ctx, &Observed{Project: project})
}

// ObserveNew is Observe for a mark that no resource can bear yet. It reads
// only what tells of other people's resources, and whether Octavia admits the login.
func ObserveNew(ctx context.Context, project Project) (*Observed, error) {
	s := &Observed{Project: project}
	if err := all(ctx, s.observeSecurityGroups, s.observeFloatingIPs, s.observeLoadBalancers); err != nil {
		return nil, err
	}
	return s, nil
}

func observe(ctx context.Context, s *Observed) (*Observed, error) {
	observeOctavia := func(ctx context.Context) error { return s.tolerate(s.observeLoadBalancers(ctx)) }
	err := all(ctx, into(&s.Networks, s.listNetworks), into(&s.Subnets, s.listSubnets), s.observeRouters,
		s.observeSecurityGroups, into(&s.Ports, s.listPorts), s.observeFloatingIPs,
		into(&s.ServerGroups, s.listServerGroups), into(&s.Servers, s.listServers), observeOctavia)
	if err != nil {
		return nil, err
	}
	if endpoint, _ := s.Endpoint(); endpoint.Backend == BackendLoadBalancer && !s.LoadBalancerUnseen() {
		// Without Octavia's answer, a load balancer that exists would look missing.
		if err := s.tolerate(cmp.Or(s.Require(openstack.LoadBalancer), s.OctaviaRefusal)); err != nil {
			return nil, err
		}
	}
	if err := s.observeAdopted(ctx); err != nil {
		return nil, err
	}
	// A server may have got its port between the two reads, and would seem to have lost it.
	lostPort := func(server Server) bool {
		port := s.portOf(&server)
		return server.Status == statusActive && port != nil && port.DeviceID == ""
	}
	if slices.ContainsFunc(s.Servers, lostPort) {
		s.Ports, err = s.listPorts(ctx)
		if err != nil {
			return nil, err
		}
	}
	if err := s.observeAdoptedPorts(ctx); err != nil {
		return nil, err
	}
	if err := s.observeUnlistedServers(ctx); err != nil {
		return nil, err
	}
	err = s.observeUnlistedPorts(ctx)
	if !s.teardown {
		s.setScaledApart()
	}
	return s, err
}

// tolerate returns Octavia's failure, unless the observation can do without.
func (s *Observed) tolerate(err error) error {
	if !s.teardown {
		return err
	}
	s.octaviaFailure = cmp.Or(s.octaviaFailure, err)
	return nil
}

// WithClusterID returns a copy for a new cluster, whose ID is known only once it has secrets.
func (s *Observed) WithClusterID(id string) *Observed {
	named := *s
	named.Owner.ClusterID = id
	return &named
}

// Empty reports whether nothing bears the cluster's mark.
func (s *Observed) Empty() bool {
	return len(s.Networks)+len(s.Subnets)+len(s.Routers)+len(s.SecurityGroups)+len(s.Ports)+
		len(s.FloatingIPs)+len(s.ServerGroups)+len(s.Servers)+len(s.LoadBalancers)+len(s.Scaled)+len(s.scaledPorts) == 0
}

// listWhere returns the items of a list that pass the test.
func listWhere[T any](ctx context.Context, pager pagination.Pager, extract func(pagination.Page) ([]T, error), test func(T) bool) ([]T, error) {
	found, err := openstack.List(ctx, pager, extract)
	return xslices.Filter(found, test), err
}

// all runs reads side by side.
func all(ctx context.Context, reads ...func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, read := range reads {
		group.Go(func() error { return read(ctx) })
	}
	return group.Wait()
}

// into turns a list into a read for all, which stores the result.
func into[T any](result *T, list func(context.Context) (T, error)) func(context.Context) error {
	return func(ctx context.Context) (err error) {
		*result, err = list(ctx)
		return err
	}
}

// SameResources reports whether two observations show the same cluster, with the same resources.
func (s *Observed) SameResources(other *Observed) bool {
	facts := func(o *Observed) []any {
		return []any{
			o.Owner, o.Networks, o.Subnets, o.Routers, o.SecurityGroups, o.Ports, o.FloatingIPs, o.ServerGroups, o.Servers, o.LoadBalancers,
			o.Scaled, o.scaledPorts,
		}
	}
	return reflect.DeepEqual(facts(s), facts(other))
}
