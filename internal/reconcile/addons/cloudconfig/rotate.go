package cloudconfig

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Rotation is what Rotate did.
type Rotation struct {
	// Credential is the one in use now. It has no ID if it is a password, and no owner unless we made it.
	Credential api.ApplicationCredential `json:"credential"`
	// Resumed says that an earlier run had stored it, and this one only finished.
	Resumed bool `json:"resumed"`
	// Restarted are the workloads in kube-system that read the Secret.
	Restarted []string                    `json:"restarted"`
	Deleted   []api.ApplicationCredential `json:"deleted"`
	Left      []Left                      `json:"left"`
	// Controller is the same for the controller's credential. It is nil if there is none, or it was not replaced.
	Controller *Rotation `json:"controller,omitempty"`
}

// Left is an old credential that was not deleted.
type Left struct {
	api.ApplicationCredential
	Reason string `json:"reason"`
}

// ErrSameCredential is a rotation that has no new credential to store.
var ErrSameCredential = errors.New("the cluster already uses that credential")

// Rotate replaces the credential in the cluster's Secret, and no other setting. The old one stays valid until
// every workload that reads the Secret runs with the new. It can be stopped at any instant: the next Rotate
// or Settle finishes it. Of desired, only ClusterName, Credential, AllowPassword and a login in Values count.
func Rotate(ctx context.Context, task *progress.Task, session *openstack.Session, in Cluster, desired Desired) (*Rotation, error) {
	readers, _, err := findReaders(ctx, in.Client)
	if err != nil {
		return nil, err
	}
	// What reads the Secret beside the CCM is taken for a volume driver.
	desired.Volumes = len(readers) > 1
	desired.NewCredential = false
	given, err := desired.given()
	if err != nil {
		return nil, err
	}
	delete(given[global], "auth-url")
	s := newConfig(session, desired, given, SettingsIn(in.Secret))
	resumed, err := s.swap(ctx, task, in)
	if err != nil {
		return nil, err
	}
	done, err := s.Settle(ctx, task, in, resumed)
	if err != nil {
		return nil, err
	}
	done.Resumed = resumed
	return done, nil
}

// swap tries a new credential and stores it, unless an earlier run has. It gives the CCM the secrets to keep out of errors.
func (s *Config) swap(ctx context.Context, task *progress.Task, in Cluster) (resumed bool, err error) {
	in.CCM.Secrets = s.settings.Secrets()
	current, err := s.working(ctx, in.Secret)
	if err != nil {
		return false, err
	}
	unfinished := current != nil && changing(in.Secret)
	s.NewCredential = !unfinished
	c, err := s.choose(ctx, in.Secret)
	if err != nil {
		return false, err
	}
	if c.origin == toMake {
		task.Status("making an application credential")
	}
	if c, err = s.obtainBeside(ctx, c, in.UID, task.Reporter, in.Secret); err != nil {
		return false, err
	}
	next, err := withCredential(in.Secret, c)
	switch {
	case err != nil:
		return false, err
	case sameLogin(in.Secret, next) && unfinished:
		task.Notice("an earlier run stored the new credential, and this one finishes the change")
		return true, nil
	case sameLogin(in.Secret, next) && c.origin == borrowed:
		return false, problem.New("this login may not make an application credential, and cannot serve as a new one: %w", ErrSameCredential).
			Next("Make one in the dashboard, add it to clouds.yaml, and name it with --credential-cloud. Or log in with a password or an unrestricted credential.")
	case sameLogin(in.Secret, next):
		return false, problem.New("%s: %w", c.login.Source, ErrSameCredential).
			Next("Make a new one in the dashboard, put it there in place of this one, and run the command again.")
	}
	if current != nil {
		c.warnOfLostRoles(current, task.Reporter)
	}
	s.WarnIfBorrowed(c, task.Reporter)
	in.CCM.Secrets = append(in.CCM.Secrets, c.Secrets()...)
	return false, addons.Retry(ctx, func(ctx context.Context) error { return write(ctx, in.Client, next, true) })
}

// warnOfLostRoles is there because a list does not show that a credential may write.
func (c *Choice) warnOfLostRoles(old *Choice, report progress.Reporter) {
	if lost := slices.DeleteFunc(rolesFor(old.roles), func(role string) bool { return hasRole(c.roles, role) }); len(lost) > 0 {
		report.Warn("the new credential lacks roles that the old one has: %s. Run `verify` to see that it is enough", problem.List(lost))
	}
}

// withCredential returns the Secret with another login, just as Install would write it.
func withCredential(secret *corev1.Secret, c *Choice) (*corev1.Secret, error) {
	g := section{}
	for key, field := range loginFields(c.login) {
		g.fill(key, *field)
	}
	written, err := conf{global: g}.write()
	if err != nil {
		return nil, err
	}
	next := secret.DeepCopy()
	next.Data[ConfKey] = withLogin(secret.Data[ConfKey], slices.Collect(strings.Lines(string(written)))[1:])
	next.Annotations = c.annotations()
	got := SettingsIn(next)
	if got == nil || got.Global.CredentialID != c.login.ApplicationCredentialID || clouds.Secret(got.Global.Password) != c.login.Password {
		return nil, problem.New("%s in Secret %s was edited by hand, and its login cannot be found", ConfKey, SecretName).
			Next("Run `up` or `ccm install`, which writes it anew.")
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
