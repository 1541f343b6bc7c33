package cloudconfig

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
)

// The Secret is written beside the Helm release, not by it: that keeps the credential out of
// Helm's history, leaves room for a CA with any chart, and stores a new credential in one write.
const (
	mountPath = "/etc/config/"
	// ConfKey is the Secret's key for cloud.conf.
	ConfKey = "cloud.conf"
	caKey   = "ca.crt"
	certKey = "tls.crt"
	keyKey  = "tls.key"

	managedByLabel = "app.kubernetes.io/managed-by"
	manager        = "openstack-talos"
)

const loginKeys = "application-credential-id application-credential-name application-credential-secret " +
	"user-id username password user-domain-id user-domain-name domain-id domain-name " +
	"tenant-id tenant-name tenant-domain-id tenant-domain-name trust-id"

// loginFields ties the keys of [Global] to the fields of a login.
func loginFields(c *clouds.Cloud) map[string]*string {
	return map[string]*string{
		"application-credential-id": &c.ApplicationCredentialID, "application-credential-name": &c.ApplicationCredentialName,
		"application-credential-secret": (*string)(&c.ApplicationCredentialSecret), "password": (*string)(&c.Password),
		"user-id": &c.UserID, "username": &c.Username, "user-domain-id": &c.UserDomainID, "user-domain-name": &c.UserDomainName,
		"tenant-id": &c.ProjectID, "tenant-name": &c.ProjectName, "trust-id": &c.TrustID,
		"tenant-domain-id": &c.ProjectDomainID, "tenant-domain-name": &c.ProjectDomainName,
	}
}

// loginIn reads the identity in a [Global] section, or returns nil if it has no secret.
// The secret is only ever sent to the Keystone of via.
func loginIn(s section, via *clouds.Cloud, source string) *clouds.Cloud {
	login := via.WithoutIdentity(source)
	for key, field := range loginFields(login) {
		*field = s.get(key)
	}
	if login.UserDomainID+login.UserDomainName == "" {
		login.UserDomainID, login.UserDomainName = s.get("domain-id"), s.get("domain-name")
	}
	if login.ProjectDomainID+login.ProjectDomainName == "" {
		login.ProjectDomainID, login.ProjectDomainName = login.UserDomainID, login.UserDomainName
	}
	switch {
	case login.Password != "":
		login.Method = clouds.MethodPassword
	case login.ApplicationCredentialSecret != "":
		login.Method = clouds.MethodApplicationCredential
	default:
		return nil
	}
	return login
}

// Secret builds the Secret for a credential. It also gets the keys of more.
func (s *Config) Secret(c *Choice, more map[string][]byte) (*corev1.Secret, error) {
	login, settings := c.login, maps.Clone(s.conf)
	g := maps.Clone(settings[global])
	settings[global] = g
	for key := range strings.FieldsSeq(loginKeys) {
		delete(g, key)
	}
	for key, field := range loginFields(login) {
		g.fill(key, *field)
	}
	g.fill("auth-url", login.AuthURL)
	g.fill("region", login.Region)
	g.fill("os-endpoint-type", login.Interface)
	if login.Insecure {
		g.fill("tls-insecure", "true")
	}
	data := map[string][]byte{}
	maps.Copy(data, more)
	for _, file := range []struct {
		setting, key string
		pem          []byte
	}{{"ca-file", caKey, login.CACert}, {"cert-file", certKey, login.ClientCert}, {"key-file", keyKey, []byte(login.ClientKey.Reveal())}} {
		if len(file.pem) > 0 {
			data[file.key] = file.pem
			g.fill(file.setting, mountPath+file.key)
		}
	}
	var err error
	if data[ConfKey], err = settings.write(); err != nil {
		return nil, err
	}
	annotations := c.annotations()
	annotations[keys.ClusterName] = s.ClusterName
	return &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: SecretName, Namespace: Namespace, Labels: OurLabels(), Annotations: annotations},
		Data:       data,
	}, nil
}

// annotations record, on its Secret, a credential that we made.
func (c *Choice) annotations() map[string]string {
	if c.owner == "" {
		return map[string]string{}
	}
	return map[string]string{keys.CredentialID: c.login.ApplicationCredentialID, keys.CredentialOwner: c.owner}
}

// OurLabels are those by which IsOurs tells a Secret.
func OurLabels() map[string]string { return map[string]string{managedByLabel: manager} }

// Checksum leaves out the login. A handover restarts the pods for that, so a new credential changes no Helm release.
func Checksum(secret *corev1.Secret) string {
	data := maps.Clone(secret.Data)
	if data[ConfKey] != nil {
		data[ConfKey] = withLogin(data[ConfKey], nil)
	}
	return ChecksumOf(data)
}

