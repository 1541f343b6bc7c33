package openstack

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/availabilityzones"
	"github.com/gophercloud/gophercloud/v2/openstack/loadbalancer/v2/loadbalancers"
	"golang.org/x/sync/errgroup"

	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestEndpoints(t *testing.T) {
	for _, c := range []struct {
		service Service
		catalog []string
		own     clouds.Service
		want    string
	}{
		{Network, []string{"network two public /b", "network one internal /c", "network one public /a/"}, clouds.Service{}, "/a/v2.0/"},
		{Network, []string{"network one public /v1/networking"}, clouds.Service{}, "/v1/networking/v2.0/"},
		{Network, []string{"network one public /a", "network one internal /c"}, clouds.Service{Interface: "internal"}, "/c/v2.0/"},
		{Image, []string{"image one public /dev2/v2/"}, clouds.Service{}, "/dev2/v2/"},
		{LoadBalancer, []string{"load-balancer one public /lb/v2"}, clouds.Service{}, "/lb/v2/"},
		{Volume, []string{"volume one public /v1/p1", "volumev2 one public /v2/p1", "volumev3 one public /v3/p1"}, clouds.Service{}, "/v3/p1/"},
		{Volume, []string{"block-storage one public /volume/v3"}, clouds.Service{}, "/volume/v3/"},
		{Volume, []string{"block-storage one public /volume"}, clouds.Service{}, "/volume/v3/p1/"},
		{Volume, nil, clouds.Service{Endpoint: "/own/v3/$(project_id)s"}, "/own/v3/p1/"},
		{Compute, []string{"compute one public /compute/v2/p1"}, clouds.Service{}, "/compute/v2.1/p1/"},
		{ObjectStore, []string{"object-store one public /v1/AUTH_p1"}, clouds.Service{}, "/v1/AUTH_p1/"},
		{ObjectStore, []string{"object-store one public /swift/v1/"}, clouds.Service{}, "/swift/v1/"},
		{ObjectStore, []string{"object-store one public /object/v1.0/a/b"}, clouds.Service{}, "/object/v1.0/a/b/"},
	} {
		f := newFixture(t)
		f.catalog = c.catalog
		login := f.login()
		if c.own.Endpoint != "" {
			c.own.Endpoint = f.URL + c.own.Endpoint
		}
		login.Region, login.Services = "one", map[string]clouds.Service{string(c.service): c.own}
		session, err := f.try(t, login)
		if err != nil || session.Require(c.service) != nil {
			t.Fatalf("%v: %v", c.catalog, err)
		}
		if got := (*session.clients()[c.service]).ResourceBaseURL(); got != f.URL+c.want {
			t.Errorf("%v: got %s, want %s", c.catalog, got, c.want)
		}
	}
}

func TestRequireSaysWhatTheCatalogOffers(t *testing.T) {
	f := newFixture(t)
	f.catalog = []string{"compute one public /compute/v2.1", "compute two public /other", "network one internal /net", "image two public /image"}
	session := f.connect(t)
	if err := session.Require(Compute); err != nil || session.Credentials.Region != "one" || len(session.Regions) != 2 || session.Image != nil {
		t.Errorf("got %v, %+v", err, session)
	}
	must.Fail(t, session.Require(Network, Image, LoadBalancer),
		`Neutron (network) has no public interface in region "one"`, "to one of: internal.",
		`no Glance (image) in region "one"`, "has it in: two.", "no Octavia (load-balancer)\n  The catalog offers: compute, image, network.")
}

