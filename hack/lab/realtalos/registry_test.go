package realtalos

import (
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestTheRegistryServesTheControllersLayout(t *testing.T) {
	r := &registry{images: &images{built: t.TempDir()}, logf: t.Logf}
	server := httptest.NewServer(r)
	defer server.Close()
	reference := must.Value(name.ParseReference(server.Listener.Addr().String() + "/any/openstack-talos-controller:any"))
	_, err := remote.Image(reference)
	wantError(t, err, "make talos-controller")

	built := mutate.MediaType(must.Value(random.Image(1000, 1)), types.OCIManifestSchema1)
	must.Get(layout.Write(filepath.Join(r.images.built, "controller"), mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: built})))(t)
	pulled := must.Get(remote.Image(reference))(t)
	must.Succeed(t, validate.Image(pulled))
	if must.Value(pulled.Digest()) != must.Value(built.Digest()) {
		t.Error("the registry serves another image")
	}
}
