package infra

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servergroups"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
)

// What was adopted keeps its name, description and tags, which another tool may still compare. A server has
// its record in its metadata. All else is named by ID in tags of the state group, a stored format.
const (
	tagAdopted = "adopted-"

	// The endpoint.
	tagURL        = tagAdopted + "url="
	tagPrivate    = tagAdopted + "private="
	tagPublic     = tagAdopted + "public="
	tagFloatingIP = tagAdopted + "ip="
	tagPort       = tagAdopted + "port="
	tagBalancer   = tagAdopted + "lb="
	// tagPool names a pool of the load balancer and its members' port, as ID:PORT.
	tagPool = tagAdopted + "pool="
	// tagMember is the address of a control plane that was in those pools.
	tagMember = tagAdopted + "member="

	tagNetwork     = tagAdopted + "network="
	tagRouter      = tagAdopted + "router="
	tagGroup       = tagAdopted + "group="
	tagServerGroup = tagAdopted + "server-group="
	tagCCM         = tagAdopted + "ccm="
	// tagHandover says that a release has begun which leaves the user nodes that we built.
	tagHandover = tagAdopted + "handover"
)

// Keys in the metadata of an adopted server.
const (
	// metaAdopted holds the mark, in the place of metaOwner.
	metaAdopted = "adopted"
	// metaOtherPorts holds the IDs of its ports on further networks, between commas.
	metaOtherPorts = "other-ports"
	// metaHoldsEndpoint is set if the endpoint leads to the server in a way that no run can change.
	metaHoldsEndpoint = "holds-endpoint"
)

// Adopted reports whether the server was built by other means. It is false for nil.
func (s *Server) Adopted() bool { return s.metadata(metaAdopted) != "" }

// mark names the server's cluster, if it has one.
func (s *Server) mark() string { return cmp.Or(s.metadata(metaOwner), s.metadata(metaAdopted)) }

// Adopted reports whether the cluster was built by other means, and an adoption has at least begun.
func (s *Observed) Adopted() bool {
	endpoint, _ := s.Endpoint()
	return endpoint.Adopted
}

// AdoptionDone reports whether the cluster was adopted to the end, and no release has begun.
func (s *Observed) AdoptionDone() bool { return s.Adopted() && s.Bootstrap().Done }

// UnfinishedAdoption is the refusal of every other change while the cloud holds only a part of the record, or nil.
func (s *Observed) UnfinishedAdoption() error {
	if !s.Adopted() || s.AdoptionDone() {
		return nil
	}
	return problem.New("the cluster %s is only partly adopted, as an `adopt` or `adopt --undo` was stopped", s.Owner.Name).
		Next("Run that command again.")
}

// EndpointURL is the one in the machine configs of an adopted cluster, and "" for any other.
func (s *Observed) EndpointURL() string { return s.tags().value(tagURL) }

// CCMName is the cluster name that the CCM puts on what it makes. An adopted one need not be unique in the project.
func (s *Observed) CCMName() string { return cmp.Or(s.tags().value(tagCCM), s.Owner.CloudName()) }

// HoldsEndpoint refuses the removal of an adopted control plane that the endpoint cannot do without. Otherwise it is nil.
func (s *Server) HoldsEndpoint() error {
	if s.metadata(metaHoldsEndpoint) == "" {
		return nil
	}
	return problem.New("the cluster's endpoint leads to %s by a way that this plugin cannot change, so it is not removed", s.NodeName()).
		Next("Undo the edit. Or point the endpoint at control planes that stay, and run `openstack server unset --property %s%s %s`.",
			metaPrefix, metaHoldsEndpoint, s.ID)
}

// observeAdopted adds the adopted servers and load balancer to the cluster's own resources. A cluster that was not adopted costs no call.
func (s *Observed) observeAdopted(ctx context.Context) error {
	if !s.Adopted() {
		return nil
	}
	s.adopted = map[string]bool{}
	var listed []Server
	err := all(ctx, into(&listed, s.listAllServers), into(&s.projectPorts, s.listProjectPorts), func(ctx context.Context) error {
		return s.tolerate(s.observeAdoptedBalancer(ctx))
	}, s.observeAdoptedGroups)
	if err != nil {
		return err
	}
	s.Servers = xslices.Filter(listed, s.isOwnServer)
	// A list can lag, or skip a cell of Nova. The node group still shows who is missing.
	for _, port := range xslices.Filter(s.projectPorts, inGroup(*s.securityGroup(roleNode))) {
		if !heldByServer(port) || slices.ContainsFunc(listed, withID(port.DeviceID)) {
			continue
		}
		server, err := GetServer(ctx, s.Session, port.DeviceID)
		if err != nil {
			return err
		}
		if server != nil && s.isOwnServer(*server) {
			s.Servers, listed = append(s.Servers, *server), append(listed, *server)
		}
	}
	return nil
}

// observeAdoptedPorts gives them the mark in this copy only, so that a plan treats them like any other.
func (s *Observed) observeAdoptedPorts(ctx context.Context) error {
	if !s.Adopted() {
		return nil
	}
	for _, server := range s.AdoptedServers() {
		if err := s.observePortsOf(ctx, server); err != nil {
			return err
		}
	}
	if port := s.projectPort(s.tags().value(tagPort)); port != nil && port.DeviceID == "" {
		s.adoptPort(*port, roleAPI)
	}
	return nil
}

