package verify

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const (
	namespacePrefix = "openstack-talos-verify-"

	heartbeatPeriod  = 2 * time.Second
	heartbeatSilence = 10 * heartbeatPeriod

	removalTimeout            = 6 * time.Minute
	interruptedRemovalTimeout = time.Minute
)

// testNamespace is the namespace in which one run of a check makes its things.
type testNamespace struct {
	*run
	check, namespace string
	keep             bool

	// holds names what the namespace costs in the cloud. If that is not seen
	// to go, the finding has the code notRemoved and the next step later.
	holds, later string
	notRemoved   api.Code
	// release deletes what holds the cloud's side, and remains looks for what is left of it.
	release func(ctx context.Context, namespace string)
	remains func(ctx context.Context, subject, namespace string) (*pendingFinding, error)
	// record puts the evidence into the result, once something was made, and whether that was seen to go.
	record func(removed bool)
}

func newNamespace() string { return namespacePrefix + strings.ToLower(rand.Text()[:8]) }

// use clears up after killed runs, makes the namespace, lets exercise work in it, and removes it again.
func (t *testNamespace) use(ctx context.Context, exercise func(context.Context) error) error {
	if err := t.sweep(ctx); err != nil {
		return err
	}
	err := t.createNamespace(ctx)
	switch {
	// Only after a plain refusal is there sure to be nothing to remove.
	case apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		return err
	case err == nil:
		stop := t.startHeartbeat(ctx)
		err = exercise(ctx)
		stop()
	}
	if t.keep {
		t.report.Notice("Kept namespace %[1]s and its %[2]s. Remove both with: kubectl delete namespace %[1]s", t.namespace, t.holds)
		t.record(false)
		return err
	}
	left := t.remove(ctx, t.namespace)
	t.result.Findings = append(t.result.Findings, left...)
	t.record(len(left) == 0)
	// An interruption during removal still ends the command as interrupted.
	if (err == nil || errors.Is(err, errFound)) && len(left) > 0 && errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	return err
}

// create makes an object of the run's namespace. The names are this run's
// alone, so one that exists was made by a call whose reply was lost.
func create[T any](ctx context.Context, what string, call func(context.Context, T, metav1.CreateOptions) (T, error), object T) error {
	return retryKube(ctx, "creating "+what, func(ctx context.Context) error {
		if _, err := call(ctx, object, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
			return err
		}
		return nil
	})
}

// retryKube repeats a call to Kubernetes through a short outage.
func retryKube(ctx context.Context, doing string, call func(context.Context) error) error {
	err := kube.Retry(ctx, "Kubernetes", outage, call)
	if err != nil {
		return fmt.Errorf("%s: %w", doing, err)
	}
	return nil
}

func (t *testNamespace) createNamespace(ctx context.Context) error {
	labels := map[string]string{
		"app.kubernetes.io/managed-by":       "openstack-talos",
		"pod-security.kubernetes.io/enforce": "restricted",
		keys.Check:                           t.check,
	}
	if t.keep {
		labels[keys.Keep] = "true"
	}
	return create(ctx, "the test namespace", t.kube.CoreV1().Namespaces().Create,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: t.namespace, Labels: labels}})
}

func (t *testNamespace) startHeartbeat(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var beats sync.WaitGroup
	beats.Go(func() {
		for wait.Sleep(ctx, heartbeatPeriod) == nil {
			patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, keys.Heartbeat, time.Now().UTC().Format(time.RFC3339))
			beat, end := context.WithTimeout(ctx, 2*heartbeatPeriod)
			// The next beat makes up for one that is lost.
			_, _ = t.kube.CoreV1().Namespaces().Patch(beat, t.namespace, types.MergePatchType, patch, metav1.PatchOptions{})
			end()
		}
	})
	return func() {
		cancel()
		beats.Wait()
	}
}

