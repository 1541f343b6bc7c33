package join

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube/jointoken"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

// token is one worker's bootstrap token. It is valid while its Secret exists and has not expired.
type token struct {
	api         typedcorev1.SecretInterface
	node, value string
}

func (w *Worker) token(client kubernetes.Interface) token {
	value := machineconfig.JoinToken(w.Secrets, w.Name)
	if w.FromTemplate {
		value = machineconfig.TemplateToken(w.Secrets, w.Name)
	}
	return token{client.CoreV1().Secrets(metav1.NamespaceSystem), w.Name, value}
}

func (t token) secretName() string { return jointoken.SecretName(t.value) }

// find returns the token's Secret, or nil.
func (t token) find(ctx context.Context) (*corev1.Secret, error) {
	secret, err := t.api.Get(ctx, t.secretName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err == nil && secret.Labels[keys.Joining] != t.node {
		return nil, problem.New("the Secret kube-system/%s, which is the name of this worker's token, is another's", secret.Name).
			Next("Delete the server of %s. The next run builds one with another name and token.", t.node)
	}
	return secret, err
}

// enable makes the token valid for its Life from now.
func (t token) enable(ctx context.Context) error {
	// The API server judges the expiry, and this machine's clock may be off.
	probe, err := t.api.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{GenerateName: "clock-"}},
		metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return err
	}
	old, err := t.find(ctx)
	if err != nil {
		return err
	}
	secret := jointoken.Secret(t.node, t.value, probe.CreationTimestamp.Time)
	if old == nil {
		_, err = t.api.Create(ctx, secret, metav1.CreateOptions{})
		return err
	}
	secret.ResourceVersion = old.ResourceVersion
	_, err = t.api.Update(ctx, secret, metav1.UpdateOptions{})
	return err
}

func (t token) revoke(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, wait.CallTimeout)
	defer cancel()
	secret, err := t.find(ctx)
	if secret == nil || err != nil {
		return err
	}
	return t.api.Delete(ctx, secret.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(secret.UID))})
}
