package image

import (
	"bytes"
	"context"
	"crypto/sha512"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/projects"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/roles"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/users"
	"github.com/gophercloud/gophercloud/v2/openstack/image/v2/images"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestSimulatedGlance(t *testing.T) {
	scenarios(t, func(t *testing.T) *lab { return simulatedLab(t) })
}

func TestRealOpenStackGlance(t *testing.T) {
	clouds := tier.OpenStack(t)
	// A project of its own, since pruning takes every unused image.
	ctx, admin, name := context.WithoutCancel(t.Context()), simulated.LogIn(t, clouds, "lab-admin"), "image-test-"+uuid.NewString()[:8]
	project := must.Value(projects.Create(ctx, admin.Identity, projects.CreateOpts{Name: name, DomainID: "default"}).Extract())
	t.Cleanup(func() { must.Succeed(t, projects.Delete(ctx, admin.Identity, project.ID).ExtractErr()) })
	user := must.Value(users.Create(ctx, admin.Identity, users.CreateOpts{Name: name, Password: name, DomainID: "default"}).Extract())
	t.Cleanup(func() { must.Succeed(t, users.Delete(ctx, admin.Identity, user.ID).ExtractErr()) })
	member := must.Value(openstack.List(ctx, roles.List(admin.Identity, roles.ListOpts{Name: "member"}), roles.ExtractRoles))[0]
	must.Succeed(t, roles.Assign(ctx, admin.Identity, member.ID, roles.AssignOpts{UserID: user.ID, ProjectID: project.ID}).ExtractErr())
	session := simulated.LogIn(t, file(t, "clouds.yaml", fmt.Appendf(nil,
		"clouds: {own: {auth: {auth_url: %q, user_id: %q, password: %q, project_id: %q}}}", admin.Identity.Endpoint, user.ID, name, project.ID)), "own")

	scenarios(t, func(t *testing.T) *lab {
		t.Cleanup(func() {
			for _, image := range must.Value(list(ctx, session, images.ListOpts{Owner: project.ID})) {
				must.Succeed(t, images.Delete(ctx, session.Image, image.ID).ExtractErr())
			}
		})
		return newLab(t, session, admin)
	})
}

func scenarios(t *testing.T, start func(*testing.T) *lab) {
	for name, scenario := range map[string]func(*testing.T, *lab){
		"from the factory": fromTheFactory, "from files": fromFiles, "cut and interrupted": cutAndInterrupted,
		"leftovers": leftovers, "look-alikes": lookAlikes, "lookup": lookup, "prune": prune,
	} {
		t.Run(name, func(t *testing.T) { scenario(t, start(t)) })
	}
}

func fromTheFactory(t *testing.T, l *lab) {
	source := l.source
	source.Architecture, source.Extensions = "arm64", []string{"siderolabs/qemu-guest-agent"}
	if found := must.Value(Find(t.Context(), l.session, source)); found != nil {
		t.Fatalf("found %+v", found)
	}
	var bar api.Event
	image := must.Value(Upload(t.Context(), l.session, source, progress.Reporter(func(e api.Event) {
		if e.Bytes > 0 {
			bar = e
		}
	}).Task("", "image")))
	const schematic = "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515"
	got := fmt.Sprint(image.Name, image.Status, image.MinDisk, image.MinRAM, image.TalosVersion, image.Architecture, image.Schematic, image.SizeBytes)
	if want := fmt.Sprint(Name(source), "active", 10, 1024, "v1.13.9", "arm64", schematic, 1<<20); got != want || bar.Total == 0 || bar.Bytes != bar.Total {
		t.Errorf("got %s with the bar at %d of %d, want %s", got, bar.Bytes, bar.Total, want)
	}
	request := must.Value(http.NewRequestWithContext(t.Context(), http.MethodGet, l.factory.URL+"/image/"+schematic+"/v1.13.9/openstack-arm64.raw", nil))
	raw := must.Value(http.DefaultClient.Do(request))
	defer func() { _ = raw.Body.Close() }()
	for key, want := range map[string]string{
		"os_hash_value": fmt.Sprintf("%x", sha512.Sum512(must.Value(io.ReadAll(raw.Body)))),
		"architecture":  "aarch64", "hw_firmware_type": "uefi", "hw_qemu_guest_agent": "yes", "os_distro": "talos",
	} {
		if got := property(l.stored(image.ID), key); got != want {
			t.Errorf("%s is %q, want %q", key, got, want)
		}
	}
	plain := l.stored(l.upload(l.source).ID)
	if plain.ID == image.ID || property(plain, "architecture")+property(plain, "hw_firmware_type")+property(plain, "hw_qemu_guest_agent") != "x86_64" {
		t.Errorf("the plain image has %v", plain.Properties)
	}

	l.factory.Close()
	source.Uploader, source.Version, source.Extensions = "another cluster", "1.13.9", append(source.Extensions, source.Extensions...)
	if must.Value(Find(t.Context(), l.session, source)).ID != image.ID || l.upload(source).ID != image.ID || len(l.owned()) != 2 {
		t.Error("another cluster does not share the image")
	}
}

func pack(data []byte, format string) []byte {
	var out bytes.Buffer
	var w io.WriteCloser
	switch format {
	case "xz":
		w = must.Value(xz.NewWriter(&out))
	case "zst":
		w = must.Value(zstd.NewWriter(&out))
	case "gz":
		w = gzip.NewWriter(&out)
	default:
		return data
	}
	must.Value(w.Write(data))
	_ = w.Close()
	return out.Bytes()
}

func fromFiles(t *testing.T, l *lab) {
	data, source := rawDisk(2), Source{Version: "v1.13.9"}
	for _, format := range []string{"raw", "xz", "zst", "gz"} {
		packed := pack(data, format)
		source.File = file(t, "disk.qcow2", packed)
		must.Succeed(t, Check(t.Context(), source))
		stored := l.stored(l.upload(source).ID)
		if stored.DiskFormat != "raw" || property(stored, "os_hash_value") != fmt.Sprintf("%x", sha512.Sum512(data)) {
			t.Errorf("%s was stored as %d other bytes of %s", format, stored.SizeBytes, stored.DiskFormat)
		}
		source.File = file(t, "renamed", packed)
		if must.Value(Find(t.Context(), l.session, source)).ID != stored.ID {
			t.Errorf("%s is not known by its content", format)
		}
		source.File = file(t, "disk.qcow2", packed[:len(packed)*3/4])
		_, err := Upload(t.Context(), l.session, source, nil)
		must.Fail(t, err, "cut short", source.File)
	}
	if count := len(l.owned()); count != 4 {
		t.Errorf("Glance has %d images", count)
	}
	qcow2 := append([]byte("QFI\xfb\x00\x00\x00\x03"), make([]byte, 4096)...)
	binary.BigEndian.PutUint64(qcow2[24:], 12<<30+1)
	source.File = file(t, "disk.raw", pack(qcow2, "gz"))
	if stored := l.stored(l.upload(source).ID); stored.DiskFormat != "qcow2" || stored.MinDiskGigabytes != 13 {
		t.Errorf("got %s with a minimum of %d GiB", stored.DiskFormat, stored.MinDiskGigabytes)
	}
}

func cutAndInterrupted(t *testing.T, l *lab) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	source := Source{Version: "v1.13.9", File: file(t, "disk", rawDisk(40))}
	_, err := Upload(ctx, l.session, source, progress.Reporter(func(e api.Event) {
		if e.Bytes > 0 && e.Bytes == e.Total {
			interrupt()
		}
	}).Task("", "image"))
	if left := l.owned(); !errors.Is(err, context.Canceled) || len(left) > 0 {
		t.Errorf("an interrupted upload gave %v and left %d images", err, len(left))
	}
	l.factory.SetImageSize(8 << 20)
	l.factory.CutDownloads(2)
	if image := l.upload(l.source); image.SizeBytes != 8<<20 || l.factory.Downloads() != 3 || len(l.owned()) != 1 {
		t.Errorf("%d bytes after %d downloads, in %d images", image.SizeBytes, l.factory.Downloads(), len(l.owned()))
	}
}

