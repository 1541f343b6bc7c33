package cloudconfig

import (
	"context"
	"net/http"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// The states of the cluster's credential.
const (
	CredentialValid = "valid"
	// CredentialRefused is one that has expired, was deleted, or is for another project.
	CredentialRefused = "refused"
	CredentialUnknown = "unknown"
)

// InUse describes the credential in the cluster.
type InUse struct {
	// Kind is applicationCredential or password.
	Kind string `json:"kind"`
	ID   string `json:"id,omitempty"`
	// User is the ID of the user whose it is.
	User string `json:"user,omitempty"`
	// Ours says that this plugin made it for the cluster.
	Ours  bool   `json:"ours"`
	State string `json:"state"`
	// Expires is zero for one that never does, or if Problem says why it is not known.
	Expires time.Time `json:"expires,omitzero"`
	Problem string    `json:"problem,omitempty"`
	// Admin says that it has that role, as one that an earlier release stored may.
	Admin bool `json:"admin"`
	// AccessRules says that Keystone's access rules limit its calls.
	AccessRules bool `json:"accessRules"`
	// Changing says that a rotation has begun and not ended.
	Changing bool `json:"changing"`
}

// Inspect logs in with the cluster's credential, as only its own user may read
// when it expires. It returns nil if the cluster has no Secret of ours.
func Inspect(ctx context.Context, kubeClient *kube.Client, session *openstack.Session) (*InUse, error) {
	secret, err := ReadSecret(ctx, kubeClient, Namespace, SecretName)
	if !IsOurs(secret) {
		return nil, err
	}
	return inspect(ctx, secret, session), ctx.Err()
}

func inspect(ctx context.Context, secret *corev1.Secret, session *openstack.Session) *InUse {
	c := credentialIn(secret)
	found := &InUse{Kind: "applicationCredential", ID: c.ID, User: c.Owner, Ours: c.Owner != "", Changing: changing(secret)}
	if c.ID == "" {
		found.Kind = "password"
	}
	_, own, err := logInAs(ctx, secret, session)
	switch {
	case err != nil:
		found.State, found.Problem = CredentialUnknown, err.Error()
		return found
	case own == nil:
		found.State = CredentialRefused
		return found
	}
	found.State, found.User = CredentialValid, own.UserID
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
