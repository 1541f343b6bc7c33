package join

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// holding is an API server whose clock is far from this machine's.
func holding(objects ...runtime.Object) *fake.Clientset {
	client := fake.NewClientset(objects...)
	client.PrependReactor("create", "secrets", func(action clienttesting.Action) (bool, runtime.Object, error) {
		dry := len(action.(clienttesting.CreateActionImpl).CreateOptions.DryRun) > 0
		return dry, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.Date(2099, 1, 1, 12, 0, 0, 0, time.UTC)}}, nil
	})
	return client
}

func worker() *Worker {
	return &Worker{Name: "w", Secrets: &secrets.Bundle{Cluster: &secrets.Cluster{}, Secrets: &secrets.Secrets{BootstrapToken: "abcdef.0123456789abcdef"}}}
}

func expiredSecret(labels map[string]string) *corev1.Secret {
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: worker().token(holding()).secretName(), Namespace: metav1.NamespaceSystem, Labels: labels},
		StringData: map[string]string{"expiration": "2001-01-01T00:00:00Z"},
	}
}

func TestOnlyAWorkerWithoutANodeIsInvited(t *testing.T) {
	node, ours := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "w"}}, expiredSecret(map[string]string{keys.Joining: "w"})
	for name, test := range map[string]struct {
		held     []runtime.Object
		expiry   string
		expected bool
	}{
		"new":                    {nil, "2099-01-01T12:30:00Z", true},
		"its token expired":      {[]runtime.Object{ours}, "2099-01-01T12:30:00Z", true},
		"registered, unfinished": {[]runtime.Object{node, ours}, "2001-01-01T00:00:00Z", true},
		"finished":               {[]runtime.Object{node}, "", false},
	} {
		client, w := holding(test.held...), worker()
		if err := w.invite(t.Context(), client); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		var expiry string
		if secret, _ := w.token(client).find(t.Context()); secret != nil {
			expiry = secret.StringData["expiration"]
		}
		if expiry != test.expiry || w.expected != test.expected {
			t.Errorf("%s: the token expires at %q, and the worker is expected: %t", name, expiry, w.expected)
		}
	}
}

func TestTheTokenOfAWorkerThatTheControllerBuiltIsNotOverwritten(t *testing.T) {
	client, w := holding(expiredSecret(map[string]string{keys.Joining: "w"})), worker()
	w.FromTemplate = true
	must.Succeed(t, w.invite(t.Context(), client))
	if actions := client.Actions(); !w.expected || slices.ContainsFunc(actions, func(a clienttesting.Action) bool { return a.GetVerb() != "get" }) {
		t.Errorf("the worker is expected: %t, after %v", w.expected, actions)
	}

	client = holding()
	must.Succeed(t, w.invite(t.Context(), client))
	made := must.Get(w.token(client).find(t.Context()))(t).StringData
	if got, want := made["token-id"]+"."+made["token-secret"], machineconfig.TemplateToken(w.Secrets, "w"); got != want {
		t.Errorf("in place of a token that has run out came %s, and the node has %s", got, want)
	}
}

func TestAnothersTokenIsNeitherReplacedNorRevoked(t *testing.T) {
	client, w := holding(expiredSecret(nil)), worker()
	for _, err := range []error{w.token(client).enable(t.Context()), w.token(client).revoke(t.Context())} {
		if err == nil || !strings.Contains(err.Error(), "is another's") {
			t.Errorf("got %v", err)
		}
	}
	secret, err := client.CoreV1().Secrets(metav1.NamespaceSystem).Get(t.Context(), worker().token(holding()).secretName(), metav1.GetOptions{})
	if err != nil || len(secret.StringData) != 1 {
		t.Errorf("the Secret is now %v: %v", secret, err)
	}
}
