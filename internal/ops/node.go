package ops

import (
	"context"
	"net/netip"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// ChangeNode replaces one node, dead or alive, with a successor, or drains it, reboots it and lets pods back.
// Other edits of the file wait for Up.
func (c *Cluster) ChangeNode(ctx context.Context, name string, action api.NodeAction, opts api.UpOptions) (*api.UpResult, error) {
	opts.Until, opts.KeepContext = api.Provisioned, true
	u := c.newUpdate(opts)
	u.intent.Request = roll.Request{Node: name, Action: action}
	return u.run(ctx, "node-"+string(action))
}

// NodeName returns the name of the node that has that name or address.
func (c *Cluster) NodeName(ctx context.Context, given string) (string, error) {
	if _, err := netip.ParseAddr(given); err != nil {
		return given, nil
	}
	_, observed, err := c.Existing(ctx)
	if err != nil {
		return "", err
	}
	server, err := c.findServer(observed, observed.Servers, given)
	if err != nil {
		return "", err
	}
	return server.NodeName(), nil
}

// findServer returns the one that has that name or address, among those fixed servers and the scaled ones.
func (c *Cluster) findServer(observed *infra.Observed, fixed []infra.Server, given string) (infra.Server, error) {
	var names []string
	for _, server := range slices.Concat(fixed, observed.Scaled) {
		if server.NodeName() == given || given != "" && observed.Address(server) == given {
			return server, nil
		}
		names = append(names, server.NodeName())
	}
	return infra.Server{}, problem.Usage("the cluster %s has no node %q", c.Spec.Name, given).Next("%s", problem.Suggest(given, names))
}

// Console returns the last lines of a node's console log, or all of them for 0.
func (c *Cluster) Console(ctx context.Context, node string, lines int) (string, error) {
	_, observed, err := c.Existing(ctx)
	if err != nil {
		return "", err
	}
	server, err := c.findServer(observed, observed.Servers, node)
	if err != nil {
		return "", err
	}
	return observed.Console(ctx, server.ID, lines)
}

// MachineConfig returns the config that a node runs with. It holds the cluster's secrets.
func (c *Cluster) MachineConfig(ctx context.Context, name string) ([]byte, error) {
	target, observed, err := c.Connect(ctx)
	if err != nil {
		return nil, err
	}
	server, err := c.findServer(observed, observed.Launched(), name)
	if err != nil {
		return nil, err
	}
	talosClient, err := target.DialTalos(ctx)
	if err != nil {
		return nil, err
	}
	defer talosClient.Close()
	live, err := talosClient.Node(observed.Address(server)).Config(ctx)
	if err != nil {
		return nil, problem.New("%s does not answer: %s", name, talos.Reason(err)).
			Next("Check that its server is ACTIVE, and that endpoint.allow holds this machine's address.")
	}
	return live.Bytes()
}
