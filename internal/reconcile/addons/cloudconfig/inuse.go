package cloudconfig

import (
	"context"
	"net/http"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Inspect logs in with the cluster's credential, as only its own user may read
// when it expires. It returns nil if the cluster has no Secret of ours.
func Inspect(ctx context.Context, kubeClient *kube.Client, session *openstack.Session) (*api.Credential, error) {
	secret, err := ReadSecret(ctx, kubeClient, Namespace, SecretName)
	if !IsOurs(secret) {
		return nil, err
	}
	return inspect(ctx, secret, session), ctx.Err()
}

func inspect(ctx context.Context, secret *corev1.Secret, session *openstack.Session) *api.Credential {
	c := credentialIn(secret)
	found := &api.Credential{Kind: "applicationCredential", ID: c.ID, User: c.Owner, Ours: c.Owner != "", Changing: changing(secret)}
	if c.ID == "" {
		found.Kind = "password"
	}
	own, err := logInAs(ctx, storedLogin(secret, session.Credentials), session)
	switch {
	case err != nil:
		found.State, found.Problem = api.CredentialUnknown, err.Error()
		return found
	case own == nil:
		found.State = api.CredentialRefused
		return found
	}
	found.State, found.User = api.CredentialValid, own.UserID
	found.Admin, found.AccessRules = isAdmin(own), len(rulesOf(own)) > 0
	if c.ID == "" {
		found.Problem = "a password's expiry is not read"
		return found
	}
	switch record, err := applicationcredentials.Get(openstack.ExpectingRefusal(ctx), own.Identity, own.UserID, c.ID).Extract(); {
	case found.AccessRules && openstack.Status(err) == http.StatusUnauthorized:
		found.Problem = "its access rules do not let it read its expiry"
	case err != nil:
		found.Problem = "its expiry cannot be read: " + err.Error()
	default:
		found.Expires = record.ExpiresAt
	}
	return found
}
