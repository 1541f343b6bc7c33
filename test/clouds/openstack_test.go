//go:build linux

package clouds

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// dashboardFile is laid out as the dashboard's download for a user, which has no password.
const dashboardFile = `# Downloaded from the dashboard.
clouds:
  openstack:
    auth:
      auth_url: %s
      username: "%s"
      project_id: %s
      project_name: "%[2]s"
      user_domain_name: "Default"
    region_name: "RegionOne"
    interface: "public"
    identity_api_version: 3
`

// becomeTenant moves the user to a new project, whose quotas and networks concern nobody else.
func (s *site) becomeTenant(roles ...string) {
	keystone, name := s.admin.Identity, "clouds-"+strings.ToLower(rand.Text()[:8])
	project := s.send(keystone, "POST projects {project: {name: %s, domain_id: default}}", name).text("id")
	user := s.send(keystone, "POST users {user: {name: %s, domain_id: default, password: %[1]s}}", name).text("id")
	s.Cleanup(func() {
		for _, image := range s.list(s.admin.Image, "images?owner="+project, project) {
			s.send(s.admin.Image, "DELETE images/%s", image["id"])
		}
		for _, group := range s.list(s.admin.Network, "security-groups?project_id="+project) {
			s.send(s.admin.Network, "DELETE security-groups/%s", group["id"])
		}
		s.send(keystone, "DELETE users/%s", user)
		s.send(keystone, "DELETE projects/%s", project)
	})
	for _, role := range roles {
		s.send(keystone, "PUT projects/%s/users/%s/roles/%s", project, user, s.has(1, keystone, "roles?name="+role)["id"])
	}
	text := fmt.Sprintf(dashboardFile, strings.TrimSuffix(keystone.Endpoint, "/"), name, project)
	forUs := strings.Replace(text, "      project_id:", "      password: "+name+"\n      project_domain_name: Default\n      project_id:", 1)
	dir := s.TempDir()
	for file, text := range map[string]string{"clouds.yaml": text, "test.yaml": forUs} {
		if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600); err != nil {
			s.Fatal(err)
		}
	}
	s.user = s.CloudOf(filepath.Join(dir, "test.yaml"), "openstack")
	s.Environ["OS_CLIENT_CONFIG_FILE"], s.Environ["OS_PASSWORD"] = filepath.Join(dir, "clouds.yaml"), name
	delete(s.Environ, "OS_CLOUD")
}

// create makes a Neutron resource that goes when the test ends.
func (s *site) create(as *cloudview.Client, path, body string) string {
	id := s.send(as.Network, "POST %s %s", path, body).text("id")
	s.Cleanup(func() { s.send(as.Network, "DELETE %s/%s", path, id) })
	return id
}

func TestRealOpenStackShapes(t *testing.T) {
	tier.OpenStack(t)
	heavy := tier.AlsoHeavy(t)
	s := newSite(t, lab.Options{Cloud: lab.OpenStack})
	s.becomeTenant("member", "load-balancer_member")

	s.run("init, a short quota, and up", func(s *site) {
		before := s.inventory()
		s.Stdout(testenv.KubectlPlugin, "init", "--yes", "--control-planes", "1", "--workers", "0")
		quotas := []cluster.Quota{{Resource: "cores"}, {Resource: "floating IPs"}, {Resource: "load balancers"}}
		s.limit(quotas, func(cluster.Quota) int { return 1 })
		s.Cleanup(func() {
			s.send(s.admin.Compute, "DELETE os-quota-sets/%s", s.user.ProjectID)
			s.send(s.admin.Network, "DELETE quotas/%s", s.user.ProjectID)
			s.send(s.admin.LoadBalancer, "DELETE lbaas/quotas/%s", s.user.ProjectID)
		})
		code, _, stderr := s.Try(testenv.KubectlPlugin, "up")
		s.says(stderr, "cores is short by 1", "floating IPs is short by 1", "load balancers is short by 1", "Nothing was changed.")
		if code != 1 {
			s.Errorf("up exited with %d", code)
		}
		s.unchangedSince(before)
		s.has(0, s.user.Image, "images", s.user.ProjectID)
		s.onlyTheFileExists()

		s.limit(quotas, func(cluster.Quota) int { return 2 })
		defer s.unchangedSince(before)
		defer s.Stdout(testenv.KubectlPlugin, "down", "--yes")
		s.says(s.Stdout(testenv.KubectlPlugin, "up", "-o", "json"), `"mode": "loadBalancer"`, `"outcome": "passed"`, "no:notApplicable")
		s.Stdout(testenv.KubectlPlugin, "plan", "--exit-code")
	})

	s.run("vip mode with a zero-disk flavor, on one subnet of a network behind a second external network", func(s *site) {
		// The policy makes it external for this project alone, so that other tests keep their single one.
		external := s.create(s.admin, "networks", "{network: {name: public2}}")
		s.send(s.admin.Network, "POST subnets {subnet: {network_id: %s, ip_version: 4, cidr: 127.78.0.0/24, enable_dhcp: false}}", external)
		s.send(s.admin.Network, "POST rbac-policies {rbac_policy: {object_type: network, object_id: %s, action: access_as_external, target_tenant: '%s'}}",
			external, s.user.ProjectID)
		_, err := s.tryPlan()
		s.says(fmt.Sprint(err), "this cloud has 2 external networks", "public, public2")

		team := s.create(s.user, "networks", "{network: {name: team}}")
		s.send(s.user.Network, "POST subnets {subnet: {name: team-a, network_id: %s, ip_version: 4, cidr: 192.168.10.0/24}}", team)
		subnet := s.send(s.user.Network, "POST subnets {subnet: {name: team-b, network_id: %s, ip_version: 4, cidr: 192.168.20.0/24}}", team).text("id")
		router := s.create(s.user, "routers", "{router: {name: team, external_gateway_info: {network_id: "+external+"}}}")
		s.send(s.user.Network, "PUT routers/%s/add_router_interface {subnet_id: %s}", router, subnet)
		s.Cleanup(func() {
			s.send(s.user.Network, "PUT routers/%s/remove_router_interface {subnet_id: %s}", router, subnet)
		})

		s.set(fields{"network.existing": "team", "network.subnet": "team-b", "endpoint.mode": "vip", "controlPlane.flavor": "m1.diskless"})
		if !heavy {
			s.until = cluster.Active // A second Kubernetes does not fit into CI.
		}
		s.Cleanup(func() {
			if s.Failed() {
				s.down()
			}
		})
		s.live(func() {
			s.endpointIs(spec.ModeVIP, "", "as the file says")
			s.checkNodes()
			s.holdsSharedAddress()
			s.has(2, s.user.Network, "floatingips", pair("floating_network_id", external))
			s.has(1, s.user.Network, "ports", `"compute:`, subnet)
			s.has(1, s.user.Volume, "volumes/detail", `"size":20`, "in-use")
		})
	})
}
