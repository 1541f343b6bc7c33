package verify

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// server is what the checks need of a Nova server.
type server struct {
	id, name, status string
	addresses        []netip.Addr
}

func newServer(from *servers.Server) *server {
	s := &server{id: from.ID, name: from.Name, status: from.Status}
	for _, network := range from.Addresses {
		entries, _ := network.([]any)
		for _, entry := range entries {
			fields, _ := entry.(map[string]any)
			text, _ := fields["addr"].(string)
			if address, err := netip.ParseAddr(text); err == nil {
				s.addresses = append(s.addresses, address)
			}
		}
	}
	return s
}

func (s *server) String() string { return fmt.Sprintf("%q (%s)", s.name, s.id) }

func (s *server) holds(text string) bool {
	address, err := netip.ParseAddr(text)
	return err == nil && slices.Contains(s.addresses, address)
}

// down reports whether the server stays off until someone acts.
func (s *server) down() bool {
	return s.status == "ERROR" || openstack.ServerOff(s.status)
}

// likeness weighs the evidence that a Node runs on the server. No single sign
// is enough to rule out another server: names repeat within a project, and so
// do addresses on different networks.
func (s *server) likeness(node *corev1.Node) int {
	score := 0
	// libvirt shows the server's ID to the guest as its system UUID.
	if strings.EqualFold(node.Status.NodeInfo.SystemUUID, s.id) {
		score += 10
	}
	if s.name == node.Name {
		score += 3
	} else if label := hostLabel(node.Name); label == hostLabel(s.name) || label == hostLabel(strings.ReplaceAll(s.name, ".", "-")) {
		score++
	}
	if addresses, stated := ownAddresses(node); slices.ContainsFunc(addresses, s.holds) {
		score += 2
		if stated {
			score += 2
		}
	}
	return score
}

// hostLabel is the Node name that Nova and Talos make of a name.
func hostLabel(name string) string {
	label, _, _ := strings.Cut(strings.ToLower(name), ".")
	return strings.ReplaceAll(strings.ReplaceAll(label, "_", "-"), " ", "-")
}

// inventory reads the servers that may be a cluster's nodes.
type inventory struct {
	session *openstack.Session
	servers map[string]*server
	// names and ids are what the servers were read for, at that time.
	names []string
	ids   map[string]bool
	at    time.Time
}

// read asks Nova for the nodes' names by prefix, which leaves out the rest of
// a large project. The whole project is listed only if that does not account
// for a node.
func (inv *inventory) read(ctx context.Context, nodes []corev1.Node, expect map[string]string) (map[string]*server, error) {
	names, ids := slices.Collect(maps.Keys(expect)), slices.Collect(maps.Values(expect))
	for _, node := range nodes {
		names = append(names, node.Name)
		if id, ok := kube.ParseProviderID(node.Spec.ProviderID); ok {
			ids = append(ids, id.ServerID)
		}
	}
	slices.Sort(names)
	slices.Sort(ids)
	names, ids = slices.Compact(names), slices.Compact(ids)
	if time.Since(inv.at) < 15*time.Second && slices.Equal(names, inv.names) &&
		!slices.ContainsFunc(ids, func(id string) bool { return !inv.ids[id] && inv.servers[id] == nil }) {
		return inv.servers, nil
	}

	found := map[string]*server{}
	for _, prefix := range namePrefixes(names) {
		if err := inv.list(ctx, "^"+regexp.QuoteMeta(prefix), found); err != nil {
			return nil, err
		}
	}
	// A few servers that are gone or named otherwise are cheaper to ask for singly.
	const few = 5
	unseen := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return found[id] != nil })
	if len(unseen) <= few {
		for _, id := range unseen {
			if err := inv.get(ctx, id, found); err != nil {
				return nil, err
			}
		}
	}
	if len(unseen) > few || slices.ContainsFunc(nodes, func(n corev1.Node) bool { return !accounted(&n, expect, found) }) {
		if err := inv.list(ctx, "", found); err != nil {
			return nil, err
		}
	}
	inv.servers, inv.names, inv.ids, inv.at = found, names, map[string]bool{}, time.Now()
	for _, id := range ids {
		inv.ids[id] = true
	}
	return found, nil
}

// accounted reports whether the Node's server is known, or known to be gone.
func accounted(node *corev1.Node, expect map[string]string, found map[string]*server) bool {
	if expect[node.Name] != "" {
		return true
	}
	id, _ := kube.ParseProviderID(node.Spec.ProviderID)
	if claimed := found[id.ServerID]; claimed != nil && claimed.likeness(node) > 1 {
		return true
	}
	for _, candidate := range found {
		if candidate.likeness(node) > 3 { // More than the name alone.
			return true
		}
	}
	return false
}

func (inv *inventory) list(ctx context.Context, name string, into map[string]*server) error {
	list, err := openstack.List(ctx, servers.List(inv.session.Compute, servers.ListOpts{Name: name}), servers.ExtractServers)
	if err != nil {
		return fmt.Errorf("listing servers: %w", err)
	}
	for i := range list {
		if list[i].Status != "DELETED" {
			into[list[i].ID] = newServer(&list[i])
		}
	}
	return nil
}

func (inv *inventory) get(ctx context.Context, id string, into map[string]*server) error {
	// The ID comes from a Node and goes into a URL.
	if uuid.Validate(id) != nil {
		return nil
	}
	one, err := servers.Get(ctx, inv.session.Compute, id).Extract()
	switch {
	case openstack.IsNotFound(err):
	case err != nil:
		return fmt.Errorf("reading server %s: %w", id, err)
	case one.Status != "DELETED":
		into[id] = newServer(one)
	}
	return nil
}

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
