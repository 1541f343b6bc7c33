package infra

import (
	"context"
	"slices"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// ListServers returns the servers of a project, whoever made them, whose names match a regular expression. "" matches all.
func ListServers(ctx context.Context, session *openstack.Session, name string) ([]Server, error) {
	all, err := openstack.List(ctx, servers.List(session.Compute, servers.ListOpts{Name: name}), extractServers)
	return slices.DeleteFunc(all, func(server Server) bool { return server.Status == "DELETED" }), err
}
