package kube

import (
	"strings"
	"testing"
)

func TestParseProviderID(t *testing.T) {
	for text, want := range map[string]ProviderID{
		"openstack:///abc":      {ServerID: "abc"},
		"openstack://north/abc": {Region: "north", ServerID: "abc"},
		"/abc":                  {ServerID: "abc"},
		"north/abc":             {Region: "north", ServerID: "abc"},
		"":                      {},
		"abc":                   {},
		"openstack://abc":       {},
		"openstack:///":         {},
		"openstack:///a/b":      {},
		"aws:///abc":            {},
		"kind://abc":            {},
	} {
		got, ok := ParseProviderID(text)
		if got != want || ok != (want != ProviderID{}) || ok && !strings.HasSuffix(got.String(), text) {
			t.Errorf("%q: got %#v, %t", text, got, ok)
		}
	}
}