func TestComputeMicroversion(t *testing.T) {
	hidden := reply(404, "")
	for want, replies := range map[string][2]http.HandlerFunc{
		"2.67": {reply(200, `{"version": {"version": "2.100"}}`), hidden},
		"2.53": {reply(200, `{"version": {"version": "2.53"}}`), hidden},
		"2.60": {hidden, reply(300, `{"versions": [{"id": "v2.0", "version": ""}, {"id": "v2.1", "version": "2.60"}]}`)},
	} {
		f := newFixture(t)
		f.catalog = []string{"compute one public /nova/v2.1"}
		f.script("/nova/v2.1/{$}", replies[0])
		f.script("/nova/{$}", replies[1])
		if s := f.connect(t); s.Compute.Microversion != want || !s.ComputeAtLeast(minorOf(want)) || s.ComputeAtLeast(minorOf(want)+1) {
			t.Errorf("got %q, want %s", s.Compute.Microversion, want)
		}
	}
}

func TestNovaDownFailsOnlyThoseWhoNeedIt(t *testing.T) {
	for _, status := range []int{503, 404} {
		testNovaDown(t, status)
	}
}

func testNovaDown(t *testing.T, status int) {
	f := newFixture(t)
	f.catalog = []string{"compute one public /nova/v2.1", "image one public /image"}
	f.script("/nova/", reply(status, ""))
	unversioned := f.script("/nova/v2.1/things", reply(200, "{}"))
	f.script("/image/v2/things", reply(200, "{}"))
	session := f.connect(t)
	if err := call(t.Context(), session.Image, "GET"); err != nil {
		t.Error(err)
	}
	want := "Nova: its version could not be read: " + http.StatusText(status)
	must.Fail(t, session.Require(Compute), want)
	err := call(t.Context(), session.Compute, "GET")
	must.Fail(t, err, want)
	if unversioned.Load() != 0 || IsNotFound(err) {
		t.Errorf("%d calls without a microversion; taken for a missing resource: %t", unversioned.Load(), IsNotFound(err))
	}
}

func TestOctavia(t *testing.T) {
	f := newFixture(t)
	calls := f.script("/lb/{$}", reply(200, `{"versions": [{"id": "v2.0"}, {"id": "v2.26"}, {"id": "v2.9"}]}`))
	f.script("/lb/v2.0/lbaas/providers", reply(200, `{"providers": [{"name": "ovn"}, {"name": "octavia"}]}`))
	session := f.connect(t)
	for minor, want := range map[int]bool{26: true, 27: false} {
		if got, err := session.OctaviaAtLeast(t.Context(), minor); got != want || err != nil || calls.Load() != 1 {
			t.Errorf("2.%d: %t, %v after %d calls", minor, got, err, calls.Load())
		}
	}
	if offered, err := session.OctaviaProviders(t.Context()); err != nil || PickProvider(offered) != "octavia" {
		t.Errorf("got %v, %v", offered, err)
	}
	for want, offered := range map[string][]string{"amphora": {"octavia", "amphora"}, "ovn": {"f5", "ovn"}, "f5": {"f5", "a10"}, "": nil} {
		if got := PickProvider(offered); got != want {
			t.Errorf("picked %q of %v", got, offered)
		}
	}
}

// refusing answers 401 to the first token.
func refusing(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("X-Auth-Token") == "token-1" {
		reply(401, "")(w, r)
		return
	}
	reply(200, "{}")(w, r)
}

func TestOneRenewalServesAllRequests(t *testing.T) {
	f := newFixture(t)
	f.script("/net/v2.0/things", refusing)
	session := f.connect(t)
	var group errgroup.Group
	for range 40 {
		group.Go(func() error { return call(t.Context(), session.Network, "POST") })
	}
	if err := group.Wait(); err != nil || f.logins.Load() != 2 {
		t.Errorf("%v after %d logins", err, f.logins.Load())
	}
}

func TestTokenIsRenewedBeforeItEnds(t *testing.T) {
	f := newFixture(t)
	f.catalog, f.life = []string{"network one public /net"}, time.Nanosecond
	calls := f.script("/net/v2.0/things", refusing)
	if err := call(t.Context(), f.connect(t).Network, "GET"); err != nil || calls.Load() != 1 {
		t.Errorf("%v after %d calls", err, calls.Load())
	}
}

