package verify

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

// inventory reads the servers that may be a cluster's nodes.
type inventory struct {
	session *openstack.Session
	servers []infra.Server
	// names and ids are what the servers were read for, at that time.
	names, ids []string
	at         time.Time
}

// read asks Nova for the nodes' names by prefix, which leaves out the rest of
// a large project. The whole project is listed only if that does not account
// for a node. What was read for the same nodes a moment ago is used again.
func (inv *inventory) read(ctx context.Context, nodes []cluster.Node, expect map[string]string) ([]infra.Server, error) {
	names, ids := slices.Collect(maps.Keys(expect)), slices.Collect(maps.Values(expect))
	for _, node := range nodes {
		names = append(names, node.Name)
		if id, ok := kube.ParseProviderID(node.Kube.Value.Spec.ProviderID); ok {
			ids = append(ids, id.ServerID)
		}
	}
	names, ids = pick.Distinct(names), pick.Distinct(ids)
	isNew := func(id string) bool { return !slices.Contains(inv.ids, id) && serverByID(inv.servers, id) == nil }
	if time.Since(inv.at) < 15*time.Second && slices.Equal(names, inv.names) && !slices.ContainsFunc(ids, isNew) {
		return inv.servers, nil
	}

	var found []infra.Server
	var err error
	for _, prefix := range namePrefixes(names) {
		if found, err = inv.list(ctx, "^"+regexp.QuoteMeta(prefix), found); err != nil {
			return nil, err
		}
	}
	// A few servers that are gone or named otherwise are cheaper to ask for singly.
	const few = 5
	unseen := xslices.Filter(ids, func(id string) bool { return serverByID(found, id) == nil })
	if len(unseen) <= few {
		for _, id := range unseen {
			// The ID comes from a Node and goes into a URL.
			if uuid.Validate(id) != nil {
				continue
			}
			server, err := infra.GetServer(ctx, inv.session, id)
			if err != nil {
				return nil, fmt.Errorf("reading server %s: %w", id, err)
			}
			if server != nil {
				found = append(found, *server)
			}
		}
	}
	unaccounted := func(node cluster.Node) bool {
		runsOn := func(server infra.Server) bool { return cluster.SurelyRunsOn(node.Kube.Value, &server) }
		return expect[node.Name] == "" && !slices.ContainsFunc(found, runsOn)
	}
	if len(unseen) > few || slices.ContainsFunc(nodes, unaccounted) {
		if found, err = inv.list(ctx, "", found); err != nil {
			return nil, err
		}
	}
	inv.servers, inv.names, inv.ids, inv.at = found, names, ids, time.Now()
	return found, nil
}

// list adds to found the servers whose names match.
func (inv *inventory) list(ctx context.Context, name string, found []infra.Server) ([]infra.Server, error) {
	list, err := infra.ListServers(ctx, inv.session, name)
	if err != nil {
		return nil, fmt.Errorf("listing servers: %w", err)
	}
	return append(found, slices.DeleteFunc(list, func(server infra.Server) bool { return serverByID(found, server.ID) != nil })...), nil
}

func serverByID(all []infra.Server, id string) *infra.Server {
	return pick.First(all, func(server infra.Server) bool { return server.ID == id })
}

func describe(server *infra.Server) string { return fmt.Sprintf("%q (%s)", server.Name, server.ID) }

// namePrefixes returns few and long prefixes that cover the names: one for all
// that start with the same word. Nova's name filter has no alternation.
func namePrefixes(names []string) []string {
	common := map[string]string{}
	for _, name := range names {
		word := name
		if end := strings.IndexAny(name, "-.0123456789"); end >= 0 {
			word = name[:max(end, 1)]
		}
		prefix, seen := common[word]
		if !seen {
			prefix = name
		}
		for !strings.HasPrefix(name, prefix) {
			prefix = prefix[:len(prefix)-1]
		}
		common[word] = prefix
	}
	const most = 10
	if len(common) > most {
		return []string{""}
	}
	return slices.Sorted(maps.Values(common))
}
