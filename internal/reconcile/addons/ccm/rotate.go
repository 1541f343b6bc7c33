package ccm

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
)

// Rotation is what Rotate did.
type Rotation struct {
	// Credential is the one in use now. It has no ID if it is a password, and no owner unless we made it.
	Credential Credential `json:"credential"`
	// Resumed says that an earlier run had stored it, and this one only finished.
	Resumed bool `json:"resumed"`
	// Restarted are the workloads in kube-system that read the Secret.
	Restarted []string     `json:"restarted"`
	Deleted   []Credential `json:"deleted"`
	Left      []Left       `json:"left"`
}

// Left is an old credential that was not deleted.
type Left struct {
	Credential
	Reason string `json:"reason"`
}

// ErrSameCredential means that Rotate has none but the one that the cluster already uses.
var ErrSameCredential = errors.New("the cluster already uses that credential")

// Rotate replaces the cluster's credential, and no other setting. The old one stays
// valid until every workload that reads the Secret runs with the new. It can be stopped
// at any instant: the next Rotate or Install finishes it. The session must be of the
// cluster's project. Of the options, only Credential, AllowPassword and a login in Values count.
func Rotate(ctx context.Context, kubeClient *kube.Client, session *openstack.Session, o Options, task *progress.Task) (*Rotation, error) {
	var found *site
	if err := addons.Retry(ctx, func(ctx context.Context) (err error) {
		found, err = survey(ctx, kubeClient)
		return err
	}); err != nil {
		return nil, err
	}
	found.handedOver = found.secret != nil
	if other := found.foreign(); other != nil {
		return nil, problem.New("the CCM here, %s, was installed another way", other).Next("Change its credential with the tool that installed it.")
	}
	if found.secret == nil || len(found.workloads) == 0 || readConf(found.secret.Data[confKey]) == nil {
		return nil, problem.New("this cluster has no CCM with a readable Secret %s, and so no credential to replace", SecretName).Next("Run `up` or `ccm install`.")
	}
	o.ClusterName, o.NewCredential = found.clusterName(), false
	consumers, _, err := findConsumers(ctx, kubeClient)
	if err != nil {
		return nil, err
	}
	// What reads the Secret beside the CCM is taken for a volume driver.
	o.Volumes = len(consumers) > 1
	s := &setup{options: o, session: session, settings: readConf(found.secret.Data[confKey])}
	if s.conf, err = o.given(); err != nil {
		return nil, err
	}
	delete(s.conf[global], "auth-url")
	resumed, secrets, err := s.swap(ctx, kubeClient, found, task)
	if err != nil {
		return nil, err
	}
	done, err := s.settle(ctx, kubeClient, found.uid, task, resumed, secrets)
	if err != nil {
		return nil, err
	}
	done.Resumed = resumed
	return done, nil
}

// swap proves a new credential and stores it, unless an earlier run has. It returns the secrets to keep out of errors.
func (s *setup) swap(ctx context.Context, kubeClient *kube.Client, found *site, task *progress.Task) (resumed bool, secrets []string, err error) {
	secrets = []string{s.settings.Global.Password, s.settings.Global.CredentialSecret}
	current, err := s.working(ctx, found.secret)
	if err != nil {
		return false, nil, err
	}
	unfinished := current != nil && handoverIn(found.secret) != nil
	s.options.NewCredential = !unfinished
	c, err := s.choose(ctx, found.secret)
	if err != nil {
		return false, nil, err
	}
	if c.origin == toMake {
		task.Status("making an application credential")
	}
	if c, err = s.obtain(ctx, c, found.uid, task.Reporter, heldIn(found.secret)...); err != nil {
		return false, nil, err
	}
	next, err := withCredential(found.secret, c)
	switch {
	case err != nil:
		return false, nil, err
	case sameLogin(found.secret, next) && unfinished:
		task.Notice("an earlier run stored the new credential, and this one finishes the change")
		return true, secrets, nil
	case sameLogin(found.secret, next) && c.origin == borrowed:
		return false, nil, problem.New("this login may not make an application credential, and cannot serve as a new one: %w", ErrSameCredential).
			Next("Make one in the dashboard, add it to clouds.yaml, and name it with --credential-cloud. Or log in with a password or an unrestricted credential.")
	case sameLogin(found.secret, next):
		return false, nil, problem.New("%s: %w", c.login.Source, ErrSameCredential).Next("Make a new one in the dashboard, put it there in place of this one, and run the command again.")
	}
	if current != nil {
		c.warnOfLostRoles(current, task.Reporter)
	}
	c.warn(task.Reporter)
	secrets = append(secrets, c.login.Password.Reveal(), c.login.ApplicationCredentialSecret.Reveal())
	return false, secrets, addons.Retry(ctx, func(ctx context.Context) error { return writeSecret(ctx, kubeClient, next, true) })
}

// warnOfLostRoles is there because a list does not show that a credential may write.
func (c *credential) warnOfLostRoles(old *credential, report progress.Reporter) {
	if lost := slices.DeleteFunc(rolesFor(old.roles), func(role string) bool { return hasRole(c.roles, role) }); len(lost) > 0 {
		report.Warn("the new credential lacks roles that the old one has: %s. Run `verify` to see that it is enough", problem.List(lost))
	}
}

// withCredential returns the Secret with another login, just as Install would write it.
func withCredential(secret *corev1.Secret, c *credential) (*corev1.Secret, error) {
	g := section{}
	for key, field := range loginFields(c.login) {
		g.fill(key, *field)
	}
	written, err := conf{global: g}.write()
	if err != nil {
		return nil, err
	}
	next := secret.DeepCopy()
	next.Data[confKey] = withLogin(secret.Data[confKey], slices.Collect(strings.Lines(string(written)))[1:])
	next.Annotations = map[string]string{}
	if c.owner != "" {
		next.Annotations[keys.CredentialID], next.Annotations[keys.CredentialOwner] = c.login.ApplicationCredentialID, c.owner
	}
	if got := readConf(next.Data[confKey]); got == nil || got.Global.CredentialID != c.login.ApplicationCredentialID || clouds.Secret(got.Global.Password) != c.login.Password {
		return nil, problem.New("%s in Secret %s was edited by hand, and its login cannot be found", confKey, SecretName).Next("Run `up` or `ccm install`, which writes it anew.")
	}
	return next, nil
}

// withLogin puts lines in place of the login of a cloud.conf, among the other keys in their order.
func withLogin(text []byte, login []string) []byte {
	keyOf := func(line string) string {
		key, _, _ := strings.Cut(line, "=")
		return strings.ToLower(strings.TrimSpace(key))
	}
	var out []byte
	inGlobal := false
	for line := range strings.Lines(string(text)) {
		key := keyOf(line)
		header := strings.HasPrefix(key, "[")
		for inGlobal && len(login) > 0 && (header || key == "" || keyOf(login[0]) < key) {
			out, login = append(out, login[0]...), login[1:]
		}
		if header {
			inGlobal = key == "[global]"
		}
		if !inGlobal || !slices.Contains(strings.Fields(loginKeys), key) {
			out = append(out, strings.TrimSuffix(line, "\n")+"\n"...)
		}
	}
	if inGlobal {
		out = append(out, strings.Join(login, "")...)
	}
	return out
}
