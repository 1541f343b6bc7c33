package image

import (
	"bytes"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func (l *lab) wantOneFinishedImage(image *Image) {
	l.Helper()
	if owned, found := l.owned(), must.Value(Find(l.Context(), l.session, l.source)); len(owned) != 1 || found == nil ||
		found.ID != image.ID || found.SizeBytes != 1<<20 {
		l.Errorf("%d images, found %+v", len(owned), found)
	}
}

func TestEachWriteMayBeLost(t *testing.T) {
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch} {
		for _, tookEffect := range []bool{false, true} {
			t.Run(fmt.Sprint(method, " ", tookEffect), func(t *testing.T) {
				l := simulatedLab(t)
				var calls atomic.Int32
				l.sim.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
					if call.Service != simulator.Glance || call.Method != method || calls.Add(1) > 1 {
						return proceed()
					}
					if tookEffect {
						proceed()
					}
					return simulator.Drop()
				})
				l.wantOneFinishedImage(l.upload(l.source))
				if want := map[bool]int32{false: 2, true: 1}[tookEffect]; calls.Load() != want {
					t.Errorf("%d calls, want %d", calls.Load(), want)
				}
			})
		}
	}
}

func TestRandomFaults(t *testing.T) {
	for seed := range uint64(8) {
		l := simulatedLab(t)
		stop := l.sim.RandomFaults(simulator.Faults{Seed: seed, Rate: 0.3, Hang: time.Millisecond})
		image := l.upload(l.source)
		stop()
		l.wantOneFinishedImage(image)
	}
}

func TestWhatGlanceStoredIsChecked(t *testing.T) {
	hashes, md5 := regexp.MustCompile(`("(?:os_hash_value|checksum)": ?)"\w+"`), strings.NewReplacer(`"sha512"`, `"sha256"`)
	for name, c := range map[string]struct {
		change         func([]byte) []byte
		proof, failure string
	}{
		"another hash":      {func(b []byte) []byte { return hashes.ReplaceAll(b, []byte(`$1"00"`)) }, "", "stored other data"},
		"another size":      {func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("1048576"), []byte("1048575")) }, "", "stored other data"},
		"another algorithm": {func(b []byte) []byte { return []byte(md5.Replace(string(b))) }, "md5:", ""},
		"no hash":           {func(b []byte) []byte { return hashes.ReplaceAll(b, []byte(`${1}null`)) }, "size", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := simulatedLab(t)
			l.sim.Intercept(func(_ *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
				reply := proceed()
				reply.Body = c.change(reply.Body)
				return reply
			})
			warned := false
			image, err := Upload(t.Context(), l.session, l.source, progress.Reporter(func(e api.Event) {
				warned = warned || e.Kind == api.EventWarning
			}).Task("", "image"))
			if c.failure != "" {
				must.Fail(t, err, c.failure)
				if len(l.owned()) > 0 {
					t.Error("the image was kept")
				}
			} else {
				must.Succeed(t, err)
				if !strings.HasPrefix(property(l.stored(image.ID), checkedKey), c.proof) || warned != (c.proof == "size") {
					t.Errorf("checked by %q, warned: %v", property(l.stored(image.ID), checkedKey), warned)
				}
			}
		})
	}
}

func TestARefusalIsFinalAndLeavesNothing(t *testing.T) {
	for status, want := range map[int]string{http.StatusForbidden: "talos.image", http.StatusRequestEntityTooLarge: "image prune"} {
		l := simulatedLab(t)
		l.factory.SetImageSize(4096)
		l.source.Format = "raw" // Without a format, a lack of room leads on to qcow2.
		l.sim.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
			if call.Method == http.MethodPut {
				proceed()
				return call.Fail(status, "not here")
			}
			return proceed()
		})
		_, err := Upload(t.Context(), l.session, l.source, nil)
		must.Fail(t, err, "not here", want)
		if len(l.owned()) > 0 || l.factory.Downloads() != 1 {
			t.Errorf("%d images after %d downloads", len(l.owned()), l.factory.Downloads())
		}
	}
}

func TestAQuickerColleaguesImageIsShared(t *testing.T) {
	l := simulatedLab(t)
	var overtaken atomic.Bool
	theirs := make(chan *Image, 1)
	l.sim.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if call.Method == http.MethodPut && !overtaken.Swap(true) {
			source := l.source
			source.Uploader = "colleague"
			theirs <- must.Value(Upload(t.Context(), l.session, source, nil))
		}
		return proceed()
	})
	ours := l.upload(l.source)
	l.wantOneFinishedImage(ours)
	if ours.ID != (<-theirs).ID || l.factory.Downloads() != 2 {
		t.Errorf("got another image than the colleague's, after %d downloads", l.factory.Downloads())
	}
}

func TestServersKeepTheirImages(t *testing.T) {
	l, ctx := simulatedLab(t), t.Context()
	booted := l.upload(l.source)
	l.source.Version = "v1.13.8"
	named := l.upload(l.source)
	for _, flavor := range must.Value(openstack.List(ctx, flavors.ListDetail(l.session.Compute, nil), flavors.ExtractFlavors)) {
		if flavor.Name == "m1.large" {
			options := servers.CreateOpts{
				Name: "node", FlavorRef: flavor.ID, ImageRef: booted.ID, Networks: "none", Metadata: map[string]string{"openstack-talos.image": named.ID},
			}
			must.Succeed(t, servers.Create(ctx, l.session.Compute, options, nil).Err)
		}
	}
	listed := must.Value(List(ctx, l.session, time.Now()))
	if deleted := must.Value(Prune(ctx, l.session, listed, time.Now())); len(deleted) > 0 || fmt.Sprint(listed[0].Servers, listed[1].Servers) != "[node] [node]" {
		t.Errorf("listed %+v, deleted %+v", listed, deleted)
	}
}
