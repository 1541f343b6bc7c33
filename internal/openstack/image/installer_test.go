package image

import (
	"testing"

	"github.com/openstack-talos/openstack-talos/test/must"
)

// The IDs are those in Sidero's documentation.
func TestPublicSchematic(t *testing.T) {
	for want, extensions := range map[string][]string{
		"376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba": nil,
		"ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515": {GuestAgent},
	} {
		if got := PublicSchematic(Source{Extensions: extensions}); got != want {
			t.Errorf("%v: got %s", extensions, got)
		}
	}
}

func TestWhatNodesNeedToReachAFactory(t *testing.T) {
	for address, want := range map[string]Registry{
		"":                                 {Host: "factory.talos.dev"},
		"https://example.com/":             {Host: "example.com"},
		"https://me:hunter2@example.com":   {Host: "example.com", Login: true},
		"http://example.com:8080":          {Host: "example.com:8080", Mirror: "http://example.com:8080"},
		"https://me:hunter2@example.com/f": {Host: "example.com", Mirror: "https://example.com/f", Login: true},
	} {
		if got := must.Value(RegistryOf(Source{FactoryURL: address})); got != want {
			t.Errorf("%s: got %+v", address, got)
		}
	}
}
