// Package jointoken owns the Secret that makes a worker's bootstrap token valid, for the plugins and the controller alike.
package jointoken

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
)

const (
	// Life outlasts every wait for a worker to join, and matters only if nobody revokes the token.
	Life = 30 * time.Minute
	// nodesGroup is the group for which Talos has kubelets' certificates approved.
	nodesGroup = "system:bootstrappers:nodes"
)

// SecretName is that of a token, or of a token's ID, in kube-system.
func SecretName(token string) string {
	id, _, _ := strings.Cut(token, ".")
	return "bootstrap-token-" + id
}

// Secret makes a node's token valid for Life from now. The API server judges the expiry, so now should be by its clock.
func Secret(node, token string, now time.Time) *corev1.Secret {
	id, key, _ := strings.Cut(token, ".")
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: SecretName(token), Labels: map[string]string{keys.Joining: node}},
		Type:       corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{
			"token-id":                       id,
			"token-secret":                   key,
			"expiration":                     now.Add(Life).UTC().Format(time.RFC3339),
			"usage-bootstrap-authentication": "true",
			"auth-extra-groups":              nodesGroup,
		},
	}
}
