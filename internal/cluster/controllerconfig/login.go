package controllerconfig

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
)

// login is the content of the LoginSecret. It is an application credential or a password, named by IDs alone.
type login struct {
	AuthURL   string `json:"authURL"`
	Region    string `json:"region"`
	Interface string `json:"interface,omitempty"`

	CACert     string `json:"caCert,omitempty"`
	ClientCert string `json:"clientCert,omitempty"`
	ClientKey  string `json:"clientKey,omitempty"`
	Insecure   bool   `json:"insecure,omitempty"`

	CredentialID     string `json:"applicationCredentialID,omitempty"`
	CredentialSecret string `json:"applicationCredentialSecret,omitempty"`
	UserID           string `json:"userID,omitempty"`
	ProjectID        string `json:"projectID,omitempty"`
	Password         string `json:"password,omitempty"`
}

// EncodeLogin returns the LoginSecret. Addresses of single services are left out: they are
// those of the user's machine, and pods go by the catalog.
func EncodeLogin(c *clouds.Cloud) (*corev1.Secret, error) {
	return encode(LoginSecret, login{
		AuthURL: c.AuthURL, Region: c.Region, Interface: c.Interface,
		CACert: string(c.CACert), ClientCert: string(c.ClientCert), ClientKey: c.ClientKey.Reveal(), Insecure: c.Insecure,
		CredentialID: c.ApplicationCredentialID, CredentialSecret: c.ApplicationCredentialSecret.Reveal(),
		UserID: c.UserID, ProjectID: c.ProjectID, Password: c.Password.Reveal(),
	})
}

// ReadLogin returns the login that the LoginSecret holds.
func ReadLogin(secret *corev1.Secret) (*clouds.Cloud, error) {
	var l login
	// The decoder's error is dropped, as it may quote a secret.
	if json.Unmarshal(secret.Data[dataKey], &l) != nil || l.AuthURL == "" || l.CredentialSecret+l.Password == "" {
		return nil, problem.New("the Secret %s/%s holds no login under the key %s", Namespace, LoginSecret, dataKey).Next("Run `up`.")
	}
	c := &clouds.Cloud{
		Source: "Secret " + Namespace + "/" + LoginSecret, AuthURL: l.AuthURL, Region: l.Region, Interface: l.Interface,
		CACert: []byte(l.CACert), ClientCert: []byte(l.ClientCert), ClientKey: clouds.Secret(l.ClientKey), Insecure: l.Insecure,
		Method:                  clouds.MethodApplicationCredential,
		ApplicationCredentialID: l.CredentialID, ApplicationCredentialSecret: clouds.Secret(l.CredentialSecret),
		UserID: l.UserID, ProjectID: l.ProjectID, Password: clouds.Secret(l.Password),
	}
	if l.Password != "" {
		c.Method = clouds.MethodPassword
	}
	return c, nil
}
