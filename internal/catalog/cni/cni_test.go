package cni

import (
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

func TestPatch(t *testing.T) {
	for _, c := range []struct {
		cni                           spec.CNI
		noFlannel, noProxy, hasModule bool
	}{
		{cni: spec.CNI{Name: spec.CNIFlannel}},
		{cni: spec.CNI{Name: spec.CNINone}, noFlannel: true},
		{cni: spec.CNI{Name: spec.CNICalico}, noFlannel: true},
		{cni: spec.CNI{Name: spec.CNICilium, ReplaceKubeProxy: true}, noFlannel: true, noProxy: true},
		{cni: spec.CNI{Name: spec.CNIKubeOVN}, noFlannel: true, hasModule: true},
	} {
		patch := Patch(c.cni)
		for text, want := range map[string]bool{"name: none": c.noFlannel, "disabled: true": c.noProxy, "openvswitch": c.hasModule} {
			if strings.Contains(patch, text) != want {
				t.Errorf("%s: %q should be there: %t\n%s", c.cni.Name, text, want, patch)
			}
		}
	}
}

func TestAChartFollowsTheFile(t *testing.T) {
	for _, c := range []struct {
		cni  spec.CNI
		path string
		want any
	}{
		{spec.CNI{Name: spec.CNICilium}, "k8sServiceHost", nil},
		{spec.CNI{Name: spec.CNICilium, ReplaceKubeProxy: true}, "k8sServiceHost", "localhost"},
		{spec.CNI{Name: spec.CNIKubeOVN}, "networking.pods.gateways.v4", "10.8.0.1"},
		{spec.CNI{Name: spec.CNIKubeOVN}, "networking.services.cidr.v4", "10.9.0.0/16"},
		{spec.CNI{Name: spec.CNIKubeOVN}, "masterNodes", list{"10.0.0.5"}},
	} {
		file := &spec.Cluster{CNI: c.cni, Kubernetes: spec.Kubernetes{PodCIDR: "10.8.0.0/16", ServiceCIDR: "10.9.0.0/16"}}
		got, _, err := unstructured.NestedFieldNoCopy(ChartOf(file, []string{"10.0.0.5"}).Values, strings.Split(c.path, ".")...)
		if err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s of %s: got %v, %v, want %v", c.path, c.cni.Name, got, err, c.want)
		}
	}
}

func TestCheckRanges(t *testing.T) {
	for _, c := range []struct {
		cni, nodes, join string
		tailscale        *spec.Tailscale
		want             string
	}{
		{cni: spec.CNIKubeOVN, nodes: "10.0.0.0/24"},
		{cni: spec.CNICilium, nodes: "100.64.1.0/24"},
		{cni: spec.CNIKubeOVN, nodes: "100.64.1.0/24", want: "overlaps network.cidr"},
		{cni: spec.CNIKubeOVN, nodes: "100.64.1.0/24", join: "172.31.0.0/16"},
		{cni: spec.CNIKubeOVN, tailscale: &spec.Tailscale{}, want: "overlaps Tailscale's range"},
		{cni: spec.CNIKubeOVN, join: "wide", want: `"wide" is not a range`},
	} {
		file := &spec.Cluster{CNI: spec.CNI{Name: c.cni}, Network: spec.Network{CIDR: c.nodes}, Talos: spec.Talos{Tailscale: c.tailscale}}
		values := table{}
		if c.join != "" {
			values["networking"] = table{"join": table{"cidr": table{"v4": c.join}}}
		}
		err := CheckRanges(file, values)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