func TestRefusedPasswordIsNotTriedAgain(t *testing.T) {
	f := newFixture(t)
	f.script("/net/v2.0/things", refusing)
	session := f.connect(t)
	f.refuse.Store(true)
	for range 3 {
		must.Fail(t, call(t.Context(), session.Network, "GET"), "login at "+f.URL, "Check the user, the password")
	}
	if f.logins.Load() != 2 {
		t.Errorf("%d logins", f.logins.Load())
	}
}

func TestDeletedCredentialIsNoMissingResource(t *testing.T) {
	f := newFixture(t)
	f.script("/gone/v3/auth/tokens", reply(404, `{"error": {"title": "Not Found", "message": "Could not find Application Credential: ac."}}`))
	login := f.login()
	login.AuthURL, login.Method = f.URL+"/gone/v3", clouds.MethodApplicationCredential
	_, err := f.try(t, login)
	must.Fail(t, err, "expired or been deleted")
	if IsNotFound(err) {
		t.Error("a caller would take its own resource for deleted")
	}
}

func TestList(t *testing.T) {
	page := func(id, next string) http.HandlerFunc {
		return reply(200, fmt.Sprintf(`{"loadbalancers": [{"id": %q}], "loadbalancers_links": [{"rel": "next", "href": %q}]}`, id, next))
	}
	// The link names another port, lacks the path prefix and drops the filter.
	const link = "http://127.0.0.1:1/v2/lbaas/loadbalancers?limit=1&marker="
	const first, afterA, afterB = "name=x", "limit=1&marker=a&name=x", "limit=1&marker=b&name=x"
	empty := reply(200, `{"loadbalancers": []}`)
	for name, c := range map[string]struct {
		replies      []http.HandlerFunc
		queries, ids []string
		fault        string
	}{
		"bad links": {
			replies: []http.HandlerFunc{page("a", link+"a"), page("b", link+"b"), empty}, queries: []string{first, afterA, afterB}, ids: []string{"a", "b"},
		},
		"marker deleted": {
			replies: []http.HandlerFunc{page("a", link+"a"), reply(404, ""), page("b", "")}, queries: []string{first, afterA, first}, ids: []string{"b"},
		},
		"circle":  {replies: []http.HandlerFunc{page("a", link+"a")}, queries: []string{first, afterA}, fault: "run in a circle"},
		"refused": {replies: []http.HandlerFunc{reply(400, "")}, queries: []string{first}, fault: "HTTP 400"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			var queries, ids []string
			f.script("/lb/v2.0/lbaas/loadbalancers", func(w http.ResponseWriter, r *http.Request) {
				queries = append(queries, r.URL.RawQuery)
				c.replies[min(len(queries), len(c.replies))-1](w, r)
			})
			found, err := List(t.Context(), loadbalancers.List(f.connect(t).LoadBalancer, loadbalancers.ListOpts{Name: "x"}), loadbalancers.ExtractLoadBalancers)
			for _, item := range found {
				ids = append(ids, item.ID)
			}
			if c.fault != "" {
				must.Fail(t, err, c.fault)
			} else if err != nil {
				t.Error(err)
			}
			if diff := cmp.Diff([][]string{c.queries, c.ids}, [][]string{queries, ids}); diff != "" {
				t.Errorf("queries and IDs (-want +got):\n%s", diff)
			}
		})
	}
}

func TestListOfOnePage(t *testing.T) {
	f := newFixture(t)
	f.script("/compute/v2.1/os-availability-zone", reply(200, `{"availabilityZoneInfo": [{"zoneName": "az1"}]}`))
	zones, err := List(t.Context(), availabilityzones.List(f.connect(t).Compute), availabilityzones.ExtractAvailabilityZones)
	if err != nil || len(zones) != 1 || zones[0].ZoneName != "az1" {
		t.Errorf("got %v, %v", zones, err)
	}
}
