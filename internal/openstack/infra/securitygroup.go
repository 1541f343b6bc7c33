package infra

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/pagination"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/firewall"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// The roles of the two groups. That of all nodes is also the state group.
const (
	roleNode         = firewall.Nodes
	roleControlPlane = firewall.ControlPlanes
)

var (
	stepRemoveGroups     = graph.NewKey("remove security groups")
	stepRemoveStateGroup = graph.NewKey("remove the state group")
)

// defaultRules is how many egress rules Neutron puts into a new group.
const defaultRules = 2

func (p Project) listAllSecurityGroups(ctx context.Context) ([]groups.SecGroup, error) {
	return listWhere(ctx, groups.List(p.Network, groups.ListOpts{ProjectID: p.ProjectID}), extractGroups,
		func(g groups.SecGroup) bool { return g.ProjectID == p.ProjectID })
}

// extractGroups counts a group as stateful on a Neutron that knows no other kind.
func extractGroups(page pagination.Page) ([]groups.SecGroup, error) {
	found, err := groups.ExtractGroups(page)
	var said struct {
		Groups []struct{ Stateful *bool } `json:"security_groups"`
	}
	if err := cmp.Or(err, page.(groups.SecGroupPage).ExtractInto(&said)); err != nil {
		return nil, err
	}
	for i, group := range said.Groups {
		found[i].Stateful = group.Stateful == nil || *group.Stateful
	}
	return found, nil
}

func (s *Observed) observeSecurityGroups(ctx context.Context) error {
	found, err := s.listAllSecurityGroups(ctx)
	for _, group := range found {
		if s.owns(group.Description, group.ProjectID) {
			s.SecurityGroups = append(s.SecurityGroups, group)
		} else {
			s.otherGroups = append(s.otherGroups, group)
		}
	}
	for _, other := range s.OtherClusters() {
		if other.Name == s.Owner.Name {
			s.OtherIDs = append(s.OtherIDs, other.ClusterID)
		}
	}
	slices.Sort(s.OtherIDs)
	return err
}

// OtherClusters returns the marks of the project's other clusters, of any name.
func (s *Observed) OtherClusters() []owner.ID {
	var marks []owner.ID
	for _, group := range s.otherGroups {
		if other, _, ok := owner.Parse(group.Description); ok && !slices.Contains(marks, other) {
			marks = append(marks, other)
		}
	}
	return marks
}

// ClusterIDs returns the IDs of the project's clusters of that name.
func ClusterIDs(ctx context.Context, session *openstack.Session, name string) ([]string, error) {
	s := &Observed{Project: Project{Session: session, Owner: owner.ID{Name: name}}}
	err := s.observeSecurityGroups(ctx)
	return s.OtherIDs, err
}

func (s *Observed) securityGroup(role string) *groups.SecGroup {
	ofRole := xslices.Filter(s.SecurityGroups, func(g groups.SecGroup) bool { return owner.Attribute(g.Description, "role") == role })
	return inUse(ofRole, func(g groups.SecGroup) bool {
		return len(g.Tags) > 0 || slices.ContainsFunc(s.Ports, inGroup(g)) || slices.ContainsFunc(s.scaledPorts, inGroup(g))
	})
}

func (l *Layout) planSecurityGroups() {
	l.planSecurityGroup(&l.nodeGroupID, graph.Step{ID: stepStateGroup}, roleNode, l.desired.Endpoint.attributes()...)
	l.planSecurityGroup(&l.controlPlaneGroupID, graph.Step{ID: stepControlPlaneGroup, After: []graph.Key{stepStateGroup}}, roleControlPlane)
}

func (l *Layout) planSecurityGroup(id *string, step graph.Step, role string, attributes ...string) {
	if found := l.observed.securityGroup(role); found != nil {
		*id = l.claim(found.ID)
		// Neutron cannot change that while ports are in the group. A cluster that has run has rules of its owner's for it.
		if !found.Stateful && !l.running {
			l.refuse(problem.New("the security group %s is stateless, so the nodes would get no replies", found.Name).
				Next("Remove the cluster with `down` and build it anew, which makes stateful groups."))
		}
		return
	}
	description := l.Owner.With(append([]string{"role", role}, attributes...)...)
	step.Action, step.Resource, step.Name = graph.Create, api.ResourceSecurityGroup, l.Owner.Name+"-"+role
	step.Needs = map[string]int{QuotaSecurityGroups: 1, QuotaRules: defaultRules}
	l.add(step, func(ctx context.Context) error {
		made, err := create(ctx, l, func(ctx context.Context) (*groups.SecGroup, error) {
			return l.createGroup(ctx, groups.CreateOpts{Name: step.Name, Description: description})
		}, finder(l.listAllSecurityGroups, func(g groups.SecGroup) bool { return g.Description == description }))
		if err == nil {
			*id = l.claim(made.ID)
		}
		return err
	})
}

// createGroup asks for a stateful group, as the rules admit no replies and an operator can choose another default.
func (p Project) createGroup(ctx context.Context, opts groups.CreateOpts) (*groups.SecGroup, error) {
	stateful := opts
	stateful.Stateful = new(true)
	made, err := groups.Create(ctx, p.Network, stateful).Extract()
	if openstack.Status(err) == http.StatusBadRequest && strings.Contains(err.Error(), "stateful") {
		return groups.Create(ctx, p.Network, opts).Extract() // A Neutron without the extension has no other kind.
	}
	return made, err
}

func (c *changes) removeSecurityGroups() {
	var stateGroups []groups.SecGroup
	for _, group := range c.observed.SecurityGroups {
		switch {
		case c.claimed(group.ID):
		case owner.Attribute(group.Description, "role") == roleNode && c.teardown:
			stateGroups = append(stateGroups, group)
		default:
			c.removeSecurityGroup(graph.Step{ID: stepRemoveGroups, After: c.observed.afterPorts(inGroup(group))}, group)
		}
	}
	everything := xslices.Map(c.graph.Steps(), func(step *graph.Step) graph.Key { return step.ID })
	for _, stateGroup := range stateGroups {
		c.removeSecurityGroup(graph.Step{ID: stepRemoveStateGroup, After: everything}, stateGroup)
	}
}

func inGroup(group groups.SecGroup) func(ports.Port) bool {
	return func(port ports.Port) bool { return slices.Contains(port.SecurityGroups, group.ID) }
}

func (c *changes) removeSecurityGroup(step graph.Step, group groups.SecGroup) {
	step.Also, step.Resource, step.Name = removal(group.ID), api.ResourceSecurityGroup, group.Name
	c.remove(step, func(ctx context.Context) error { return groups.Delete(ctx, c.Network, group.ID).Err })
}
