package cloudconfig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
)

type origin int

const (
	supplied origin = iota
	kept
	toMake
	borrowed
)

// Choice is the credential that the cluster is to have.
type Choice struct {
	// login has no identity yet if the origin is toMake.
	login  *clouds.Cloud
	origin origin
	// owner is set if we made it.
	owner string
	roles []string
	// flaw is why one that is kept should not be.
	flaw flaw
	// replaces is the one in the cluster, if that logs in and has a flaw.
	replaces *Choice
}

// flaw is a reason to replace a credential that logs in, worded to follow "it".
type flaw string

const (
	hasAdmin     flaw = "has the role admin"
	isPassword   flaw = "is a password"
	lacksRules   flaw = "has no access rules"
	needsRules   flaw = "lacks access rules that these settings need"
	rulesTurnOff flaw = "has access rules, which this cloud no longer honours"
)

// bearable flaws leave the credential in place if nothing better can be had.
func (f flaw) bearable() bool { return f == isPassword || f == lacksRules }

// yieldsToAny says that the user's own login, which has no access rules, is still the better one.
func (f flaw) yieldsToAny() bool { return f != lacksRules && f != needsRules }

// choose decides on the credential, and writes nothing. installed is our Secret or nil.
func (s *Config) choose(ctx context.Context, installed *corev1.Secret) (*Choice, error) {
	if _, err := handoverIn(installed); err != nil {
		return nil, err
	}
	s.former = SettingsIn(installed)
	if login := loginIn(s.conf[global], s.session.Credentials, "cloudConfig.global"); login != nil {
		if s.Credential != nil {
			return nil, problem.Usage("the CCM is given two credentials: %s and cloudConfig.global", s.Credential.Source).Next("Keep one of them.")
		}
		// Whoever writes a password into cloud.conf has asked for it to be there.
		return s.accept(ctx, login, true)
	}
	if s.Credential != nil {
		login := *s.Credential
		login.Region = cmp.Or(login.Region, s.session.Region)
		return s.accept(ctx, &login, s.AllowPassword)
	}
	current, err := s.working(ctx, installed)
	if err != nil || current != nil && current.flaw == "" {
		return current, err
	}
	may, err := MayMakeCredential(ctx, s.session)
	if err != nil {
		return nil, err
	}
	fresh, err := s.fresh(may)
	switch {
	case current == nil:
		return fresh, err
	case err == nil && (may || current.flaw.yieldsToAny()):
		fresh.replaces = current
		return fresh, nil
	case current.flaw.bearable():
		return current, nil
	case err == nil:
		err = problem.New("%w", errMayNotMake).
			Next("Log in with a password or an unrestricted application credential, or name one with ccm.credentialCloud or --credential-cloud.")
	}
	return nil, fmt.Errorf("the cluster's credential %s, and cannot be replaced: %w", current.flaw, err)
}

// Choose decides on the credential, and checks it and the settings against the cloud. It writes nothing. installed
// is our Secret or nil. The choice is never nil: with an error it may lack a login, and is still fit to render with.
func (s *Config) Choose(ctx context.Context, installed *corev1.Secret) (*Choice, error) {
	c, err := s.chooseForPods(ctx, installed)
	if err != nil {
		c = &Choice{login: s.session.Credentials.WithoutIdentity("")}
	}
	return c, errors.Join(err, s.lookUp(ctx))
}

// chooseForPods is choose, for the cluster's way to the cloud.
func (s *Config) chooseForPods(ctx context.Context, installed *corev1.Secret) (*Choice, error) {
	c, err := s.choose(ctx, installed)
	if err != nil {
		return nil, err
	}
	c.keepTrust(installed)
	if c.origin != toMake {
		err = s.tryAuthURL(ctx, c.login)
	}
	return c, err
}

// ToShow returns what stands for a choice in a printed Secret, for which no credential is made.
func (s *Config) ToShow(c *Choice, showSecrets bool) (*Choice, error) {
	if c.origin == toMake && c.replaces != nil && c.replaces.flaw.bearable() {
		return c.replaces, nil
	}
	if c.origin != toMake || !showSecrets {
		return c, nil
	}
	c, err := s.borrow()
	if err != nil {
		return nil, problem.New("there is no credential to show, and rendering never makes one").
			Next("Name an application credential in clouds.yaml with --credential-cloud, or install first.")
	}
	return c, nil
}

