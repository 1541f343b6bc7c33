package ccm

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/floatingips"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/layer3/routers"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/ports"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
)

// Discover works out the Options for a cluster that was built elsewhere. What an
// earlier install settled on is kept, and so is the name of any CCM that is or was there.
func Discover(ctx context.Context, kubeClient *kube.Client, session *openstack.Session) (o Options, err error) {
	if err := session.Require(openstack.Compute, openstack.Network); err != nil {
		return o, err
	}
	found, err := survey(ctx, kubeClient)
	if err != nil {
		return o, err
	}
	nodes, err := kubeClient.Nodes(ctx)
	if err != nil {
		return o, err
	}
	attachments, err := locate(ctx, session, nodes)
	if err != nil {
		return o, err
	}
	o.discovered = true
	o.ClusterName = found.clusterName()
	o.NoLoadBalancers = session.LoadBalancer == nil
	if o.ClusterName == "" {
		earlier, err := earlierName(ctx, kubeClient, session)
		if err != nil {
			return o, err
		}
		o.ClusterName = cmp.Or(earlier, fmt.Sprintf("talos-%.12s", strings.ReplaceAll(found.UID, "-", "")))
	}
	// This is where Talos has pointed its own kube-proxy.
	config, err := kubeClient.CoreV1().ConfigMaps(Namespace).Get(ctx, "kubeconfig-in-cluster", metav1.GetOptions{})
	if kube.IgnoreNotFound(err) != nil {
		return o, fmt.Errorf("looking for KubePrism: %w", err)
	}
	o.KubePrism = err == nil && slices.Contains(strings.Fields(config.Data["kubeconfig"]), "https://127.0.0.1:"+kubePrismPort)
	if o.keep(found) || o.NoLoadBalancers {
		return o, nil
	}
	if o.Provider, err = provider(ctx, session); err != nil {
		return o, err
	}
	var ids []string
	for _, a := range attachments {
		ids = append(ids, a.subnetID)
		// We cannot tell what the groups admit. The CCM's own opens only each Service's NodePorts.
		o.ManageSecurityGroups = o.ManageSecurityGroups || len(a.port.SecurityGroups) > 0
	}
	ids = pick.Distinct(ids)
	if len(ids) == 1 {
		o.SubnetID = ids[0]
	} else {
		o.SubnetChoices = ids
	}
	o.FloatingNetworkID, err = floatingNetwork(ctx, session, attachments)
	o.InternalOnly = o.FloatingNetworkID == ""
	if err == nil && o.InternalOnly && o.Provider == "ovn" && len(attachments) > 0 {
		// OVN's load balancers carry no traffic on a provider network without a router.
		routing, err := session.RoutingOf(ctx, attachments[0].port.NetworkID, attachments[0].subnetID)
		if openstack.IsNotFound(err) {
			o.NoLoadBalancers = true // This Neutron has no routers.
			return o, nil
		}
		o.NoLoadBalancers = !routing.Attached
		return o, err
	}
	return o, err
}

// Defaults returns the Options that the cloud alone settles, for a cluster that does not exist yet.
func Defaults(ctx context.Context, session *openstack.Session) (o Options, err error) {
	o.ManageSecurityGroups, o.discovered = true, true
	if session.LoadBalancer != nil {
		o.Provider, err = provider(ctx, session)
	}
	return o, err
}

// provider returns "" if the cloud does not let us list them.
func provider(ctx context.Context, session *openstack.Session) (string, error) {
	offered, err := session.OctaviaProviders(ctx)
	if openstack.IsForbidden(err) {
		return "", nil
	}
	return openstack.PickProvider(offered), err
}

// keep takes over the choices of our earlier install, and reports whether they cover load balancing.
func (o *Options) keep(found *installation) bool {
	if found.Secret == nil {
		return false
	}
	for _, w := range found.workloads {
		for _, variable := range w.container.Env {
			value := cmp.Or(string(found.Secret.Data[variable.Name]), strings.ReplaceAll(variable.Value, "$$", "$"))
			if variable.Name == "KUBERNETES_SERVICE_PORT" && value == kubePrismPort {
				o.KubePrism = true
			} else if strings.HasSuffix(strings.ToUpper(variable.Name), "_PROXY") && value != "" {
				if o.Env == nil {
					o.Env = map[string]string{}
				}
				o.Env[variable.Name] = value
			}
		}
	}
	settings := cloudconfig.SettingsIn(found.Secret)
	if settings == nil || settings.LoadBalancer.SubnetID == "" {
		return false
	}
	lb := settings.LoadBalancer
	o.SubnetID, o.FloatingNetworkID, o.Provider = lb.SubnetID, lb.FloatingNetworkID, lb.Provider
	o.InternalOnly, o.ManageSecurityGroups = lb.Internal, lb.ManageSecurityGroups
	return true
}

// attachment is where a node's address lies in Neutron.
type attachment struct {
	port     ports.Port
	subnetID string
}

