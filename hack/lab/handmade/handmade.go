// Package handmade builds a cluster's cloud resources call by call, as a person
// would, for tests of clusters that the product did not make.
package handmade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
)

type object = map[string]any

// resource holds what is needed of any kind of resource.
type resource struct {
	ID, Name, Status string
	Provisioning     string              `json:"provisioning_status"`
	VIPPortID        string              `json:"vip_port_id"`
	VIP              netip.Addr          `json:"vip_address"`
	Floating         netip.Addr          `json:"floating_ip_address"`
	FixedIPs         []cloudview.FixedIP `json:"fixed_ips"`
	NetworkID        string              `json:"network_id"`
	External         bool                `json:"router:external"`
	Provider         string
}

// Site is a network with a router, a security group and, given Octavia, a load
// balancer for ports 6443 and 50000. Everything bears the site's name.
type Site struct {
	Name                                     string
	NetworkID, SubnetID, GroupID, ExternalID string
	LoadBalancerID                           string
	VIP, Endpoint                            netip.Addr // the load balancer's private and floating addresses

	cloud *cloudview.Client
	ovn   bool
}

// Server is one node of a site.
type Server struct {
	Name         string
	UserData     []byte
	ControlPlane bool   // joins the load balancer
	Floating     bool   // gets a floating IP of its own
	TalosVersion string // its image's os_version, if any

	// AddServer fills these in.
	ID, PortID          string
	Address, FloatingIP netip.Addr
}

// calls keeps the first error, so that a build reads as a list.
type calls struct {
	ctx context.Context
	err error
}

func (c *calls) send(service *gophercloud.ServiceClient, method, path string, body, reply any) {
	if c.err == nil {
		_, c.err = service.Request(c.ctx, method, service.ServiceURL(path), &gophercloud.RequestOpts{
			JSONBody: body, JSONResponse: reply, OkCodes: []int{200, 201, 202, 204},
		})
	}
}

func (c *calls) create(service *gophercloud.ServiceClient, path, kind string, fields object) resource {
	var reply map[string]resource
	c.send(service, "POST", path, object{kind: fields}, &reply)
	return reply[kind]
}

// find returns the first item of a collection that matches, or the zero value.
func (c *calls) find(service *gophercloud.ServiceClient, path string, match func(resource) bool) resource {
	key, _, _ := strings.Cut(strings.TrimPrefix(path, "lbaas/"), "?")
	items, err := cloudview.List[resource](c.ctx, service, path, strings.ReplaceAll(key, "-", "_"))
	c.err = cmp.Or(c.err, err)
	if i := slices.IndexFunc(items, match); i >= 0 {
		return items[i]
	}
	return resource{}
}

func named(name string) func(resource) bool { return func(r resource) bool { return r.Name == name } }

func (c *calls) awaitActive(service *gophercloud.ServiceClient, path, kind string) {
	for delay := 10 * time.Millisecond; c.err == nil; delay = min(delay*3/2, time.Second) {
		var reply map[string]resource
		c.send(service, "GET", path, nil, &reply)
		switch cmp.Or(reply[kind].Provisioning, reply[kind].Status) {
		case "ACTIVE":
			return
		case "ERROR":
			c.err = fmt.Errorf("%s %s is in ERROR", kind, reply[kind].Name)
		}
		time.Sleep(delay)
	}
}

// Create builds a site. Its group admits its own subnet, and anyone to ports 6443 and 50000.
func Create(ctx context.Context, cloud *cloudview.Client, name, cidr string) (*Site, error) {
	c, s, neutron := &calls{ctx: ctx}, &Site{Name: name, cloud: cloud}, cloud.Network
	s.ExternalID = c.find(neutron, "networks", func(r resource) bool { return r.External }).ID
	if s.ExternalID == "" {
		return nil, cmp.Or(c.err, errors.New("a hand-made site needs an external network"))
	}
	if c.find(neutron, "networks", named(name)).ID != "" {
		return nil, fmt.Errorf("there is already a network named %q", name)
	}
	s.NetworkID = c.create(neutron, "networks", "network", object{"name": name}).ID
	s.SubnetID = c.create(neutron, "subnets", "subnet", object{"name": name, "network_id": s.NetworkID, "cidr": cidr, "ip_version": 4}).ID
	router := c.create(neutron, "routers", "router", object{"name": name, "external_gateway_info": object{"network_id": s.ExternalID}})
	c.send(neutron, "PUT", "routers/"+router.ID+"/add_router_interface", object{"subnet_id": s.SubnetID}, nil)
	s.GroupID = c.create(neutron, "security-groups", "security_group", object{"name": name}).ID
	for _, rule := range []object{
		{"remote_ip_prefix": cidr},
		{"protocol": "tcp", "port_range_min": 6443, "port_range_max": 6443},
		{"protocol": "tcp", "port_range_min": 50000, "port_range_max": 50000},
	} {
		rule["security_group_id"], rule["direction"] = s.GroupID, "ingress"
		c.create(neutron, "security-group-rules", "security_group_rule", rule)
	}
	if cloud.LoadBalancer != nil {
		s.createLoadBalancer(c)
	}
	return s, c.err
}

