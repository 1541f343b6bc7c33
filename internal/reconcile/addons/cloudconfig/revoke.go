package cloudconfig

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// These start the marks of each holder's credentials. They are a stored format.
const (
	ccmMark        = "openstack-talos ccm cluster="
	controllerMark = "openstack-talos controller cluster="
)

// markOf is a stored format. Credentials belong to no region, so it names the cluster's.
func markOf(session *openstack.Session, start, clusterName string) string {
	return start + clusterName + " region=" + session.Region
}

func (s *issuer) mark() string { return markOf(s.session, s.markStart, s.ClusterName) }

// prefix starts the names of this cluster's credentials. The UID keeps apart two
// clusters that were given one name, which would otherwise revoke each other's.
func prefix(clusterName, uid string) string {
	return fmt.Sprintf("openstack-talos-%s-%.8s-", clusterName, uid)
}

func listCredentials(ctx context.Context, session *openstack.Session) ([]applicationcredentials.ApplicationCredential, error) {
	return openstack.List(ctx, applicationcredentials.List(session.Identity, session.UserID, nil), applicationcredentials.ExtractApplicationCredentials)
}

// Credentials lists what the session's user has made for the cluster's CCM and controller. It needs no cluster.
func Credentials(ctx context.Context, session *openstack.Session, clusterName string) ([]api.ApplicationCredential, error) {
	all, err := listCredentials(ctx, session)
	if err != nil && !refused(err) {
		return nil, fmt.Errorf("listing application credentials: %w", err)
	}
	var ours []api.ApplicationCredential
	for _, c := range all {
		isLogin := session.ApplicationCredential != nil && session.ApplicationCredential.ID == c.ID
		marked := c.Description == markOf(session, ccmMark, clusterName) || c.Description == markOf(session, controllerMark, clusterName)
		if marked && c.ProjectID == session.ProjectID && !isLogin &&
			strings.HasPrefix(c.Name, "openstack-talos-"+clusterName+"-") {
			ours = append(ours, api.ApplicationCredential{ID: c.ID, Name: c.Name, Owner: session.UserID})
		}
	}
	return ours, nil
}

// DeleteCredential deletes one that Credentials listed. One that is gone is no error.
// For a restricted login, which may list but not delete, the error is openstack.IsForbidden.
func DeleteCredential(ctx context.Context, session *openstack.Session, id string) error {
	err := applicationcredentials.Delete(ctx, session.Identity, session.UserID, id).ExtractErr()
	if err != nil && !openstack.IsNotFound(err) {
		return fmt.Errorf("deleting application credential %s: %w", id, err)
	}
	return nil
}

// InstalledCredential returns the credential in the cluster if we made it, and else nil.
func InstalledCredential(ctx context.Context, kubeClient *kube.Client) (*api.ApplicationCredential, error) {
	secret, err := ReadSecret(ctx, kubeClient, Namespace, SecretName)
	return MadeIn(secret), err
}

// MadeIn returns the credential in a Secret if we made it, and else nil.
func MadeIn(secret *corev1.Secret) *api.ApplicationCredential {
	if !IsOurs(secret) || secret.Annotations[keys.CredentialID] == "" {
		return nil
	}
	return &api.ApplicationCredential{ID: secret.Annotations[keys.CredentialID], Owner: secret.Annotations[keys.CredentialOwner]}
}

// unused lists this very cluster's credentials, other than inUse, that the session can delete. uid keeps the holders apart too.
func (s *issuer) unused(ctx context.Context, uid string, inUse ...string) ([]api.ApplicationCredential, error) {
	if !mayManage(s.session) {
		return nil, nil
	}
	all, err := Credentials(ctx, s.session, s.ClusterName)
	return slices.DeleteFunc(all, func(c api.ApplicationCredential) bool {
		return slices.Contains(inUse, c.ID) || !strings.HasPrefix(c.Name, prefix(s.ClusterName, uid))
	}), err
}

// describeSweep words what sweep would do.
func (s *issuer) describeSweep(ctx context.Context, uid string, inUse ...string) ([]string, error) {
	stale, err := s.unused(ctx, uid, inUse...)
	return xslices.Map(stale, func(old api.ApplicationCredential) string { return "delete unused application credential " + old.Name }), err
}

func (s *issuer) sweep(ctx context.Context, uid string, inUse ...string) error {
	stale, err := s.unused(ctx, uid, inUse...)
	for _, c := range stale {
		err = errors.Join(err, DeleteCredential(ctx, s.session, c.ID))
	}
	return err
}

// deleteAll deletes the credentials of the cluster with that UID, whatever name it went by.
// Of another project than the session's, it takes only the one that the cluster holds.
func deleteAll(ctx context.Context, session *openstack.Session, uid string, installed *api.ApplicationCredential) error {
	all, err := listCredentials(ctx, session)
	if refused(err) {
		return nil
	}
	for _, c := range all {
		rest, marked := strings.CutPrefix(c.Description, ccmMark)
		name, _, _ := strings.Cut(rest, " ")
		here := c.ProjectID == session.ProjectID && c.Description == markOf(session, ccmMark, name)
		if marked && strings.HasPrefix(c.Name, prefix(name, uid)) && (here || installed != nil && installed.ID == c.ID) {
			err = errors.Join(err, DeleteCredential(ctx, session, c.ID))
		}
	}
	return err
}

func cannotDelete(c api.ApplicationCredential) string {
	return fmt.Sprintf("this login cannot delete it. User %s can, with: openstack application credential delete %s", c.Owner, c.ID)
}
