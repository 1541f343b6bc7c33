package image

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// behind puts the factory behind a handler, which reports whether it has answered itself.
func (l *lab) behind(handle func(http.ResponseWriter, *http.Request) bool) *httptest.Server {
	proxy := httputil.NewSingleHostReverseProxy(must.Value(url.Parse(l.factory.URL)))
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !handle(w, r) {
			proxy.ServeHTTP(w, r)
		}
	}))
	l.Cleanup(front.Close)
	l.source.FactoryURL = front.URL
	return front
}

func TestCheck(t *testing.T) {
	l := newLab(t, nil, nil)
	l.behind(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodGet || strings.HasPrefix(r.URL.Path, "/image") {
			t.Errorf("Check sent %s %s", r.Method, r.URL)
		}
		return false
	})
	with := func(offset int, magic string) string {
		data := rawDisk(1)
		copy(data[offset:], magic)
		return file(t, "disk", pack(data, "gz"))
	}
	for _, c := range []struct {
		source Source
		want   []string
	}{
		{Source{Extensions: []string{"siderolabs/zfs"}}, nil},
		{Source{Version: "v1.13.99"}, []string{"has no Talos v1.13.99", "It has: v1.13.14, v1.13.13"}},
		{Source{Extensions: []string{"zfs", "siderolabs/tailscal"}}, []string{`mean "siderolabs/zfs"`, `mean "siderolabs/tailscale"`}},
		{Source{Architecture: "riscv"}, []string{"amd64 or arm64"}},
		{Source{File: "absent.raw"}, []string{"absent.raw", "no such file"}},
		{Source{File: t.TempDir()}, []string{"not a regular file"}},
		{Source{File: file(t, "empty", nil)}, []string{"0 bytes are not a disk image"}},
		{Source{File: file(t, "page", []byte(strings.Repeat("<html>", 500)))}, []string{"not a disk image"}},
		{Source{File: with(0x8001, "CD001")}, []string{"an ISO"}},
		{Source{File: with(257, "ustar")}, []string{"tar archive"}},
		{Source{File: with(0, "QFI\xfb\x00\x00\x00\x03\x01")}, []string{"backing file"}},
	} {
		c.source.FactoryURL = l.source.FactoryURL
		if c.source.Version == "" {
			c.source.Version = "v1.13.9"
		}
		if err := Check(t.Context(), c.source); c.want == nil {
			must.Succeed(t, err)
		} else {
			must.Fail(t, err, c.want...)
		}
	}
}

func TestAPrivateOldFactory(t *testing.T) {
	l := simulatedLab(t)
	front := l.behind(func(w http.ResponseWriter, r *http.Request) bool {
		if _, password, _ := r.BasicAuth(); password != "hunter/2" {
			http.Error(w, "wrong password "+password, http.StatusUnauthorized)
		} else if strings.HasSuffix(r.URL.Path, ".zst") {
			http.Error(w, "invalid profile path", http.StatusBadRequest)
		} else {
			return false
		}
		return true
	})
	as := func(password string) Source {
		source := l.source
		source.FactoryURL = FactoryURL(func(string) string { return strings.Replace(front.URL, "//", "//me:"+password+"@", 1) + "/" })
		return source
	}
	refused := func(password, want string) {
		err := Check(t.Context(), as(password))
		must.Fail(t, err, want)
		if strings.Contains(fmt.Sprint(err), "hunter") {
			t.Errorf("the password is shown: %v", err)
		}
	}
	refused("hunter3", "refuses the login")
	refused("hunter/2", "percent-encoded")
	refused("1/hunter", "percent-encoded")
	image := l.upload(as("hunter%2F2"))
	l.wantOneFinishedImage(image)
	if strings.Contains(fmt.Sprint(l.stored(image.ID)), "hunter") {
		t.Error("the password is in Glance")
	}
	front.Close()
	refused("hunter%2F2", "cannot be reached")
}

func TestAStalledDownloadIsTakenUpAgain(t *testing.T) {
	l := simulatedLab(t)
	var stalled atomic.Bool
	l.behind(func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasPrefix(r.URL.Path, "/image") || stalled.Swap(true) {
			return false
		}
		_, _ = w.Write(rawDisk(4)[:400<<10])
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
		return true
	})
	factory, statuses := must.Value(newFactory(l.source.FactoryURL)), ""
	factory.stallTimeout = 300 * time.Millisecond
	task := progress.Reporter(func(e api.Event) {
		statuses += e.Detail + "\n"
		if strings.HasPrefix(e.Detail, "resuming") {
			factory.stallTimeout = time.Minute
		}
	}).Task("", "image")
	l.wantOneFinishedImage(must.Value((&upload{session: l.session, source: l.source, factory: factory, task: task}).run(t.Context())))
	if !strings.Contains(statuses, "has fallen silent") {
		t.Errorf("the stall was not named:\n%s", statuses)
	}
}

// The heap that is reported includes the simulator's and the factory's.
func BenchmarkUpload(b *testing.B) {
	for _, size := range []int64{64 << 20, 512 << 20, 4 << 30} {
		b.Run(fmt.Sprintf("%dMiB", size>>20), func(b *testing.B) {
			l := simulatedLab(b)
			l.factory.SetImageSize(size)
			b.SetBytes(size)
			var peak uint64
			task := progress.Reporter(func(api.Event) {
				var stats runtime.MemStats
				runtime.ReadMemStats(&stats)
				peak = max(peak, stats.HeapInuse)
			}).Task("", "image")
			runtime.GC()
			for b.Loop() {
				must.Succeed(b, Delete(b.Context(), l.session, must.Value(Upload(b.Context(), l.session, l.source, task)).ID))
			}
			b.ReportMetric(float64(peak)/(1<<20), "peak-heap-MiB")
		})
	}
}
