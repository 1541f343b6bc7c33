package cloudconfig

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"

	"gopkg.in/gcfg.v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

// Access is the way to a cloud that a cloud.conf holds, whoever wrote it.
type Access struct {
	Global struct {
		AuthURL          string `gcfg:"auth-url"`
		Region           string
		CredentialID     string `gcfg:"application-credential-id"`
		CredentialName   string `gcfg:"application-credential-name"`
		CredentialSecret string `gcfg:"application-credential-secret"`
		UserID           string `gcfg:"user-id"`
		Username         string
		Password         string
		DomainID         string `gcfg:"domain-id"`
		DomainName       string `gcfg:"domain-name"`
		UserDomainName   string `gcfg:"user-domain-name"`
		ProjectID        string `gcfg:"tenant-id"`
		ProjectName      string `gcfg:"tenant-name"`
	}
}

// AccessIn returns what the Secret's cloud.conf files hold, under whatever key.
func AccessIn(secret *corev1.Secret) (found []Access) {
	for key, text := range secret.Data {
		lower := bytes.ToLower(text)
		namesCloud := bytes.Contains(lower, []byte("auth-url")) || bytes.Contains(lower, []byte("use-clouds"))
		if key != ConfKey && (!namesCloud || !bytes.Contains(lower, []byte("[global"))) {
			continue
		}
		var access Access
		_ = gcfg.ReadInto(&access, bytes.NewReader(text)) // What does not parse is not known to lead anywhere.
		found = append(found, access)
	}
	return found
}

// LeadsTo reports whether a login shows that the access is to the session's project and region.
// Its secret is sent only to a Keystone that it names.
func (a Access) LeadsTo(ctx context.Context, session *openstack.Session) (bool, error) {
	g := a.Global
	keystone := func(url string) string { return strings.TrimSuffix(strings.TrimSuffix(url, "/"), "/v3") }
	login := loginIn(section{
		"application-credential-id": {g.CredentialID}, "application-credential-name": {g.CredentialName}, "application-credential-secret": {g.CredentialSecret},
		"user-id": {g.UserID}, "username": {g.Username}, "password": {g.Password}, "user-domain-name": {g.UserDomainName},
		"domain-id": {g.DomainID}, "domain-name": {g.DomainName}, "tenant-id": {g.ProjectID}, "tenant-name": {g.ProjectName},
	}, session.Credentials, "a cloud.conf")
	if login == nil || keystone(g.AuthURL) != keystone(session.Credentials.AuthURL) || cmp.Or(g.Region, session.Region) != session.Region {
		return false, nil
	}
	own, err := openstack.Connect(ctx, login, openstack.Options{})
	switch status := openstack.Status(err); {
	case err == nil:
		return own.ProjectID == session.ProjectID, nil
	case status == http.StatusBadRequest, status == http.StatusUnauthorized, status == http.StatusForbidden, status == http.StatusNotFound:
		return false, nil
	}
	return false, fmt.Errorf("trying the login in a cloud.conf: %w", err)
}
