package lab

import (
	"context"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/hack/lab/programs"
	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
)

// OwnCall reports whether the lab itself made a call. Its stand-ins read the
// cloud all the time, so whatever counts or spoils calls should pass these over.
func OwnCall(call simulator.Call) bool { return strings.HasPrefix(call.UserAgent, cloudview.UserAgent) }

// ControllerCall reports whether openstack-talos-controller made a call.
func ControllerCall(call simulator.Call) bool {
	return strings.HasPrefix(call.UserAgent, programs.Controller)
}

// watcher keeps the stand-ins in step with the cloud.
type watcher struct {
	lab   *Lab
	close func()

	stirred atomic.Int64 // when the cloud was last seen to change or be written to
	lag     atomic.Int64 // of the last snapshot

	mu     sync.Mutex
	reader cloudview.Reader
	last   *cloudview.Snapshot
}

func (l *Lab) watch(admin *cloudview.Client) *watcher {
	w := &watcher{lab: l, reader: cloudview.Reader{Client: admin, Thrifty: l.Simulator == nil}}
	written := make(chan struct{}, 1)
	if l.Simulator != nil {
		l.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
			reply := proceed()
			if call.IsWrite() {
				w.stirred.Store(time.Now().UnixNano())
				select {
				case written <- struct{}{}:
				default:
				}
			}
			return reply
		})
	}
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	w.close = func() {
		stop()
		running.Wait()
	}
	running.Go(func() { w.poll(ctx, written) })
	running.Go(func() { // for what the cloud does not show, such as a new NodePort
		for wait(ctx, 250*time.Millisecond+5*time.Duration(w.lag.Load()), nil) {
			l.nodes.Settle()
		}
	})
	return w
}

// wait returns early when woken, and false once ctx has ended.
func wait(ctx context.Context, d time.Duration, woken <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-woken:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// poll reads the simulator often just after a change, since more will follow,
// and a real cloud seldom enough to leave it most of its time.
func (w *watcher) poll(ctx context.Context, written <-chan struct{}) {
	var said string
	for {
		began := time.Now()
		if err := w.read(ctx); err != nil && ctx.Err() == nil && err.Error() != said {
			said = err.Error()
			w.lab.log.Printf("read the cloud: %v", err)
		}
		least, more := 10*time.Millisecond, min(time.Since(time.Unix(0, w.stirred.Load()))/4, 500*time.Millisecond)
		if w.lab.Simulator == nil {
			least, more = time.Second, min(2*time.Since(began), 5*time.Second)
		}
		if lag := time.Duration(w.lag.Load()); !wait(ctx, least+lag, nil) || !wait(ctx, more+lag, written) {
			return
		}
	}
}

func (w *watcher) read(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	snapshot, err := w.reader.Read(ctx)
	if err == nil && !reflect.DeepEqual(snapshot, w.last) {
		w.last = snapshot
		w.lag.Store(int64(snapshot.Lag()))
		w.stirred.Store(time.Now().UnixNano())
		w.lab.nodes.Update(snapshot)
	}
	return err
}
