package contract

import (
	"crypto/rand"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// A scene is a scratch project with a routed subnet and an image. Its client is an ordinary member.
type scene struct {
	client
	admin                                  client
	public, network, subnet, router, image string
	flavors                                map[string]string
}

func TestContract(t *testing.T) {
	s := newScene(connect(t))
	cases := map[string]func(scene){
		"versions": versions, "seed": seed, "policy": policy,
		"neutron lists": neutronLists, "neutron tags": neutronTags, "subnets": subnets, "ports": ports, "security groups": securityGroups,
		"routers": routers, "images": images, "volumes": volumes, "attached volume": attachedVolume, "server groups": serverGroups, "refused servers": refusedServers,
		"volume-backed server": volumeBackedServer, "server on local disk": serverOnLocalDisk, "no valid host": noValidHost,
		"one-call load balancer": oneCallLoadBalancer, "stepwise load balancer": stepwiseLoadBalancer,
		"refused load balancers": refusedLoadBalancers, "shelved servers": shelvedServers, "quotas": quotas,
	}
	// These go alone: a Keystone with several threads confuses the tokens of concurrent callers.
	s.play("logins", logins)
	s.play("application credentials", applicationCredentials)
	s.play("access rules", accessRules)
	s.play("readers", readers)
	s.play("second factor", secondFactor)
	// The rest mostly wait, so they are not held to -parallel.
	var running sync.WaitGroup
	for name, run := range cases {
		running.Go(func() { s.play(name, run) })
	}
	running.Wait()
}

func (s scene) play(name string, run func(scene)) {
	s.t.Run(name, func(t *testing.T) {
		s.t, s.admin.t = t, t
		run(s)
	})
}

// connect logs in as lab-admin.
func connect(t *testing.T) client {
	var file []byte
	c := client{t: t, pause: time.Second}
	if path := os.Getenv("OPENSTACK_LAB_CLOUDS"); path != "" {
		var err error
		file, err = os.ReadFile(path)
		must.Succeed(t, err)
	} else {
		// The cases that catch a load balancer pending need room on a loaded machine.
		cloud, err := simulator.Start(simulator.Options{Delays: simulator.Delays{LoadBalancer: time.Second}})
		must.Succeed(t, err)
		t.Cleanup(cloud.Close)
		file, c.pause = cloud.CloudsYAML(), 10*time.Millisecond
	}
	var config struct {
		Clouds map[string]struct{ Auth map[string]string }
	}
	must.Succeed(t, yaml.Unmarshal(file, &config))
	auth := config.Clouds["lab-admin"].Auth
	if !strings.HasPrefix(auth["auth_url"], "http://127.") {
		t.Fatalf("lab-admin has the auth_url %q; the suite runs only on a lab on loopback", auth["auth_url"])
	}
	c.urls = map[string]string{"keystone": auth["auth_url"]}
	return c.login(auth["username"], auth["password"])
}

const passwordLogin = `POST keystone /auth/tokens {auth: {
  identity: {methods: [password], password: {user: {name: %q, domain: {id: default}, password: %q}}},
  scope: {project: {name: %[1]q, domain: {name: Default}}}}}`

// login enters the project that has the user's name.
func (c client) login(name, password string) client {
	c.token, c.name = "", name
	return c.holding(c.call(201, passwordLogin, name, password))
}

func (c client) holding(token reply) client {
	c.token, c.user, c.project = token.header.Get("X-Subject-Token"), token.at("token.user.id"), token.at("token.project.id")
	c.urls = map[string]string{}
	urls := token.all("token.catalog", "endpoints.0.url")
	for i, name := range token.all("token.catalog", "name") {
		c.urls[name] = urls[i] + map[string]string{"neutron": "/v2.0", "glance": "/v2", "octavia": "/v2/lbaas"}[name]
	}
	return c
}

// newProject makes a project and its user, and removes them with all they hold when the test ends.
func (c client) newProject(roles ...string) client {
	name := "contract-" + strings.ToLower(rand.Text()[:8])
	project := c.call(201, "POST keystone /projects {project: {name: %s, domain_id: default}}", name).at("project.id")
	c.t.Cleanup(func() {
		// Only admin can delete the default group.
		for _, id := range c.call(200, "GET neutron /security-groups?project_id=%s", project).all("security_groups", "id") {
			c.call(204, "DELETE neutron /security-groups/%s", id)
		}
		c.call(204, "DELETE keystone /projects/%s", project)
	})
	user := c.call(201, "POST keystone /users {user: {name: %s, domain_id: default, password: %[1]s}}", name).at("user.id")
	c.t.Cleanup(func() { c.call(204, "DELETE keystone /users/%s", user) })
	for _, role := range roles {
		c.call(204, "PUT keystone /projects/%s/users/%s/roles/%s", project, user, c.call(200, "GET keystone /roles?name=%s", role).at("roles.0.id"))
	}
	member := c.login(name, name)
	c.t.Cleanup(member.empty)
	return member
}

// empty runs as a member, who cannot delete what other projects hold.
func (c client) empty() {
	for _, id := range c.send("GET octavia /loadbalancers").all("loadbalancers", "id") {
		for tries := 0; c.send("DELETE octavia /loadbalancers/%s?cascade=true", id).status == 409 && tries < 120; tries++ {
			time.Sleep(c.pause)
		}
		c.await("", "404", "GET octavia /loadbalancers/%s", id)
	}
	sweep := func(service, path, query string) {
		for _, id := range c.call(200, "GET %s /%s%s", service, path, query).all(strings.ReplaceAll(strings.TrimPrefix(path, "os-"), "-", "_"), "id") {
			if r := c.send("DELETE %s /%s/%s", service, path, id); r.status >= 400 && r.status != 404 {
				c.t.Errorf("%s: %d %s", r.request, r.status, r.text)
			}
		}
	}
	mine := "?project_id=" + c.project
	sweep("nova", "servers", "")
	c.await("servers.#", "0", "GET nova /servers")
	sweep("nova", "os-server-groups", "")
	sweep("cinder", "volumes", "?status=available")
	sweep("glance", "images", "?owner="+c.project)
	sweep("neutron", "floatingips", mine)
	interfaces := c.call(200, "GET neutron /ports%s&device_owner=network:router_interface", mine)
	for i, router := range interfaces.all("ports", "device_id") {
		c.call(200, "PUT neutron /routers/%s/remove_router_interface {port_id: %s}", router, interfaces.all("ports", "id")[i])
	}
	for _, path := range []string{"routers", "ports", "networks"} {
		sweep("neutron", path, mine)
	}
	c.await("volumes.#", "0", "GET cinder /volumes")
}

func newScene(admin client) scene {
	s := scene{client: admin.newProject("member", "load-balancer_member"), admin: admin, flavors: map[string]string{}}
	s.public = s.call(200, "GET neutron /networks?router:external=true&name=public").at("networks.0.id")
	s.network, s.subnet = s.newSubnet("10.0.0.0/24")
	s.router = s.call(201, "POST neutron /routers {router: {external_gateway_info: {network_id: %s}}}", s.public).at("router.id")
	s.call(200, "PUT neutron /routers/%s/add_router_interface {subnet_id: %s}", s.router, s.subnet)
	s.image = s.newImage("min_disk: 2")
	flavors := s.call(200, "GET nova /flavors")
	for i, name := range flavors.all("flavors", "name") {
		s.flavors[name] = flavors.all("flavors", "id")[i]
	}
	return s
}

func (c client) newSubnet(cidr string) (network, subnet string) {
	network = c.call(201, "POST neutron /networks {network: {name: net}}").at("network.id")
	return network, c.call(201, "POST neutron /subnets {subnet: {network_id: %s, ip_version: 4, cidr: %s}}", network, cidr).at("subnet.id")
}

func (c client) newImage(fields string) string {
	id := c.call(201, "POST glance /images {name: image, disk_format: raw, container_format: bare, %s}", fields).at("id")
	c.call(204, "PUT glance /images/%s/file disk", id)
	return id
}

func (s scene) newPort() string {
	return s.call(201, "POST neutron /ports {port: {network_id: %s}}", s.network).at("port.id")
}
