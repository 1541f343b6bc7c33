// Package adopt works out the file, the patches and the cloud's record for a
// running cluster that was built elsewhere. It never writes to the cluster.
package adopt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	cosi "github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	configresource "github.com/siderolabs/talos/pkg/machinery/resources/config"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/parallel"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/store/userconfig"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

const nodesAtOnce = 16

// Running is a cluster as its own APIs show it.
type Running struct {
	Secrets *secrets.Bundle
	// Config is that of the control plane which answered first.
	Config config.Provider
	// TalosEndpoints are the hosts at which the user reaches Talos.
	TalosEndpoints []string
	// Members are sorted by name. They and Kube are set by ReadMembers.
	Members []*Member
	Kube    *kube.Client

	talos  *talos.Client
	socks5 string
	notes  []string
}

// Member is one Talos node.
type Member struct {
	talos.NodeRef
	cluster.Machine
	ControlPlane bool
	Node         corev1.Node
}

// Read takes the cluster's secrets from the control plane at the connection's endpoint. socks5 is that connection's proxy, or "".
func Read(ctx context.Context, talosClient *talos.Client, socks5 string) (*Running, error) {
	r := &Running{talos: talosClient, socks5: socks5}
	for _, endpoint := range talosClient.Raw().GetEndpoints() {
		if host, _, err := net.SplitHostPort(endpoint); err == nil {
			endpoint = host
		}
		r.TalosEndpoints = append(r.TalosEndpoints, endpoint)
	}
	where := problem.List(r.TalosEndpoints)
	var err error
	switch r.Config, err = talosClient.Endpoint().Config(ctx); {
	case client.StatusCode(err) == codes.PermissionDenied:
		return nil, problem.New("the talosconfig may not read the machine config at %s: %s", where, talos.Reason(err)).
			Next("Use one with the role os:admin.")
	case err != nil:
		return nil, problem.New("the machine config cannot be read at %s: %s", where, talos.Reason(err)).
			Next("Check that `talosctl version` works with this talosconfig, or name a control plane with --endpoints.")
	}
	if r.Secrets, err = state.SecretsIn(r.Config); err != nil {
		return nil, problem.New("the cluster's secrets cannot be read at %s: %w", where, err).Next("Name only control planes with --endpoints.")
	}
	return r, nil
}

// ReadMembers lists the Nodes, and asks each node's Talos. It refuses a cluster of which a part cannot be seen.
func (r *Running) ReadMembers(ctx context.Context) error {
	nodes, err := r.listNodes(ctx)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		node := nodes[name]
		if !mayRunTalos(&node) {
			r.notes = append(r.notes, fmt.Sprintf("the Node %s runs %s, so it is left out", name, node.Status.NodeInfo.OSImage))
			continue
		}
		addresses, _ := cluster.OwnAddresses(&node)
		// A dual-stack node is known by its IPv4 address, as are those that we build.
		v4 := slices.DeleteFunc(slices.Clone(addresses), func(address string) bool { return strings.Contains(address, ":") })
		r.Members = append(r.Members, &Member{NodeRef: talos.NodeRef{Name: name, Address: cmp.Or(append(v4, addresses...)...)}, Node: node})
	}
	failures := make([]error, len(r.Members))
	parallel.Each(r.Members, nodesAtOnce, func(i int, member *Member) { failures[i] = member.read(ctx, r.talos) })
	if err := errors.Join(failures...); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	return r.checkEtcd(ctx)
}

// mayRunTalos also goes by Talos's annotations, as a build of one's own need not give the system's name.
func mayRunTalos(node *corev1.Node) bool {
	system := node.Status.NodeInfo.OSImage
	return system == "" || strings.HasPrefix(system, "Talos") ||
		slices.ContainsFunc(slices.Collect(maps.Keys(node.Annotations)), func(key string) bool { return strings.Contains(key, "talos.dev/") })
}

