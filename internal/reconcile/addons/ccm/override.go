package ccm

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/external"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/networks"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
)

// Overrides are a user's choices, which beat the file's and what Discover found.
type Overrides struct {
	// Subnet and FloatingNetwork are names or IDs.
	ClusterName, Subnet, FloatingNetwork, Provider string
	InternalOnly, NoLoadBalancers                  bool
	Chart, Kustomize                               string
	Values                                         map[string]any
	// Secrets are the texts in Values that no output may show.
	Secrets []string
}

// Override applies the user's choices, after checking them against the cloud.
func (o *Options) Override(ctx context.Context, session *openstack.Session, v Overrides) error {
	if v.InternalOnly && v.FloatingNetwork != "" {
		return problem.Usage("--internal and --floating-network contradict each other")
	}
	if v.NoLoadBalancers && (v.InternalOnly || v.Subnet+v.FloatingNetwork+v.Provider != "") {
		return problem.Usage("--no-load-balancers contradicts the other flags for load balancers")
	}
	cluster, _ := v.Values["cluster"].(map[string]any)
	inValues, _ := cluster["name"].(string)
	if name := cmp.Or(v.ClusterName, inValues); name != "" && name != o.ClusterName {
		switch {
		case !o.discovered:
			return problem.Usage("the CCM's cluster name must be %q, by which `down` finds its load balancers", o.ClusterName)
		case name == "kubernetes" && v.ClusterName == "":
			return problem.Usage("values: cluster.name is the upstream chart's default, and clusters of one name take over each other's load balancers").
				Next("Leave it out. To go on with the load balancers of a CCM that had that name, give --cluster-name kubernetes.")
		case strings.Contains(name, "_"):
			return problem.Usage("cluster name %q holds an underscore, on which the CCM splits the names of load balancers", name).Next("Use a hyphen.")
		}
		o.ClusterName = name
	}
	o.Chart, o.Kustomize = cmp.Or(v.Chart, o.Chart), cmp.Or(v.Kustomize, o.Kustomize)
	o.Values, o.Secrets = chartutil.MergeTables(v.Values, o.Values), slices.Concat(o.Secrets, v.Secrets)
	if o.discovered && o.Provider != "" && v.Provider+v.FloatingNetwork != "" {
		o.NoLoadBalancers = false // The user knows of a router that this login cannot see.
	}
	o.Provider = cmp.Or(v.Provider, o.Provider)
	o.declinesBalancers = v.NoLoadBalancers
	o.NoLoadBalancers, o.InternalOnly = o.NoLoadBalancers || v.NoLoadBalancers, v.InternalOnly || o.InternalOnly && v.FloatingNetwork == ""
	return errors.Join(
		o.setSubnet(ctx, session, v.Subnet),
		o.setFloatingNetwork(ctx, session, v.FloatingNetwork),
		cloudconfig.CheckProvider(ctx, session, v.Provider))
}

func (o *Options) setSubnet(ctx context.Context, session *openstack.Session, given string) error {
	if given == "" {
		return nil
	}
	all, err := openstack.List(ctx, subnets.List(session.Network, nil), subnets.ExtractSubnets)
	if err != nil {
		return err
	}
	chosen, err := openstack.Choose("subnet", given, all, func(s subnets.Subnet) (string, string) { return s.ID, s.Name })
	o.SubnetID = chosen.ID
	return err
}

func (o *Options) setFloatingNetwork(ctx context.Context, session *openstack.Session, given string) error {
	if given == "" {
		return nil
	}
	query := external.ListOptsExt{ListOptsBuilder: networks.ListOpts{}, External: new(true)}
	all, err := openstack.List(ctx, networks.List(session.Network, query), networks.ExtractNetworks)
	if err != nil {
		return err
	}
	chosen, err := openstack.Choose("external network", given, all, func(n networks.Network) (string, string) { return n.ID, n.Name })
	o.FloatingNetworkID = chosen.ID
	return err
}