// sweep removes what killed runs left. It comes first, as that may hold the quota that this run needs.
func (t *testNamespace) sweep(ctx context.Context) error {
	start := time.Now()
	names, err := t.abandoned(ctx)
	for _, name := range names {
		if left := t.remove(ctx, name); len(left) > 0 {
			t.report.Warn("%s, left by an earlier run: %s. %s", left[0].Subject, left[0].Cause, left[0].Next)
		} else {
			t.report.Notice("Removed namespace %s, which an earlier run left.", name)
		}
	}
	// Clearing up after others does not count against this run.
	t.deadline = t.deadline.Add(time.Since(start))
	return cmp.Or(err, ctx.Err())
}

// abandoned returns the namespaces of runs whose heartbeat has stopped.
func (t *testNamespace) abandoned(ctx context.Context) ([]string, error) {
	var silent map[string]string // Namespace → its heartbeat when first seen.
	start := time.Now()
	for {
		var list *corev1.NamespaceList
		if err := retryKube(ctx, "listing namespaces", func(ctx context.Context) (err error) {
			list, err = t.kube.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: keys.Check + "=" + t.check})
			return err
		}); err != nil {
			return nil, err
		}
		still := map[string]string{}
		for _, namespace := range list.Items {
			beat := namespace.Annotations[keys.Heartbeat]
			before, known := silent[namespace.Name]
			switch {
			case !strings.HasPrefix(namespace.Name, namespacePrefix) || namespace.DeletionTimestamp != nil:
			case namespace.Labels[keys.Keep] != "":
				if silent == nil {
					t.report.Notice("An earlier run kept namespace %[1]s. Remove it with: kubectl delete namespace %[1]s", namespace.Name)
				}
			case silent == nil || known && before == beat:
				still[namespace.Name] = beat
			}
		}
		silent = still
		if len(silent) == 0 || time.Since(start) >= heartbeatSilence {
			return slices.Sorted(maps.Keys(silent)), nil
		}
		t.task.Status("watching whether an earlier run is still alive")
		if err := wait.Sleep(ctx, heartbeatPeriod/2); err != nil {
			return nil, err
		}
	}
}

// remove deletes a run's namespace, and waits until the cluster has removed the
// cloud's side. It goes on when the run is interrupted, for a shorter time.
func (t *testNamespace) remove(ctx context.Context, name string) []api.Finding {
	ctx, cancel := wait.Linger(ctx, interruptedRemovalTimeout)
	defer cancel()

	subject := "namespace " + name
	t.task.Status("removing %s", subject)
	// The namespace controller would get to it only after some seconds.
	err := retryKube(ctx, "deleting it", func(ctx context.Context) error {
		t.release(ctx, name)
		err := t.kube.CoreV1().Namespaces().Delete(ctx, name, metav1.DeleteOptions{})
		if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			return nil
		}
		return err
	})
	if err != nil {
		next := "Run `kubectl delete namespace " + name + "`, or leave it to the next run."
		return []api.Finding{{Code: t.notRemoved, Subject: subject, Cause: err.Error(), Next: next}}
	}
	findings, err := pollFindings(ctx, t.task, time.Now().Add(removalTimeout), single(func(ctx context.Context) (*pendingFinding, error) {
		return t.remains(ctx, subject, name)
	}))
	if errors.Is(err, context.Canceled) {
		err = errors.New("the wait was cut short")
	}
	if err != nil {
		cause := "it is being deleted, but its " + t.holds + " was not seen to go: " + err.Error()
		return []api.Finding{{Code: t.notRemoved, Subject: subject, Cause: cause, Next: t.later}}
	}
	if len(findings) == 0 {
		t.awaitNamespace(ctx, name)
	}
	return findings
}

// awaitNamespace only warns, since an unrelated API that is down holds up the
// deletion of every namespace.
func (t *testNamespace) awaitNamespace(ctx context.Context, name string) {
	t.task.Status("removing namespace %s", name)
	err := wait.For(ctx, "namespace "+name+" to go", time.Minute, func(ctx context.Context) (string, error) {
		if _, err := t.kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return "", nil
		}
		return "Terminating", nil
	})
	if err != nil {
		t.report.Warn("Namespace %[1]s is still terminating, though its %[2]s is gone. `kubectl describe namespace %[1]s` says why.", name, t.holds)
	}
}