// listNodes tries the addresses that the user reaches Talos at, and the config's endpoint, which may be a private one.
func (r *Running) listNodes(ctx context.Context) (map[string]corev1.Node, error) {
	endpoint := r.Config.Cluster().Endpoint()
	hosts := []string{net.JoinHostPort(endpoint.Hostname(), cmp.Or(endpoint.Port(), "443"))}
	for _, host := range r.TalosEndpoints {
		hosts = append(hosts, net.JoinHostPort(host, fmt.Sprint(r.Config.Cluster().LocalAPIServerPort())))
	}
	hosts = pick.Distinct(hosts)
	type answer struct {
		client *kube.Client
		nodes  map[string]corev1.Node
		err    error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan answer, len(hosts))
	for _, host := range hosts {
		go func() {
			var a answer
			if a.client, a.err = r.kubeAt(host); a.err == nil {
				a.nodes, a.err = cluster.ListNodes(ctx, a.client)
			}
			answers <- a
		}()
	}
	var last error
	for range hosts {
		a := <-answers
		if a.err == nil {
			r.Kube = a.client
			return a.nodes, nil
		}
		last = a.err
	}
	return nil, problem.New("Kubernetes does not answer at %s: %w", problem.List(hosts), last).
		Next("Only a running cluster can be adopted. `doctor --talosconfig FILE` looks for the cause.")
}

func (r *Running) kubeAt(host string) (*kube.Client, error) {
	kubeconfig, err := userconfig.Kubeconfig(userconfig.Cluster{Name: "adopted", Secrets: r.Secrets, KubernetesHost: host, SOCKS5: r.socks5}, nil, time.Now())
	if err != nil {
		return nil, err
	}
	return kube.FromKubeconfigAs(kubeconfig, "kubernetes")
}

func (m *Member) read(ctx context.Context, talosClient *talos.Client) (err error) {
	const repairIt = "Bring it back, or delete its Node if the server is gone."
	if m.Address == "" {
		return problem.New("the Node %s has no InternalIP", m.Name).Next(repairIt)
	}
	node := talosClient.Node(m.Address)
	if m.Version, err = node.Version(ctx); err != nil {
		return problem.New("%s does not answer at %s: %s", m.Name, m.Address, talos.Reason(err)).Next(repairIt)
	}
	var unread [5]error
	m.ServerID, unread[0] = node.ServerID(ctx)
	m.Extensions, unread[1] = node.Extensions(ctx)
	m.Config, unread[2] = node.Config(ctx)
	var active, saved []byte
	active, unread[3] = node.ConfigText(ctx, configresource.ActiveID)
	if saved, unread[4] = node.ConfigText(ctx, configresource.PersistentID); cosi.IsNotFoundError(unread[4]) {
		saved, unread[4] = active, nil
	}
	if err := cmp.Or(unread[:]...); err != nil {
		return fmt.Errorf("reading %s, which runs Talos %s: %s", m.Name, m.Version, talos.Reason(err))
	}
	if !bytes.Equal(active, saved) {
		return problem.New("%s has a config change that is staged or on trial, which the file would not hold", m.Name).
			Next("Let that change take effect or lapse, and run `adopt` again.")
	}
	m.ControlPlane = m.Config.Machine().Type().IsControlPlane()
	return nil
}

// checkEtcd refuses what the first `up` would take for a dead member to remove, or a count that no file may state.
func (r *Running) checkEtcd(ctx context.Context) error {
	var controlPlanes []string
	for _, member := range r.Members {
		if member.ControlPlane {
			controlPlanes = append(controlPlanes, member.Name)
		}
	}
	listed, err := r.talos.Endpoint().EtcdMembers(ctx)
	if err != nil {
		return problem.New("etcd's members cannot be listed: %s", talos.Reason(err)).Next("`doctor --talosconfig FILE` looks for the cause.")
	}
	var members []string
	for _, member := range listed {
		members = append(members, member.GetHostname())
	}
	if slices.Sort(members); !slices.Equal(members, controlPlanes) {
		return problem.New("etcd has the members %s, and the control planes' Nodes are %s", problem.List(members), cmp.Or(problem.List(controlPlanes), "none")).
			Next("The two must have the same names. Wait for a control plane that is joining, or remove a dead member with `talosctl etcd remove-member`.")
	}
	if count := len(members); count%2 == 0 || count > 7 {
		return problem.New("the cluster has %d control planes, and a cluster file takes 1, 3, 5 or 7", count).Next("Add or remove one first.")
	}
	return nil
}
