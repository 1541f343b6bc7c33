package cloudconfig

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
)

// noRules ends the name of a credential that was made where the cloud refused access rules. It is a stored format.
const noRules = "-norules"

var errMayNotMake = errors.New("this login may not make an application credential")

// Obtain makes the chosen credential if it is yet to be made, and tells the user what the cluster gets.
func (s *Config) Obtain(ctx context.Context, task *progress.Task, in Cluster, c *Choice) (*Choice, error) {
	if c.origin == toMake {
		task.Status("making the cluster's application credential")
	}
	c, err := s.obtainBeside(ctx, c, in.UID, task.Reporter, in.Secret)
	if err != nil {
		return nil, err
	}
	c.keepTrust(in.Secret)
	s.WarnIfBorrowed(c, task.Reporter)
	if own := s.session.ApplicationCredential; c.origin == kept && c.owner == "" && own != nil && own.ID != c.login.ApplicationCredentialID {
		task.Notice("the cluster keeps its credential, which still works. `ccm install --new-credential` replaces it")
	}
	return c, nil
}

// obtainBeside is obtain for a cluster that has that Secret, or nil.
func (s *Config) obtainBeside(ctx context.Context, c *Choice, uid string, report progress.Reporter, installed *corev1.Secret) (*Choice, error) {
	inUse, err := heldIn(installed)
	if err != nil {
		return nil, err
	}
	return s.obtain(ctx, c, uid, report, inUse)
}

// obtain makes a credential that is yet to be made, and spares those in use. Whatever it returns has been tried.
func (s *issuer) obtain(ctx context.Context, c *Choice, uid string, report progress.Reporter, inUse []string) (*Choice, error) {
	if c.origin == toMake {
		made, err := s.create(ctx, uid, report, inUse...)
		status := openstack.Status(err)
		switch {
		case err == nil:
			return made, nil
		case c.replaces != nil && c.replaces.flaw.bearable() && status >= http.StatusBadRequest && status <= http.StatusNotFound:
			report.Warn("%s keeps its credential, though it %s: %s", s.subject, c.replaces.flaw, err)
			return c.replaces, nil
		case !errors.Is(err, errMayNotMake) || c.replaces != nil && !c.replaces.flaw.yieldsToAny():
			return nil, err
		}
		own, why := s.borrow()
		if why != nil {
			return nil, errors.Join(err, why)
		}
		c = own
		if err := s.tryRoute(ctx, c.login); err != nil {
			return nil, err
		}
	}
	if c.origin == borrowed {
		return c, s.checkAccess(ctx, s.session)
	}
	return c, nil
}

// create makes the holder's credential, with access rules unless a trial shows that the cloud does not honour them. It leaves none that failed.
func (s *issuer) create(ctx context.Context, uid string, report progress.Reporter, inUse ...string) (*Choice, error) {
	c, trial, err := s.issue(ctx, uid, s.rules(), inUse)
	if err == nil && !enforcesRules(ctx, trial) {
		report.Warn("Nova did not refuse a call that the credential's access rules leave out, so it may not enforce them. %s", s.danger)
	}
	if openstack.Status(err) == http.StatusBadRequest {
		err = rulesRefused{openstack.Identity.String()}
	}
	var refusers rulesRefused
	if errors.As(err, &refusers) {
		c, _, err = s.issue(ctx, uid, nil, inUse)
		if err == nil {
			report.Warn("%s's credential has no access rules, as %s. %s "+
				"Once the operator has set service_type in [keystone_authtoken], run `credential rotate`", s.subject, refusers, s.danger)
		}
	}
	if err == nil {
		err = s.tryRoute(ctx, c.login)
	}
	if err != nil && ctx.Err() == nil {
		err = errors.Join(err, s.sweep(ctx, uid, inUse...))
	}
	return c, err
}