// marked is what Upload sends to create the image of the lab's source.
func (l *lab) marked(uploader string) images.CreateOpts {
	key, _, err := l.source.key(l.Context())
	must.Succeed(l, err)
	id := uuid.NewString()
	return images.CreateOpts{
		ID: id, Name: Name(l.source), Tags: []string{"openstack-talos"}, Visibility: new(images.ImageVisibilityPrivate),
		Properties: map[string]string{"openstack-talos.id": id, "openstack-talos.source": key, "openstack-talos.uploader": uploader},
	}
}

func leftovers(t *testing.T, l *lab) {
	l.plant(l.session, l.marked("us"), nil)
	l.plant(l.session, l.marked("us"), rawDisk(1)[:4096])
	colleagues := l.plant(l.session, l.marked("colleague"), nil)
	otherPool := l.marked("us")
	otherPool.Properties[sourceKey] = "another pool's image"
	l.plant(l.session, otherPool, nil)
	if found, left := must.Value(Find(t.Context(), l.session, l.source)), must.Value(Unfinished(t.Context(), l.session, "us")); found != nil || len(left) != 3 {
		t.Errorf("found %+v, and %d unfinished", found, len(left))
	}
	l.upload(l.source)
	if left := must.Value(Unfinished(t.Context(), l.session, "us")); len(left) != 1 || left[0].ID != otherPool.ID || len(l.owned()) != 3 {
		t.Fatalf("left %+v", left)
	}
	for range 2 {
		must.Succeed(t, Delete(t.Context(), l.session, otherPool.ID))
	}
	u := &upload{session: l.session, source: l.source, task: &progress.Task{}, key: l.marked("").Properties[sourceKey]}
	if image := must.Value(u.tidy(t.Context(), l.stored(colleagues).CreatedAt.Add(25*time.Hour))); image == nil || len(l.owned()) != 1 {
		t.Errorf("a day later there are %d images", len(l.owned()))
	}
}

