package simulator_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/config"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// What the simulator shares with a real OpenStack is tested in hack/lab/contract. The rest is tested here.

type user struct {
	*simulator.Cloud
	t                                      *testing.T
	provider                               *gophercloud.ProviderClient
	nova, neutron, glance, cinder, octavia *gophercloud.ServiceClient // nil if not in the catalog
}

func start(t *testing.T, shape string) user {
	t.Parallel()
	cloud := must.Value(simulator.Start(simulator.Options{Shape: shape}))
	t.Cleanup(cloud.Close)
	path := filepath.Join(t.TempDir(), "clouds.yaml")
	if err := os.WriteFile(path, cloud.CloudsYAML(), 0o600); err != nil {
		t.Fatal(err)
	}
	auth, where, tlsConfig, err := clouds.Parse(clouds.WithLocations(path), clouds.WithCloudName("lab"), clouds.WithRegion("RegionOne"))
	if err != nil {
		t.Fatal(err)
	}
	u := user{Cloud: cloud, t: t, provider: must.Value(config.NewProviderClient(t.Context(), auth, config.WithTLSConfig(tlsConfig)))}
	u.nova, u.neutron = must.Value(openstack.NewComputeV2(u.provider, where)), must.Value(openstack.NewNetworkV2(u.provider, where))
	u.glance = must.Value(openstack.NewImageV2(u.provider, where))
	u.nova.Microversion = "2.60"
	if client, err := openstack.NewBlockStorageV3(u.provider, where); err == nil {
		u.cinder = client
	}
	if client, err := openstack.NewLoadBalancerV2(u.provider, where); err == nil {
		u.octavia = client
	}
	return u
}

// send takes "METHOD PATH [YAML]". The status is 0 if there was no reply.
func (u user) send(service *gophercloud.ServiceClient, format string, args ...any) (int, string) {
	words := append(strings.SplitN(fmt.Sprintf(format, args...), " ", 3), "")
	options := &gophercloud.RequestOpts{KeepResponseBody: true}
	for status := 200; status < 600; status++ {
		options.OkCodes = append(options.OkCodes, status)
	}
	if strings.HasSuffix(words[1], "/file") {
		options.RawBody, options.MoreHeaders = strings.NewReader(words[2]), map[string]string{"Content-Type": "application/octet-stream"}
	} else if words[2] != "" {
		options.JSONBody = json.RawMessage(must.Value(yaml.YAMLToJSON([]byte(words[2]))))
	}
	response, err := service.Request(u.t.Context(), words[0], service.ServiceURL(words[1]), options)
	if err != nil {
		return 0, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode, string(must.Value(io.ReadAll(response.Body)))
}

func (u user) expect(status int, text string, service *gophercloud.ServiceClient, format string, args ...any) string {
	u.t.Helper()
	got, body := u.send(service, format, args...)
	if got != status || !strings.Contains(body, text) {
		u.t.Fatalf("%s: %d %s, want %d and %q", fmt.Sprintf(format, args...), got, body, status, text)
	}
	return body
}

func (u user) await(text string, service *gophercloud.ServiceClient, path string) {
	u.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		if _, body := u.send(service, "GET %s", path); strings.Contains(body, text) {
			return
		} else if time.Now().After(deadline) {
			u.t.Fatalf("%s: want %q in %s", path, text, body)
		}
	}
}

// id is that of the project's first resource of a kind.
func (u user) id(kind string) string { return u.Inventory().Only(kind)[0].ID }

func field(body, key string) string {
	_, rest, _ := strings.Cut(body, `"`+key+`":"`)
	value, _, _ := strings.Cut(rest, `"`)
	return value
}

func (u user) newSubnet() string {
	u.expect(201, "", u.neutron, "POST networks {network: {}}")
	u.expect(201, "", u.neutron, "POST subnets {subnet: {network_id: %s, ip_version: 4, cidr: 10.0.0.0/24}}", u.id("network"))
	return u.id("subnet")
}

func (u user) newServer(status int, name string) {
	u.t.Helper()
	image := field(u.expect(201, "", u.glance, "POST images {disk_format: raw, container_format: bare}"), "id")
	u.expect(204, "", u.glance, "PUT images/%s/file disk", image)
	flavor := field(u.expect(200, "", u.nova, "GET flavors?minRam=8192"), "id")
	u.expect(status, "", u.nova, "POST servers {server: {name: %s, networks: none, imageRef: %s, flavorRef: %s}}", name, image, flavor)
}

func TestCloudsHaveAddressesOfTheirOwn(t *testing.T) {
	seen := map[string]bool{"77": true}
	u := start(t, "")
	for range 8 {
		cloud := must.Value(simulator.Start(simulator.Options{Shape: "existing-network"}))
		t.Cleanup(cloud.Close)
		gateway := strings.Split(field(cloud.Inventory().Only("router")[0].Detail, "ip_address"), ".")
		if gateway[0] != "127" || seen[gateway[1]] {
			t.Errorf("the gateway %v is not in a loopback range of its own", gateway)
		}
		seen[gateway[1]] = true
	}
	u.Close()
	u.expect(0, "", u.nova, "GET servers")
}

func TestInventoryShowsEveryChangeAndItsUndoing(t *testing.T) {
	u := start(t, "existing-network")
	before := fmt.Sprintf("%#v", u.Inventory())
	for _, step := range [][2]string{
		{"PUT networks/%s {network: {description: changed}}", `PUT networks/%s {network: {description: ""}}`},
		{"PUT networks/%s/tags/a", "DELETE networks/%s/tags/a"},
	} {
		for i, call := range step {
			u.send(u.neutron, call, u.id("network"))
			if same := fmt.Sprintf("%#v", u.Inventory()) == before; same != (i == 1) {
				t.Errorf("after %s, the inventory is as it was: %v", call, same)
			}
		}
	}
	if secret := strings.Fields(strings.Split(string(u.CloudsYAML()), "secret:")[1])[0]; strings.Contains(before, secret) {
		t.Error("the inventory holds the credential's secret")
	}
}

func TestAnUploadThatBreaksOffLeavesTheImageQueued(t *testing.T) {
	u := start(t, "")
	image := "images/" + field(u.expect(201, "", u.glance, "POST images {disk_format: raw, container_format: bare}"), "id")
	body, feed := io.Pipe()
	request := must.Value(http.NewRequestWithContext(t.Context(), "PUT", u.glance.ServiceURL(image, "file"), body))
	request.Header = http.Header{"X-Auth-Token": {u.provider.Token()}, "Content-Type": {"application/octet-stream"}}
	go func() { _, _ = http.DefaultClient.Do(request) }()
	must.Value(feed.Write(make([]byte, 1<<16)))
	u.await(`"saving"`, u.glance, image)
	feed.CloseWithError(io.ErrClosedPipe)
	u.await(`"queued"`, u.glance, image)
}