func (s *Observed) observePortsOf(ctx context.Context, server Server) error {
	id := server.metadata(metaPort)
	own := s.projectPort(id)
	if own == nil {
		found, err := ports.Get(ctx, s.Network, id).Extract()
		if gone(err) != nil {
			return err
		}
		if err == nil {
			own = found
		}
	}
	// One that was moved to another server is no longer the node's.
	if own != nil && (own.DeviceID == server.ID || own.DeviceID == "") {
		s.adoptPort(*own, "")
	}
	for id := range strings.SplitSeq(server.metadata(metaOtherPorts), ",") {
		if port := s.projectPort(id); port != nil && port.DeviceID == server.ID {
			s.adoptPort(*port, roleExtra)
		}
	}
	return nil
}

func (s *Observed) adoptPort(port ports.Port, role string) {
	if !s.ownsPort(port.ID) {
		port.Description = s.portMark(role, false)
		s.Ports, s.adopted[port.ID] = append(s.Ports, port), true
	}
}

func (s *Observed) observeAdoptedBalancer(ctx context.Context) error {
	id := s.tags().value(tagBalancer)
	if id == "" || s.LoadBalancer == nil || s.OctaviaRefusal != nil {
		return nil
	}
	lb, err := loadbalancers.Get(ctx, s.LoadBalancer, id).Extract()
	if err != nil || lb.ProvisioningStatus == "DELETED" {
		return gone(err)
	}
	// Without its listeners, a teardown could not tell that others use it.
	if s.balancing, err = s.readBalancing(ctx, lb); err == nil {
		s.LoadBalancers, s.adopted[id] = append(s.LoadBalancers, *lb), true
	}
	return err
}

func (s *Observed) observeAdoptedGroups(ctx context.Context) (err error) {
	if recorded := s.tags().values(tagServerGroup); len(recorded) > 0 {
		s.adoptedGroups, err = listWhere(ctx, servergroups.List(s.Compute, nil), servergroups.ExtractServerGroups,
			func(group servergroups.ServerGroup) bool { return slices.Contains(recorded, group.ID) })
	}
	return err
}

func (p Project) listAllServers(ctx context.Context) ([]Server, error) {
	return ListServers(ctx, p.Session, "")
}

func (p Project) listProjectPorts(ctx context.Context) ([]ports.Port, error) {
	found, err := p.queryPorts(ctx, portQuery{"project_id": {p.ProjectID}})
	slices.SortFunc(found, comparePorts)
	return found, err
}

func (s *Observed) projectPort(id string) *ports.Port {
	return pick.First(s.projectPorts, func(port ports.Port) bool { return port.ID == id })
}

func withID(id string) func(Server) bool { return func(server Server) bool { return server.ID == id } }

// AdoptedServers returns those of the servers that were built by other means.
func (s *Observed) AdoptedServers() []Server {
	return xslices.Filter(s.Servers, func(server Server) bool { return server.Adopted() })
}

// FilteringGroups returns the groups that decide who reaches the nodes. In an adopted cluster the user's do too.
func (s *Observed) FilteringGroups() []groups.SecGroup {
	if !s.Adopted() {
		return s.SecurityGroups
	}
	return slices.Concat(s.SecurityGroups, s.otherGroups)
}

// belongings returns the adopted ports of a server, and the floating IP that it came with and still has, under our mark.
func (s *Observed) belongings(server Server) (held []ports.Port, ips []floatingips.FloatingIP) {
	if !server.Adopted() {
		return nil, nil
	}
	own := server.metadata(metaPort)
	held = xslices.Filter(s.Ports, func(port ports.Port) bool {
		return s.adopted[port.ID] && (port.ID == own || port.DeviceID == server.ID)
	})
	for _, ip := range s.OtherFloatingIPs {
		if ip.FloatingIP == server.FloatingIP() && ip.PortID == own {
			ip.Description = s.Owner.With("role", roleNode, "port", own)
			ips = append(ips, ip)
		}
	}
	return held, ips
}

// inherit puts the mark on what an adopted server is about to leave behind, as their only record goes with the server.
func (s *Observed) inherit(ctx context.Context, server Server) error {
	held, ips := s.belongings(server)
	return s.markAsOwn(ctx, held, ips)
}

func (s *Observed) markAsOwn(ctx context.Context, held []ports.Port, ips []floatingips.FloatingIP) error {
	for _, ip := range ips {
		if err := gone(floatingips.Update(ctx, s.Network, ip.ID, floatingips.UpdateOpts{Description: &ip.Description}).Err); err != nil {
			return err
		}
	}
	for _, port := range held {
		if err := gone(ports.Update(ctx, s.Network, port.ID, ports.UpdateOpts{Description: &port.Description}).Err); err != nil {
			return err
		}
	}
	return nil
}

// Cluster returns the cluster of ours that a server belongs to, whether it was built or adopted.
func (s *Server) Cluster() (owner.ID, bool) {
	id, _, ok := owner.Parse(s.mark())
	return id, ok
}
