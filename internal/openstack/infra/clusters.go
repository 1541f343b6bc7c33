package infra

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"

	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
)

// ObserveClusters returns each cluster of a project, by name, with only its security groups and its servers.
// It takes two lists, however many there are.
func ObserveClusters(ctx context.Context, session *openstack.Session) (clusters []*Observed, _ error) {
	var allGroups []groups.SecGroup
	var allServers []Server
	err := all(ctx, into(&allGroups, Project{Session: session}.listAllSecurityGroups), func(ctx context.Context) (err error) {
		allServers, err = ListServers(ctx, session, "")
		return err
	})
	if err != nil {
		return nil, err
	}
	byOwner := map[owner.ID]*Observed{}
	find := func(id owner.ID, ok bool) *Observed {
		if ok && byOwner[id] == nil {
			byOwner[id] = &Observed{Project: Project{Session: session, Owner: id}}
			clusters = append(clusters, byOwner[id])
		}
		return byOwner[id]
	}
	for _, group := range allGroups {
		id, _, ok := owner.Parse(group.Description)
		if s := find(id, ok); s != nil {
			s.SecurityGroups = append(s.SecurityGroups, group)
		}
	}
	slices.SortFunc(allServers, compareServers)
	for _, server := range allServers {
		if server.ProjectID != session.ProjectID {
			continue
		}
		if s := find(server.Cluster()); s != nil {
			s.Servers = append(s.Servers, server)
		}
	}
	for _, s := range clusters {
		s.setScaledApart()
	}
	slices.SortFunc(clusters, func(a, b *Observed) int {
		return cmp.Or(cmp.Compare(a.Owner.Name, b.Owner.Name), cmp.Compare(a.Owner.ClusterID, b.Owner.ClusterID))
	})
	return clusters, nil
}

// Created is when the state group was made, or the zero time.
func (s *Observed) Created() time.Time {
	return cmp.Or(s.securityGroup(roleNode), &groups.SecGroup{}).CreatedAt
}
