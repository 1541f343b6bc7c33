package managed

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/openstack-talos/openstack-talos/internal/kube/jointoken"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
	"github.com/openstack-talos/openstack-talos/internal/openstack/owner"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

func TestNodeName(t *testing.T) {
	name := NodeName("demo", "w", "seed")
	if !regexp.MustCompile(`^demo-w-[a-z0-9]{5}$`).MatchString(name) || name != NodeName("demo", "w", "seed") || name == NodeName("demo", "w", "seee") {
		t.Errorf("got %s", name)
	}
}

func TestATokenIsRenewedByCreateAndDeleteAlone(t *testing.T) {
	const node = "demo-w-x7k2p"
	token := machineconfig.Template{JoinKey: []byte("key")}.Token(node)
	kube, secrets := fake.NewClientset(), corev1.SchemeGroupVersion.WithResource("secrets")
	// The API server's clock is far from this machine's, and an hour on at each launch.
	clock := time.Date(2099, 1, 1, 12, 0, 0, 0, time.UTC)
	stored := func() (runtime.Object, error) {
		return kube.Tracker().Get(secrets, metav1.NamespaceSystem, jointoken.SecretName(token))
	}
	kube.PrependReactor("create", "secrets", func(action clienttesting.Action) (bool, runtime.Object, error) {
		_, err := stored()
		dry := len(action.(clienttesting.CreateActionImpl).CreateOptions.DryRun) > 0
		return dry && err != nil, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(clock)}}, nil
	})
	c := &Cluster{Kube: kube}
	for _, want := range []string{"2099-01-01T12:30:00Z", "2099-01-01T13:30:00Z"} {
		must.Succeed(t, c.enableToken(t.Context(), node, token))
		if got := must.Get(stored())(t).(*corev1.Secret).StringData["expiration"]; got != want {
			t.Errorf("it expires at %s, want %s", got, want)
		}
		clock = clock.Add(time.Hour)
	}
	must.Succeed(t, errors.Join(c.RevokeToken(t.Context(), node), c.RevokeToken(t.Context(), node)))
	if _, err := stored(); !apierrors.IsNotFound(err) {
		t.Errorf("after it was revoked: %v", err)
	}
	if slices.ContainsFunc(kube.Actions(), func(a clienttesting.Action) bool { return a.GetVerb() != "create" && a.GetVerb() != "delete" }) {
		t.Errorf("got %v", kube.Actions())
	}
}

func TestOnlyDownStopsLaunches(t *testing.T) {
	cloud := simulated.Start(t, "")
	fleet := infra.NewFleet(infra.Project{Session: cloud.Restricted, Owner: owner.ID{Name: "demo"}})
	for command, want := range map[string]error{"up": nil, lease.Repair: nil, lease.Down: ErrRemoving} {
		err := lease.Hold(t.Context(), cloud.Password, lease.Options{Name: "demo", Command: command}, func(ctx context.Context) error {
			return new(removalCheck).refuse(ctx, fleet)
		})
		if !errors.Is(err, want) {
			t.Errorf("during %s: got %v", command, err)
		}
	}
}