// issue makes a credential and tries it.
func (s *issuer) issue(ctx context.Context, uid string, rules []openstack.AccessRule, inUse []string) (*Choice, *openstack.Session, error) {
	serviceUser := "Or make one as a service user, and name it with " + s.option + "."
	made, err := s.request(ctx, uid, rules, inUse)
	switch {
	case refused(err):
		return nil, nil, fmt.Errorf("%w: %w", errMayNotMake, err)
	case openstack.Status(err) == http.StatusBadRequest:
		return nil, nil, problem.New("Keystone makes no application credential for this login: %w", err).
			Next("Roles that come from the groups of a single sign-on cannot be handed on. An administrator gives you one directly with `%s`. %s",
				grantCommand(s.session, "member"), serviceUser)
	case err != nil:
		return nil, nil, fmt.Errorf("making %s's application credential: %w", s.subject, err)
	}
	login := s.session.Credentials.WithoutIdentity("the new credential")
	login.Method = clouds.MethodApplicationCredential
	login.ApplicationCredentialID, login.ApplicationCredentialSecret = made.ID, clouds.Secret(made.Secret)
	trial, err := openstack.Connect(ctx, login, openstack.Options{})
	switch {
	case openstack.Status(err) == http.StatusUnauthorized:
		return nil, nil, problem.New("Keystone made an application credential, and does not let it log in: %w", withoutAdvice(err)).
			Next("It holds one to its user's rules for a second factor. An administrator keeps yours and adds one with "+
				"`openstack user set %s --multi-factor-auth-rule password,totp --multi-factor-auth-rule application_credential`. %s", s.session.UserID, serviceUser)
	case err != nil:
		return nil, nil, fmt.Errorf("trying the new credential: %w", err)
	case isAdmin(trial):
		return nil, nil, problem.New("one of the roles %s implies admin, which must not enter the cluster", problem.List(rolesFor(s.session.Roles))).
			Next("Run `openstack application credential create %s --unrestricted --role member`, and log in with that.", s.ClusterName)
	case rules == nil:
		err = s.checkAccess(ctx, trial)
	case len(rulesOf(trial)) == 0:
		// Before Train, Keystone drops the field.
		err = rulesRefused{openstack.Identity.String()}
	default:
		err = s.checkRules(ctx, trial)
	}
	return &Choice{login: login, origin: toMake, owner: s.session.UserID, roles: trial.Roles}, trial, err
}

// withoutAdvice takes from the cloud's error a next step that is meant for the user's own login.
func withoutAdvice(err error) error {
	var failure *openstack.Error
	if !errors.As(err, &failure) {
		return err
	}
	bare := *failure
	bare.Next = ""
	return &bare
}

// request asks Keystone for a credential. Keystone shows a secret only once, so one
// that an earlier attempt made and did not store is of no use, and is removed first.
func (s *issuer) request(ctx context.Context, uid string, rules []openstack.AccessRule, inUse []string) (*applicationcredentials.ApplicationCredential, error) {
	opts := applicationcredentials.CreateOpts{Description: s.mark()}
	// With none named it gets all, which also serves where two roles have one name.
	if roles := rolesFor(s.session.Roles); len(roles) < len(s.session.Roles) {
		for _, role := range roles {
			opts.Roles = append(opts.Roles, applicationcredentials.Role{Name: role})
		}
	}
	for _, rule := range rules {
		opts.AccessRules = append(opts.AccessRules, applicationcredentials.AccessRule{Service: rule.Service, Method: rule.Method, Path: rule.Path})
	}
	const attempts = 5
	for attempt := 1; ; attempt++ {
		if err := s.sweep(ctx, uid, inUse...); err != nil {
			return nil, err
		}
		opts.Name = prefix(s.ClusterName, uid) + strings.ToLower(rand.Text()[:6])
		if rules == nil {
			opts.Name += noRules
		}
		made, err := applicationcredentials.Create(ctx, s.session.Identity, s.session.UserID, opts).Extract()
		// A user's credentials share their rules, so two runs that make the same ones conflict.
		if !openstack.IsAmbiguous(err) && !openstack.IsConflict(err) || attempt == attempts || ctx.Err() != nil {
			return made, err
		}
	}
}

// Rehearse makes a credential as Obtain would, tries it and deletes it, if only that can tell whether
// Obtain would fail: for an administrator, a second factor, a single sign-on's token, or another auth-url.
// The cluster is nil if it does not run yet.
func Rehearse(ctx context.Context, kubeClient *kube.Client, session *openstack.Session, o Desired) error {
	login := session.Credentials
	if !isAdmin(session) && login.Passcode == "" && login.Method != clouds.MethodToken && o.Setting(global, "auth-url") == "" {
		return nil
	}
	s, err := New(session, o)
	if err != nil {
		return err
	}
	var installed *corev1.Secret
	if kubeClient != nil {
		if installed, err = ReadSecret(ctx, kubeClient, Namespace, SecretName); err != nil {
			return err
		}
	}
	if !IsOurs(installed) {
		installed = nil
	}
	c, err := s.chooseForPods(ctx, installed)
	if err != nil || c.origin != toMake {
		return err
	}
	const uid = "trial"
	if _, err := s.obtain(ctx, c, uid, nil, nil); err != nil {
		return err
	}
	return s.sweep(ctx, uid)
}