func lookAlikes(t *testing.T, l *lab) {
	foreign, snapshot := l.marked("us"), l.marked("us")
	foreign.Visibility, snapshot.ID = new(images.ImageVisibilityPublic), ""
	foreign.Name = uuid.NewString()
	foreign.Properties[checkedKey], snapshot.Properties[checkedKey] = "size", "size"
	ids := []string{l.plant(l.admin, foreign, rawDisk(1)), l.plant(l.session, snapshot, rawDisk(1))}
	defer func() { must.Succeed(t, images.Delete(t.Context(), l.admin.Image, foreign.ID).ExtractErr()) }()
	if found, listed := must.Value(Find(t.Context(), l.session, l.source)), must.Value(List(t.Context(), l.session, time.Now())); found != nil || len(listed) > 0 {
		t.Errorf("found %+v, listed %+v", found, listed)
	}
	for _, id := range ids {
		must.Fail(t, Delete(t.Context(), l.session, id), "did not upload it")
		l.stored(id)
	}
}

func lookup(t *testing.T, l *lab) {
	id := l.plant(l.session, images.CreateOpts{
		Name: "my-talos", MinDisk: 15, Properties: map[string]string{"os_distro": "Talos", "os_version": "1.12.6", "architecture": "x86_64"},
	}, rawDisk(1))
	odd := l.plant(l.session, images.CreateOpts{Name: "in:a,b & c"}, rawDisk(1))
	twins := []string{l.plant(l.session, images.CreateOpts{Name: "twin"}, nil), l.plant(l.session, images.CreateOpts{Name: "twin"}, nil)}
	for _, given := range []string{"my-talos", id} {
		if image := must.Value(Lookup(t.Context(), l.session, given)); image.ID != id || image.MinDisk != 15 ||
			image.TalosVersion != "v1.12.6" || image.Architecture != "amd64" {
			t.Errorf("%s: %+v", given, image)
		}
	}
	if image := must.Value(Lookup(t.Context(), l.session, "in:a,b & c")); image.ID != odd {
		t.Errorf("got %+v", image)
	}
	for given, want := range map[string][]string{
		"My-Talos": {`Did you mean "my-talos"?`}, "twin": twins, twins[0]: {"is queued, not active"}, uuid.NewString(): {"sees no image"},
	} {
		_, err := Lookup(t.Context(), l.session, given)
		must.Fail(t, err, want...)
	}
}

func prune(t *testing.T, l *lab) {
	ctx, ids := t.Context(), map[string]string{}
	for i, use := range []string{"nothing", "volume", "shared"} {
		source := l.source
		source.Version = fmt.Sprintf("v1.13.%d", i)
		ids[use] = l.upload(source).ID
	}
	ids["uploading"] = l.plant(l.session, l.marked("colleague"), nil)
	must.Succeed(t, images.Update(ctx, l.session.Image, ids["shared"], images.UpdateOpts{images.UpdateVisibility{Visibility: images.ImageVisibilityShared}}).Err)
	chosen := must.Value(List(ctx, l.session, time.Now()))

	// The volume appears while the user reads the preview.
	volume := must.Value(volumes.Create(ctx, l.session.Volume, volumes.CreateOpts{Name: "boot", Size: minDisk, ImageID: ids["volume"]}, nil).Extract())
	awaitVolume := func(status string) {
		must.Succeed(t, wait.For(ctx, "the volume", 2*time.Minute, func(ctx context.Context) (string, error) {
			now, err := volumes.Get(ctx, l.session.Volume, volume.ID).Extract()
			if status == "gone" && openstack.IsNotFound(err) || err == nil && now.Status == status {
				return "", nil
			}
			return "not " + status, err
		}))
	}
	awaitVolume("available")
	deleted := must.Value(Prune(ctx, l.session, chosen, time.Now()))
	if len(chosen) != 4 || len(deleted) != 1 || deleted[0].ID != ids["nothing"] || len(l.owned()) != 3 {
		t.Errorf("deleted %+v", deleted)
	}
	must.Succeed(t, volumes.Delete(ctx, l.session.Volume, volume.ID, nil).ExtractErr())
	awaitVolume("gone")
	later := time.Now().Add(25 * time.Hour)
	must.Value(Prune(ctx, l.session, slices.DeleteFunc(chosen, func(u Usage) bool { return u.ID == ids["volume"] }), later))
	if left := l.owned(); len(left) != 2 || slices.ContainsFunc(left, func(image images.Image) bool { return image.ID == ids["uploading"] }) {
		t.Errorf("%d images are left, not the shared one and the one that was not chosen", len(left))
	}
}
