package adopt

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/derive"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestPoolsAreNamedAfterTheirNodes(t *testing.T) {
	for names, want := range map[string]string{
		"prod-gpu-01 prod-gpu-02":                   "gpu",
		"prod-worker-1 prod-worker-2":               "worker",
		"prod-w1 prod-w2":                           "workers",
		"talos-Big_Mem3.example.org talos-big-mem4": "big-mem",
		"prod-general-x7k2p prod-general-b9c4d":     "general",
		"alice bob":                                 "workers",
		"prod-cp-4":                                 "cp-2",
		"10-0-0-7":                                  "workers",
		"prod-" + strings.Repeat("abcdefghijkl-", 4) + "tail": strings.TrimSuffix(strings.Repeat("abcdefghijkl-", 4), "-"),
	} {
		var nodes []placed
		for name := range strings.FieldsSeq(names) {
			nodes = append(nodes, placed{name: name})
		}
		if got := poolName("prod", nodes, []string{spec.ControlPlanePool}); got != want {
			t.Errorf("%s: the pool is %q, want %q", names, got, want)
		}
	}
}

func TestUnlikeNodesGetPoolsOfTheirOwn(t *testing.T) {
	small, large := spec.Machine{Flavor: "small"}, spec.Machine{Flavor: "large", Disk: 40}
	file := &spec.Cluster{Name: "prod"}
	pools, notes := formPools(file, []placed{
		{name: "cp1", controlPlane: true, shape: small, zone: "a"},
		{name: "cp2", controlPlane: true, shape: large, zone: "b"},
		{name: "cp3", controlPlane: true, shape: large, zone: "a"},
		{name: "node1", shape: small, zone: "nova"},
		{name: "node2", shape: large, zone: "b"},
		{name: "node3", shape: small, zone: "nova"},
		{name: "node4", shape: small, zone: "nova", profile: "tainted"},
	})
	must.Succeed(t, file.Validate())
	var got []string
	for _, pool := range file.Pools() {
		got = append(got, fmt.Sprint(pool.Name, " ", pool.Count, " ", pool.Flavor, " ", pool.Zones))
	}
	if want := []string{"cp 3 large [a b]", "node 2 small []", "node-2 1 large [b]", "node-3 1 small []"}; !reflect.DeepEqual(got, want) {
		t.Errorf("the pools are %q, want %q", got, want)
	}
	if want := map[string]string{"cp1": "cp", "cp2": "cp", "cp3": "cp", "node1": "node", "node2": "node-2", "node3": "node", "node4": "node-3"}; !reflect.DeepEqual(pools, want) {
		t.Errorf("the nodes are in %v, want %v", pools, want)
	}
	if len(notes) != 1 || !strings.Contains(notes[0], "cp1 differs from cp2") {
		t.Errorf("the notes are %q", notes)
	}
}

func TestTheCloudsTextStaysTextInTheFile(t *testing.T) {
	for _, text := range []string{"no", "1.10", "007", "null", "~", "a: b", "# x", "[a, b]", "*star", "!env HOME", "<<", "naïve & <b>", `"\`} {
		file := &spec.Cluster{APIVersion: spec.APIVersion, Kind: spec.Kind, Name: "prod", Adopted: true}
		file.ControlPlane.Machine = spec.Machine{Flavor: text, Zones: []string{text, "b"}}
		file.CCM.Values = map[string]any{"text": text, "lines": " a\n\tb\n\n", "list": []any{map[string]any{"on": true}}}
		path := filepath.Join(t.TempDir(), "cluster.yaml")
		must.Succeed(t, os.WriteFile(path, must.Get(encode(file))(t), 0o600))
		loaded := must.Get(spec.Load(path))(t)
		if !loaded.Adopted || loaded.ControlPlane.Flavor != text || loaded.ControlPlane.Zones[0] != text || !reflect.DeepEqual(loaded.CCM.Values, file.CCM.Values) {
			t.Errorf("%q came back as %+v and %v", text, loaded.ControlPlane, loaded.CCM.Values)
		}
	}
}

func TestNoFileIsOverwritten(t *testing.T) {
	t.Chdir(t.TempDir())
	d := &Draft{Files: []derive.File{{Path: "patches/all.yaml", Text: []byte("a: 1\n")}, {Path: "cluster.yaml", Text: []byte("b: 2\n")}}}
	must.Succeed(t, os.WriteFile("cluster.yaml", []byte("mine\n"), 0o600))
	must.Fail(t, d.WriteFiles(), "cluster.yaml exists already")
	if entries := must.Get(os.ReadDir("."))(t); len(entries) != 1 {
		t.Errorf("a refused run left %v", entries)
	}

	const checkedOutOnWindows = "\ufeffb: 2\r\n"
	must.Succeed(t, os.WriteFile("cluster.yaml", []byte(checkedOutOnWindows), 0o600))
	must.Succeed(t, d.WriteFiles())
	if string(must.Get(os.ReadFile("cluster.yaml"))(t)) != checkedOutOnWindows || string(must.Get(os.ReadFile("patches/all.yaml"))(t)) != "a: 1\n" {
		t.Error("an equal file was replaced, or a missing one was not written")
	}
}

func TestTheEndpointKeepsItsName(t *testing.T) {
	records := map[string][]string{"k8s.example.com": {"192.0.2.1"}, "all.example.com": {"192.0.2.1", "192.0.2.2"}, "inner.example.com": {"10.0.0.5"}}
	target := must.Get(cluster.NewTarget(nil, api.Options{LookupHost: func(_ context.Context, name string) ([]string, error) { return records[name], nil }}))(t)
	for host, want := range map[string]string{"k8s.example.com": "k8s.example.com", "all.example.com": "", "inner.example.com": "", "192.0.2.1": ""} {
		if got := dnsName(t.Context(), target, host, netip.MustParseAddr("192.0.2.1")); got != want {
			t.Errorf("%s gives %q, want %q", host, got, want)
		}
	}
}

func TestAClusterThatLaterCommandsCannotReachIsRefused(t *testing.T) {
	tier.E2E(t) // The client of Kubernetes repeats its call for some seconds.
	t.Parallel()
	// This proxy passes nothing on.
	proxy := httptest.NewUnstartedServer(http.NotFoundHandler())
	proxy.Config.ReadTimeout = 1
	proxy.Start()
	defer proxy.Close()
	target := must.Get(cluster.NewTarget(trialFile("prod", spec.Endpoint{SOCKS5: "socks5://" + proxy.Listener.Addr().String()}), api.Options{}))(t)
	d := &Draft{survey: &infra.Survey{
		Endpoint: infra.Endpoint{Mode: spec.ModeDirect}, Addresses: infra.Addresses{Public: netip.MustParseAddr("127.0.0.5")},
		Nodes: []infra.FoundNode{{Machine: infra.Machine{ControlPlane: true}, Address: "127.0.0.11"}, {Address: "127.0.0.12"}},
	}}
	err := d.CheckRoute(t.Context(), target, &Running{Secrets: testsecrets.New()})
	must.Fail(t, err, "reach Kubernetes at 127.0.0.5, port 6443")
	must.Fail(t, err, "reach Talos at 127.0.0.11, where")
}