func (s *Config) accept(ctx context.Context, login *clouds.Cloud, allowPassword bool) (*Choice, error) {
	if err := usable(login, allowPassword); err != nil {
		return nil, err
	}
	other, err := openstack.Connect(ctx, login, openstack.Options{})
	if err != nil {
		return nil, fmt.Errorf("the credential for the CCM: %w", err)
	}
	if other.ProjectID != s.session.ProjectID || other.Region != s.session.Region {
		return nil, problem.Usage("the credential for the CCM (%s) is for project %s in region %s, but the cluster is in project %s in region %s",
			login.Source, other.ProjectName, other.Region, s.session.ProjectName, s.session.Region).
			Next("The CCM would not find the servers, and would delete their Nodes. Make a credential in the cluster's project.")
	}
	if isAdmin(other) {
		return nil, s.refuseAdmin(other, "", "Name that in its place.")
	}
	if err := s.checkAccess(ctx, other); err != nil {
		return nil, fmt.Errorf("%s: %w", login.Source, err)
	}
	return &Choice{login: byID(other), origin: supplied, roles: other.Roles}, nil
}

// working returns the credential in the cluster, if Keystone accepts it for this project.
func (s *Config) working(ctx context.Context, installed *corev1.Secret) (*Choice, error) {
	if installed == nil || s.NewCredential {
		return nil, nil
	}
	login, own, err := logInAs(ctx, installed, s.session)
	if own == nil {
		return nil, err
	}
	c := &Choice{login: login, origin: kept, owner: credentialIn(installed).Owner, roles: own.Roles}
	c.flaw = s.flawOf(ctx, c, own)
	return c, ctx.Err()
}

func (s *Config) flawOf(ctx context.Context, c *Choice, own *openstack.Session) flaw {
	rules := rulesOf(own)
	switch {
	case isAdmin(own):
		return hasAdmin
	case own.ApplicationCredential == nil && !s.AllowPassword:
		return isPassword
	case c.owner == "" || own.ApplicationCredential == nil || strings.HasSuffix(own.ApplicationCredential.Name, noRules):
		return ""
	case len(rules) == 0:
		return lacksRules
	case slices.ContainsFunc(s.rules(), func(rule openstack.AccessRule) bool { return !slices.Contains(rules, rule) }):
		return needsRules
	case errors.As(s.checkRules(ctx, own), new(rulesRefused)):
		return rulesTurnOff
	}
	return ""
}

// logInAs tries the login in a Secret. There is no session if Keystone refuses it for the project of via.
func logInAs(ctx context.Context, secret *corev1.Secret, via *openstack.Session) (*clouds.Cloud, *openstack.Session, error) {
	settings := SettingsIn(secret)
	if settings == nil {
		return nil, nil, nil
	}
	g := settings.Global
	login := loginIn(section{
		"application-credential-id": {g.CredentialID}, "application-credential-secret": {g.CredentialSecret},
		"user-id": {g.UserID}, "password": {g.Password}, "tenant-id": {g.ProjectID},
	}, via.Credentials, "Secret "+SecretName)
	if login == nil {
		return nil, nil, nil
	}
	own, err := openstack.Connect(ctx, login, openstack.Options{})
	switch status := openstack.Status(err); {
	case status == http.StatusUnauthorized, status == http.StatusBadRequest, err == nil && own.ProjectID != via.ProjectID:
		return nil, nil, nil
	case err != nil:
		return nil, nil, fmt.Errorf("trying the cluster's credential: %w", err)
	}
	return login, own, nil
}

// keepTrust keeps the cluster's certificates for a colleague whose own machine
// trusts the CA by other means, or does not verify at all.
func (c *Choice) keepTrust(installed *corev1.Secret) {
	if installed == nil || c.origin == supplied {
		return
	}
	login := c.login
	if len(login.CACert) == 0 && len(installed.Data[caKey]) > 0 {
		login.CACert, login.Insecure = installed.Data[caKey], false
	}
	if len(login.ClientCert) == 0 {
		login.ClientCert, login.ClientKey = installed.Data[certKey], clouds.Secret(installed.Data[keyKey])
	}
}