// ChecksumOf covers all of a Secret's data.
func ChecksumOf(data map[string][]byte) string {
	text, _ := json.Marshal(data)
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

// IsOurs reports whether we wrote the Secret, which may be nil.
func IsOurs(secret *corev1.Secret) bool {
	return secret != nil && secret.Labels[managedByLabel] == manager
}

// ReadSecret returns nil if there is none.
func ReadSecret(ctx context.Context, kubeClient *kube.Client, namespace, name string) (*corev1.Secret, error) {
	secret, err := kubeClient.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading Secret %s in %s: %w", name, namespace, err)
	}
	return secret, nil
}

// updated returns live with the contents of wanted, or nil if it has them.
func updated(live, wanted *corev1.Secret) *corev1.Secret {
	next := live.DeepCopy()
	delete(next.Annotations, keys.CredentialID)
	delete(next.Annotations, keys.CredentialOwner)
	for key, value := range wanted.Annotations {
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, key, value)
	}
	next.Data = wanted.Data
	if maps.EqualFunc(live.Data, next.Data, bytes.Equal) && maps.Equal(live.Annotations, next.Annotations) {
		return nil
	}
	return next
}

// Write stores the Secret, and sees to it that those who read it start anew. For a new credential, or a Secret
// that is written alone, Settle restarts them all. Otherwise the CCM's release does that for the CCM.
func Write(ctx context.Context, kubeClient *kube.Client, wanted *corev1.Secret, alone bool) error {
	if err := write(ctx, kubeClient, wanted, alone); err != nil {
		return err
	}
	return restartDue(ctx, kubeClient, Checksum(wanted))
}

// write records the restarts that a change calls for no later than the change, so that any later run can finish them.
func write(ctx context.Context, kubeClient *kube.Client, wanted *corev1.Secret, alone bool) error {
	live, err := ReadSecret(ctx, kubeClient, Namespace, SecretName)
	secrets := kubeClient.CoreV1().Secrets(Namespace)
	switch {
	case err != nil:
		return err
	case live == nil:
		next := wanted.DeepCopy()
		// Pods outlive a Secret that was deleted by hand.
		err = beginHandover(ctx, kubeClient, &corev1.Secret{}, next)
		if err == nil {
			_, err = secrets.Create(ctx, next, metav1.CreateOptions{})
		}
	case !IsOurs(live):
		return ForeignSecret()
	case updated(live, wanted) != nil:
		next := updated(live, wanted)
		otherSettings := Checksum(live) != Checksum(next)
		if !sameLogin(live, next) || alone && otherSettings {
			err = beginHandover(ctx, kubeClient, live, next)
		} else if otherSettings {
			err = markDue(ctx, kubeClient)
		}
		if err == nil {
			_, err = secrets.Update(ctx, next, metav1.UpdateOptions{})
		}
	}
	if err != nil {
		return fmt.Errorf("writing Secret %s: %w", SecretName, err)
	}
	return nil
}

// ForeignSecret is the error for a Secret of that name that is not ours.
func ForeignSecret() error {
	return problem.New("there is already a Secret %s in %s that was made another way", SecretName, Namespace).
		Next("Save a copy and delete it, and give any settings you need under cloudConfig in --values. The new one serves Cinder CSI too.")
}

// Remove deletes the credentials that we made, and the Secret last, as it is the only record of the credential.
func Remove(ctx context.Context, task *progress.Task, session *openstack.Session, in Cluster) error {
	pods, err := in.Client.Pods(ctx, Namespace)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		if pod.DeletionTimestamp == nil && ReadsSecret(pod.Spec) {
			task.Warn("Secret %s and its credential stay, as pod %s uses them. Uninstall again once it is gone", SecretName, pod.Name)
			return nil
		}
	}
	made, manages := MadeIn(in.Secret), session != nil && mayManage(session)
	if manages {
		if err := deleteAll(ctx, session, in.UID, made); err != nil {
			return err
		}
	}
	if in.Secret == nil {
		return nil
	}
	if made != nil && (!manages || made.Owner != session.UserID) {
		task.Warn("application credential %s is no longer used, but %s", made.ID, cannotDelete(*made))
	}
	err = in.Client.CoreV1().Secrets(Namespace).Delete(ctx, SecretName, *metav1.NewPreconditionDeleteOptions(string(in.Secret.UID)))
	if kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting Secret %s: %w", SecretName, err)
	}
	return nil
}