func (s *Site) octavia(c *calls, path, kind string, fields object) string {
	id := c.create(s.cloud.LoadBalancer, "lbaas/"+path, kind, fields).ID
	c.awaitActive(s.cloud.LoadBalancer, "lbaas/loadbalancers/"+cmp.Or(s.LoadBalancerID, id), "loadbalancer")
	return id
}

func (s *Site) createLoadBalancer(c *calls) {
	s.octavia(c, "loadbalancers", "loadbalancer", object{"name": s.Name, "vip_subnet_id": s.SubnetID})
	s.Endpoint = s.float(c, s.findLoadBalancer(c).VIPPortID)
	algorithm := "ROUND_ROBIN"
	if s.ovn {
		algorithm = "SOURCE_IP_PORT"
	}
	for _, port := range []int{6443, 50000} {
		name := fmt.Sprint(s.Name, "-", port)
		listener := s.octavia(c, "listeners", "listener", object{"name": name, "loadbalancer_id": s.LoadBalancerID, "protocol": "TCP", "protocol_port": port})
		pool := s.octavia(c, "pools", "pool", object{"name": name, "listener_id": listener, "protocol": "TCP", "lb_algorithm": algorithm})
		s.octavia(c, "healthmonitors", "healthmonitor", object{"pool_id": pool, "type": "TCP", "delay": 5, "timeout": 3, "max_retries": 2})
	}
}

func (s *Site) findLoadBalancer(c *calls) resource {
	lb := c.find(s.cloud.LoadBalancer, "lbaas/loadbalancers", named(s.Name))
	s.LoadBalancerID, s.VIP, s.ovn = lb.ID, lb.VIP, lb.Provider == "ovn"
	return lb
}

func (s *Site) float(c *calls, portID string) netip.Addr {
	return c.create(s.cloud.Network, "floatingips", "floatingip", object{"floating_network_id": s.ExternalID, "port_id": portID}).Floating
}

// Find returns the site that Create built under that name, without its Endpoint.
func Find(ctx context.Context, cloud *cloudview.Client, name string) (*Site, error) {
	c, s := &calls{ctx: ctx}, &Site{Name: name, cloud: cloud}
	subnet := c.find(cloud.Network, "subnets", named(name))
	if subnet.ID == "" {
		return nil, cmp.Or(c.err, fmt.Errorf("there is no site %q; make it with `lab handmade site %s`", name, name))
	}
	s.SubnetID, s.NetworkID = subnet.ID, subnet.NetworkID
	s.ExternalID = c.find(cloud.Network, "networks", func(r resource) bool { return r.External }).ID
	s.GroupID = c.find(cloud.Network, "security-groups", named(name)).ID
	s.findLoadBalancer(c)
	return s, c.err
}

// AddServer boots a server and returns it once it is ACTIVE.
func (s *Site) AddServer(ctx context.Context, server Server) (Server, error) {
	c := &calls{ctx: ctx}
	port := c.create(s.cloud.Network, "ports", "port", object{"name": server.Name, "network_id": s.NetworkID, "security_groups": []string{s.GroupID}})
	if c.err != nil {
		return server, c.err
	}
	server.PortID, server.Address = port.ID, port.FixedIPs[0].Address
	fields := object{
		"name": server.Name, "imageRef": s.image(c, server.TalosVersion), "networks": []object{{"port": port.ID}},
		"flavorRef": c.find(s.cloud.Compute, "flavors", named("m1.medium")).ID,
	}
	if len(server.UserData) > 0 {
		fields["user_data"] = server.UserData
	}
	server.ID = c.create(s.cloud.Compute, "servers", "server", fields).ID
	if server.Floating {
		server.FloatingIP = s.float(c, port.ID)
	}
	for _, number := range []int{6443, 50000} {
		if server.ControlPlane && s.LoadBalancerID != "" {
			pool := c.find(s.cloud.LoadBalancer, "lbaas/pools", named(fmt.Sprint(s.Name, "-", number)))
			s.octavia(c, "pools/"+pool.ID+"/members", "member", object{"address": server.Address, "protocol_port": number, "subnet_id": s.SubnetID})
		}
	}
	c.awaitActive(s.cloud.Compute, "servers/"+server.ID, "server")
	return server, c.err
}

func (s *Site) image(c *calls, version string) string {
	glance, name := s.cloud.Image, strings.TrimSuffix("handmade-talos-"+version, "-")
	image := c.find(glance, "images?name="+name, named(name))
	if image.ID != "" {
		return image.ID
	}
	fields := object{"name": name, "disk_format": "raw", "container_format": "bare"}
	if version != "" {
		fields["os_version"] = version
	}
	c.send(glance, "POST", "images", fields, &image)
	if c.err == nil {
		_, c.err = glance.Put(c.ctx, glance.ServiceURL("images", image.ID, "file"), strings.NewReader("not a disk"), nil, &gophercloud.RequestOpts{
			MoreHeaders: map[string]string{"Content-Type": "application/octet-stream"}, OkCodes: []int{204},
		})
	}
	return image.ID
}

// Existing returns a site for adding servers to a network that is already there.
func Existing(cloud *cloudview.Client, networkID, groupID string) *Site {
	return &Site{NetworkID: networkID, GroupID: groupID, cloud: cloud}
}
