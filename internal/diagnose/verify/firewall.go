package verify

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/pools"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/portsecurity"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/rules"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/subnets"
	"github.com/gophercloud/gophercloud/v2/pagination"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

type memberPort struct {
	ports.Port
	portsecurity.PortSecurityExt
}

// flow is the traffic from a load balancer to its members, as their security groups see it.
type flow struct {
	subnet netip.Prefix
	port   int
	// fromClient is set if packets keep the client's address, as with OVN. An
	// amphora sends from an address of its own in the subnet.
	fromClient bool
	// outside is set if the client comes through a floating IP.
	outside bool
}

// admission is how surely a rule lets a flow in. The exact source is not known
// to us: a project cannot always see the amphora, nor we our own address after NAT.
type admission int

const (
	closed admission = iota
	perhaps
	open
)

func (f flow) admission(rule rules.SecGroupRule) admission {
	if !openstack.RuleOpensTCP(rule, f.port) || (rule.EtherType == "IPv6") != f.subnet.Addr().Is6() {
		return closed
	}
	source, err := netip.ParsePrefix(rule.RemoteIPPrefix)
	switch {
	// An amphora's ports are in no group of the project.
	case rule.RemoteGroupID != "" && (f.outside || !f.fromClient):
		return closed
	case rule.RemoteGroupID != "" || rule.RemoteAddressGroupID != "":
		return perhaps
	case rule.RemoteIPPrefix == "" || source.Bits() == 0:
		return open
	case err != nil:
		return perhaps
	case f.fromClient && f.outside && source.Overlaps(f.subnet) && source.Bits() >= f.subnet.Bits():
		return closed
	case f.fromClient:
		return perhaps
	case !source.Overlaps(f.subnet):
		return closed
	case source.Bits() <= f.subnet.Bits():
		return open
	}
	return perhaps
}

// inspectPath looks in the cloud for the reason why requests do not arrive.
func (t *loadBalancerCheck) inspectPath(ctx context.Context) (*pendingFinding, error) {
	subject := "load balancer " + t.evidence.Address
	balancer, err := loadbalancers.Get(ctx, t.cloud.LoadBalancer, t.evidence.ID).Extract()
	if err != nil {
		return nil, err
	}
	if balancer.ProvisioningStatus == "ERROR" {
		return analyzePending(balancer, nil), nil
	}
	var members []pools.Member
	for _, pool := range balancer.Pools {
		some, err := openstack.List(ctx, pools.ListMembers(t.cloud.LoadBalancer, pool.ID, nil), pools.ExtractMembers)
		if err != nil {
			return nil, err
		}
		members = append(members, some...)
	}
	if len(members) == 0 {
		return pendingFor(30*time.Second, subject, api.NoEligibleNodes, "it has no members").
			next("Check node-selector in the CCM's cloud.conf and the annotations, and that the nodes have an InternalIP."), nil
	}
	subnet, err := subnets.Get(ctx, t.cloud.Network, cmp.Or(members[0].SubnetID, balancer.VipSubnetID)).Extract()
	if err != nil {
		return nil, err
	}
	path := flow{port: members[0].ProtocolPort, fromClient: balancer.Provider == "ovn", outside: t.floating}
	if path.subnet, err = netip.ParsePrefix(subnet.CIDR); err != nil {
		return nil, err
	}
	pages := ports.List(t.cloud.Network, ports.ListOpts{NetworkID: subnet.NetworkID})
	nodePorts, err := openstack.List(ctx, pages, func(page pagination.Page) (all []memberPort, err error) {
		err = ports.ExtractPortsInto(page, &all)
		return all, err
	})
	if err != nil {
		return nil, err
	}
	nodePorts = slices.DeleteFunc(nodePorts, func(port memberPort) bool {
		return !slices.ContainsFunc(port.FixedIPs, func(ip ports.IP) bool {
			return slices.ContainsFunc(members, func(member pools.Member) bool { return member.Address == ip.IPAddress })
		})
	})
	byID := map[string]*groups.SecGroup{}
	for _, port := range nodePorts {
		for _, id := range port.SecurityGroups {
			if byID[id] != nil {
				continue
			}
			if byID[id], err = groups.Get(ctx, t.cloud.Network, id).Extract(); err != nil {
				return nil, err
			}
		}
	}
	return path.analyze(subject, nodePorts, byID), nil
}

// analyze names the security groups that keep the flow from the members' ports.
func (f flow) analyze(subject string, members []memberPort, byID map[string]*groups.SecGroup) *pendingFinding {
	var names []string
	var first string
	barred, sure := 0, 0
	for _, port := range members {
		best := closed
		if len(port.SecurityGroups) == 0 && !port.PortSecurityEnabled {
			best = open
		}
		for _, id := range port.SecurityGroups {
			for _, rule := range byID[id].Rules {
				best = max(best, f.admission(rule))
			}
		}
		if best == open {
			continue
		}
		barred++
		if best == closed {
			sure++
		}
		for _, id := range port.SecurityGroups {
			names, first = append(names, byID[id].Name), cmp.Or(first, id)
		}
	}
	// With OVN, rules for some addresses are usual, and so is a client that cannot reach a private address at all.
	if barred == 0 || sure == 0 && f.fromClient && !f.outside {
		return nil
	}
	source, from := f.subnet.String(), "the load balancer in "+f.subnet.String()
	if f.fromClient {
		source, from = "CLIENT-CIDR", "this client, whose address OVN keeps"
	}
	// The CCM sets the address only after its own group is in place, but the rule has yet to reach the hypervisors.
	gracePeriod, verb := 5*time.Second, "admits"
	if sure < len(members) {
		gracePeriod = time.Minute
	}
	if sure == 0 {
		verb = "is sure to admit"
	}
	where := fmt.Sprintf("on %d of %s", barred, problem.Count(len(members), "member"))
	if len(names) == 0 {
		return pendingFor(gracePeriod, subject, api.NodePortClosed, "%s the port has no security group, so nothing reaches NodePort %d", where, f.port).
			next("Give the nodes' ports a security group that admits TCP 30000-32767 from %s.", source)
	}
	return pendingFor(gracePeriod, subject, api.NodePortClosed, "%s, no rule of security group %s %s TCP port %d from %s",
		where, problem.List(pick.Distinct(names)), verb, f.port, from).
		next("Set manage-security-groups=true in the CCM's cloud.conf, "+
			"or run `openstack security group rule create --protocol tcp --dst-port 30000:32767 --remote-ip %s %s`.", source, first)
}