// locate finds the nodes in the session's project, and refuses a project that does not hold them.
func locate(ctx context.Context, session *openstack.Session, nodes []corev1.Node) ([]attachment, error) {
	if len(nodes) == 0 {
		return nil, problem.New("the cluster has no Nodes to work out the CCM's settings from").Next("Wait until `kubectl get nodes` lists the control planes.")
	}
	all, err := openstack.List(ctx, servers.ListSimple(session.Compute, nil), servers.ExtractServers)
	if err != nil {
		return nil, fmt.Errorf("listing servers: %w", err)
	}
	projectPorts, err := openstack.List(ctx, ports.List(session.Network, ports.ListOpts{ProjectID: session.ProjectID}), ports.ExtractPorts)
	if err != nil {
		return nil, fmt.Errorf("listing ports: %w", err)
	}
	var (
		attachments      []attachment
		missing, claimed []string
	)
	for _, node := range nodes {
		id, hasID := kube.ParseProviderID(node.Spec.ProviderID)
		var held bool
		for _, server := range all {
			certain := server.ID == id.ServerID || !hasID && strings.EqualFold(server.ID, node.Status.NodeInfo.SystemUUID)
			if !certain && (hasID || server.Name != node.Name) {
				continue
			}
			// Another project may well have a server of the same name, so the address must match too.
			a, matches := attach(node, server.ID, projectPorts)
			held = held || certain || matches
			if matches {
				attachments = append(attachments, a)
			}
		}
		if !held {
			missing = append(missing, node.Name)
		}
		if !held && hasID && kube.NodeReady(node) && !kube.Leaving(&node) {
			claimed = append(claimed, node.Name)
		}
	}
	where := fmt.Sprintf("project %s in region %s", session.ProjectName, session.Region)
	switch {
	case len(missing) == len(nodes):
		return nil, problem.New("%s holds no server with the ID, or the name and address, of any Node: %s", where, problem.List(missing)).
			Next("A CCM with these credentials would delete the Nodes. Choose the nodes' project and region with --os-cloud or OS_REGION_NAME.")
	case len(claimed) > 0:
		return nil, problem.New("%s has no server with the ProviderID of these running Nodes: %s", where, problem.List(claimed)).
			Next("The CCM would delete them as soon as they are not Ready. `verify-nodes` says what is wrong with each.")
	}
	return attachments, nil
}

// attach finds the port of a server that has the node's address, IPv4 first.
func attach(node corev1.Node, serverID string, all []ports.Port) (attachment, bool) {
	// Until the CCM has run, the kubelet may give its address in this annotation alone.
	addresses := strings.Split(node.Annotations[kube.ProvidedIPAnnotation], ",")
	addresses = append(addresses, kube.InternalIPs(node)...)
	for _, wantIPv4 := range []bool{true, false} {
		for _, address := range addresses {
			if parsed, err := netip.ParseAddr(address); err != nil || parsed.Is4() != wantIPv4 {
				continue
			}
			for _, port := range all {
				fixed := pick.First(port.FixedIPs, func(ip ports.IP) bool { return ip.IPAddress == address })
				if fixed != nil && port.DeviceID == serverID {
					return attachment{port, fixed.SubnetID}, true
				}
			}
		}
	}
	return attachment{}, false
}

// floatingNetwork returns the network that the nodes' router leads to, or "" if there is none.
func floatingNetwork(ctx context.Context, session *openstack.Session, attachments []attachment) (string, error) {
	all, err := openstack.List(ctx, routers.List(session.Network, routers.ListOpts{}), routers.ExtractRouters)
	if openstack.IsNotFound(err) {
		// This Neutron has no routers, and so no floating IPs.
		return "", nil
	} else if err != nil {
		return "", fmt.Errorf("listing routers: %w", err)
	}
	seen := map[string]bool{}
	for _, a := range attachments {
		if seen[a.subnetID] {
			continue
		}
		seen[a.subnetID] = true
		neighbours, err := openstack.List(ctx, ports.List(session.Network, ports.ListOpts{NetworkID: a.port.NetworkID}), ports.ExtractPorts)
		if err != nil {
			return "", fmt.Errorf("listing ports: %w", err)
		}
		for _, router := range all {
			if router.GatewayInfo.NetworkID != "" && slices.ContainsFunc(neighbours, func(port ports.Port) bool {
				return port.DeviceID == router.ID && port.DeviceOwner != "network:router_gateway" &&
					slices.ContainsFunc(port.FixedIPs, func(ip ports.IP) bool { return ip.SubnetID == a.subnetID })
			}) {
				return router.GatewayInfo.NetworkID, nil
			}
		}
	}
	// The router of a shared network cannot be seen, but a node's floating IP shows where it leads.
	floating, err := openstack.List(ctx, floatingips.List(session.Network, floatingips.ListOpts{ProjectID: session.ProjectID}), floatingips.ExtractFloatingIPs)
	if err != nil {
		return "", fmt.Errorf("listing floating IPs: %w", err)
	}
	for _, ip := range floating {
		if slices.ContainsFunc(attachments, func(a attachment) bool { return a.port.ID == ip.PortID }) {
			return ip.FloatingNetworkID, nil
		}
	}
	return "", nil
}

// earlierName reads the name of a CCM that is gone from the load balancers that it made.
func earlierName(ctx context.Context, kubeClient *kube.Client, session *openstack.Session) (string, error) {
	if session.LoadBalancer == nil {
		return "", nil
	}
	services, err := balanced(ctx, kubeClient)
	if err != nil {
		return "", err
	}
	for _, service := range services {
		id := service.Annotations[BalancerAnnotation]
		if id == "" {
			continue
		}
		balancer, err := loadbalancers.Get(ctx, session.LoadBalancer, url.PathEscape(id)).Extract()
		if openstack.IsNotFound(err) {
			continue
		} else if err != nil {
			return "", fmt.Errorf("reading the load balancer of Service %s/%s: %w", service.Namespace, service.Name, err)
		}
		rest, made := strings.CutPrefix(balancer.Name, "kube_service_")
		if name, own := strings.CutSuffix(rest, "_"+service.Namespace+"_"+service.Name); made && own {
			return name, nil
		}
	}
	return "", nil
}
