package image

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/imagedata"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"

	labfactory "github.com/openstack-talos/openstack-talos/hack/lab/factory"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

func file(t testing.TB, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must.Succeed(t, os.WriteFile(path, content, 0o600))
	return path
}

// lab is a project and a factory. sim is nil on the real OpenStack.
type lab struct {
	testing.TB
	sim            *simulator.Cloud
	session, admin *openstack.Session
	factory        *labfactory.Server
	source         Source
}

func newLab(t testing.TB, session, admin *openstack.Session) *lab {
	factory := must.Value(labfactory.Start())
	t.Cleanup(factory.Close)
	factory.SetImageSize(1 << 20)
	return &lab{TB: t, session: session, admin: admin, factory: factory, source: Source{FactoryURL: factory.URL, Version: "v1.13.9", Uploader: "us"}}
}

func simulatedLab(t testing.TB) *lab {
	sim := must.Value(simulator.Start(simulator.Options{}))
	t.Cleanup(sim.Close)
	clouds := file(t, "clouds.yaml", sim.CloudsYAML())
	l := newLab(t, simulated.LogIn(t, clouds, "lab"), simulated.LogIn(t, clouds, "lab-admin"))
	l.sim = sim
	return l
}

func (l *lab) upload(source Source) *Image {
	l.Helper()
	image, err := Upload(l.Context(), l.session, source, nil)
	must.Succeed(l, err)
	return image
}

func (l *lab) stored(id string) *images.Image {
	return must.Value(images.Get(l.Context(), l.session.Image, id).Extract())
}

// owned lists all images of the project, marked or not.
func (l *lab) owned() []images.Image {
	return must.Value(list(l.Context(), l.session, images.ListOpts{Owner: l.session.ProjectID}))
}

// plant makes an image by hand. Without data, it stays queued.
func (l *lab) plant(session *openstack.Session, options images.CreateOpts, data []byte) string {
	options.DiskFormat, options.ContainerFormat = "raw", "bare"
	id := must.Value(images.Create(l.Context(), session.Image, options).Extract()).ID
	if data != nil {
		must.Succeed(l, imagedata.Upload(l.Context(), session.Image, id, io.NopCloser(bytes.NewReader(data))).ExtractErr())
	}
	return id
}

// rawDisk is a disk that does not compress, with a partition table that tells its size.
func rawDisk(sectors byte) []byte {
	data := make([]byte, (int(sectors)<<8+1)*sector)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data[2*sector:])
	copy(data[sector-2:], "\x55\xaaEFI PART")
	data[sector+33] = sectors
	return data
}
