package image

import (
	"bytes"
	"crypto/sha512"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// cutShort ends a reply after so many bytes.
type cutShort struct {
	http.ResponseWriter
	left int
	sent *atomic.Int64
}

func (c *cutShort) Write(p []byte) (int, error) {
	n, err := c.ResponseWriter.Write(p[:min(len(p), c.left)])
	c.left -= n
	c.sent.Add(int64(n))
	return n, err
}

func TestACutDownloadResumes(t *testing.T) {
	disk, rebuilt := rawDisk(4), rawDisk(4)
	rebuilt[4096]++
	for name, c := range map[string]struct {
		// piece is what each of the first cuts replies holds.
		piece, cuts int
		// later changes the requests after the first, and gives the disk that they get.
		later func(*http.Request) []byte
		// again is how many bytes must come twice.
		again int
	}{
		"more often than failures are allowed": {len(disk)/6 + 1, 5, func(*http.Request) []byte { return disk }, 0},
		"from a factory that ignores Range": {1000, 1, func(r *http.Request) []byte {
			r.Header.Del("Range")
			return disk
		}, 1000},
		"never with a part of another build": {8192, 2, func(*http.Request) []byte { return rebuilt }, 2 * 8192},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := simulatedLab(t)
			var requests, sent atomic.Int64
			l.behind(func(w http.ResponseWriter, r *http.Request) bool {
				if !strings.HasPrefix(r.URL.Path, "/image") {
					return false
				}
				content, cut := disk, &cutShort{w, len(disk), &sent}
				count := int(requests.Add(1))
				if count > 1 {
					content = c.later(r)
				}
				if count <= c.cuts {
					cut.left = c.piece
				}
				w.Header().Set("ETag", fmt.Sprintf(`"%.8x"`, sha512.Sum512(content)))
				http.ServeContent(cut, r, "", time.Time{}, bytes.NewReader(content))
				return true
			})
			stored := l.stored(l.upload(l.source).ID)
			if want := fmt.Sprintf("%x", sha512.Sum512(c.later(&http.Request{}))); property(stored, "os_hash_value") != want {
				t.Error("Glance has another disk than the factory")
			}
			if sent.Load() != int64(len(disk)+c.again) {
				t.Errorf("the factory sent %d bytes, want %d", sent.Load(), len(disk)+c.again)
			}
		})
	}
}

func TestTheDownloadDoesNotWaitForGlance(t *testing.T) {
	l := simulatedLab(t)
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	l.factory.SetImageSize(8 << 20)
	var uploads atomic.Int32
	l.sim.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if call.Method == http.MethodPut && uploads.Add(1) == 1 {
			l.factory.Close()
			return simulator.Drop()
		}
		return proceed()
	})
	var bar api.Event
	image := must.Value(Upload(t.Context(), l.session, l.source, progress.Reporter(func(e api.Event) {
		if e.Bytes > 0 {
			bar = e
		}
	}).Task("", "image")))
	if image.SizeBytes != 8<<20 || uploads.Load() != 2 || l.factory.Downloads() != 1 {
		t.Errorf("%d bytes after %d uploads and %d downloads", image.SizeBytes, uploads.Load(), l.factory.Downloads())
	}
	if bar.Bytes != 8<<20 || bar.Total != 8<<20 {
		t.Errorf("the bar ended at %d of %d, not at what Glance was sent", bar.Bytes, bar.Total)
	}
	if left := must.Value(os.ReadDir(temporary)); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}

	l = simulatedLab(t)
	t.Setenv("TMPDIR", filepath.Join(temporary, "absent"))
	_, err := Upload(t.Context(), l.session, l.source, nil)
	must.Fail(t, err, "temporary file", "Set TMPDIR")
}

func TestTheFormatSuitsGlance(t *testing.T) {
	small, noRaw := simulator.GlanceLimits{SizeCap: 64 << 10}, simulator.GlanceLimits{DiskFormats: []string{"qcow2"}}
	for name, c := range map[string]struct {
		limits                 simulator.GlanceLimits
		asked, stored, failure string
	}{
		"raw by default":              {stored: "raw"},
		"qcow2 if it is asked for":    {asked: "qcow2", stored: "qcow2"},
		"qcow2 where raw has no room": {limits: small, stored: "qcow2"},
		"qcow2 where raw is not had":  {limits: noRaw, stored: "qcow2"},
		"only raw if it is asked for": {limits: small, asked: "raw", failure: "too large"},
		"no other":                    {asked: "vmdk", failure: "Choose raw or qcow2"},
	} {
		t.Run(name, func(t *testing.T) {
			l := simulatedLab(t)
			l.sim.LimitGlance(c.limits)
			source := l.source
			source.Format = c.asked
			image, err := Upload(t.Context(), l.session, source, nil)
			if c.failure != "" {
				must.Fail(t, err, c.failure)
				return
			}
			must.Succeed(t, err)
			found := must.Value(Find(t.Context(), l.session, l.source))
			if format := l.stored(image.ID).DiskFormat; format != c.stored || len(l.owned()) != 1 || found == nil {
				t.Errorf("stored as %s, in %d images, and found %v", format, len(l.owned()), found)
			}
		})
	}
}

func TestAStoreThatTakesNoUploadsIsTriedOnce(t *testing.T) {
	l := simulatedLab(t)
	l.factory.SetImageSize(4096)
	l.sim.LimitGlance(simulator.GlanceLimits{ReadOnlyStore: true})
	_, err := Upload(t.Context(), l.session, l.source, nil)
	must.Fail(t, err, "Adding images to store is disabled", "openstack image import info", "talos.image")
	uploads := 0
	for _, call := range l.sim.Writes() {
		if call.Method == http.MethodPut {
			uploads++
		}
	}
	if uploads != 1 || len(l.owned()) > 0 {
		t.Errorf("%d uploads left %d images", uploads, len(l.owned()))
	}
}
