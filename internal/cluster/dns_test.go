package cluster

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
)

func TestAKubeconfigHasTheNameOnlyWhileItLeadsToTheCluster(t *testing.T) {
	const name, address, plane = "api.example.test", "192.0.2.1", "192.0.2.2"
	folder, err := state.Create(t.TempDir(), state.Record{Name: "demo"}, testsecrets.New(), state.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for _, each := range []struct{ resolves, host, advice string }{
		{"", address, name + " does not resolve, so make the DNS record `" + name + ". A " + address + "`"},
		{address, name, ""},
		{"198.51.100.9", address, "resolves to 198.51.100.9, so"},
		{address + " " + plane, name, ""},
		{address + " 2001:db8::1", address, "and 2001:db8::1, so"},
	} {
		c := &Target{Spec: &spec.Cluster{Name: "demo", Endpoint: spec.Endpoint{DNSName: name}}}
		c.Options.LookupHost = func(context.Context, string) ([]string, error) {
			if each.resolves == "" {
				return nil, errors.New("no such host")
			}
			return strings.Fields(each.resolves), nil
		}
		configs, err := c.WriteConfigs(t.Context(), folder, address, []string{plane}, plane)
		if err != nil {
			t.Fatal(err)
		}
		url, endpoint := "https://"+each.host+":6443", EndpointAt(api.Endpoint{}, address, configs.DNS)
		if !strings.Contains(string(configs.Kubeconfig), "server: "+url) || endpoint.URL != url || strings.Contains(string(configs.Talosconfig), name) {
			t.Errorf("with the name at %q, the URL is %s, want %s there and in the kubeconfig", each.resolves, endpoint.URL, url)
		}
		if endpoint.DNS.InUse != (each.advice == "") || !strings.Contains(endpoint.DNS.Advice(), each.advice) {
			t.Errorf("with the name at %q: %+v, %s", each.resolves, endpoint.DNS, endpoint.DNS.Advice())
		}
	}
}