func (s *Config) fresh(mayMake bool) (*Choice, error) {
	switch {
	case !mayMake:
		return s.borrow()
	case isAdmin(s.session) && !isMember(s.session):
		return nil, s.refuseAdmin(s.session, "", "")
	}
	return &Choice{login: s.session.Credentials.WithoutIdentity(""), origin: toMake}, nil
}

// MayMakeCredential reports whether the login can give a cluster a credential of its own.
func MayMakeCredential(ctx context.Context, session *openstack.Session) (bool, error) {
	if !mayManage(session) {
		return false, nil
	}
	_, err := listCredentials(ctx, session)
	if err != nil && !refused(err) {
		return false, fmt.Errorf("listing application credentials: %w", err)
	}
	return err == nil, nil
}

func (s *Config) borrow() (*Choice, error) {
	if err := usable(s.session.Credentials, s.AllowPassword); err != nil {
		return nil, fmt.Errorf("this login may not make an application credential for the cluster, and %w", err)
	}
	if !isAdmin(s.session) {
		return &Choice{login: byID(s.session), origin: borrowed, roles: s.session.Roles}, nil
	}
	if s.session.ApplicationCredential != nil {
		return nil, s.refuseAdmin(s.session, " --unrestricted", "Log in with that, and the cluster gets a credential of its own.")
	}
	return nil, problem.New("%s has the role admin, which must not enter the cluster, and may not make an application credential without it",
		s.session.Credentials.Source).
		Next("Run `openstack user create --password-prompt %[1]s` and `openstack role add --user %[1]s --project %s member`, "+
			"and name that user with ccm.credentialCloud or --credential-cloud.", s.ClusterName, s.session.ProjectID)
}

func mayManage(session *openstack.Session) bool {
	return session.ApplicationCredential == nil || !session.ApplicationCredential.Restricted
}

// refused is how a Keystone answers that forbids application credentials, or lacks them.
func refused(err error) bool { return openstack.IsForbidden(err) || openstack.IsNotFound(err) }

func usable(login *clouds.Cloud, allowPassword bool) error {
	const way = "Make an application credential in the dashboard, add it to clouds.yaml, and name that entry with ccm.credentialCloud or --credential-cloud."
	switch {
	case login.Method == clouds.MethodToken, login.Passcode != "", login.TrustID != "":
		return problem.New("the CCM cannot use the token, passcode or trust of %s", login.Source).Next(way)
	case login.Method == clouds.MethodPassword && !allowPassword:
		return problem.New("the password of %s does not enter the cluster unless you ask", login.Source).
			Next(way + " Or allow the password with ccm.allowPassword or --allow-password.")
	}
	return nil
}

// byID names a session's identity by IDs alone, since the CCM confuses the user's domain with the project's.
func byID(session *openstack.Session) *clouds.Cloud {
	from := session.Credentials
	login := from.WithoutIdentity(from.Source)
	login.Method = from.Method
	if session.ApplicationCredential != nil {
		login.ApplicationCredentialID, login.ApplicationCredentialSecret = session.ApplicationCredential.ID, from.ApplicationCredentialSecret
	} else {
		login.UserID, login.ProjectID, login.Password = session.UserID, session.ProjectID, from.Password
	}
	return login
}

// Secrets returns the texts that no output may show.
func (c *Choice) Secrets() []string {
	return []string{c.login.Password.Reveal(), c.login.ApplicationCredentialSecret.Reveal()}
}

// Warn tells the user if it is their own login.
func (c *Choice) Warn(report progress.Reporter) {
	if c.origin == borrowed {
		report.Warn("the cluster gets your own %s, as this login cannot make a credential for it. Revoking yours stops the CCM, "+
			"and no access rules keep it from rebuilding a server. "+
			"With a password or an unrestricted application credential, `credential rotate` fixes both", c.login.Method)
	}
}
