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

// issuer chooses, makes and deletes the credentials of one holder. Of Desired it reads only ClusterName,
// Credential, NewCredential and AllowPassword.
type issuer struct {
	Desired
	holder
	session *openstack.Session
}

// holder is a program in the cluster that has a credential of its own.
type holder struct {
	// markStart keeps its credentials from being taken for another holder's.
	markStart string
	// These are for messages: what runs, whose the credential is called, where
	// the user names another, and what one without access rules allows.
	program, subject, option, danger string

	// rules are the calls that it may make. With exact, a credential that allows more is replaced too.
	rules func() []openstack.AccessRule
	exact bool
	// uses are the services on which a credential is tried, and balances says that Octavia is among them.
	uses     func(trial *openstack.Session) []use
	balances bool
	// stored reads the identity in its Secret, for the Keystone of via. It returns nil if there is none.
	stored func(secret *corev1.Secret, via *clouds.Cloud) *clouds.Cloud
	// tryRoute logs in by the pods' own way to the cloud, if that needs a check.
	tryRoute func(context.Context, *clouds.Cloud) error
}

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
	spareRules   flaw = "has access rules that these settings do not need"
	rulesTurnOff flaw = "has access rules, which this cloud no longer honours"
)

// bearable flaws leave the credential in place if nothing better can be had.
func (f flaw) bearable() bool { return f == isPassword || f == lacksRules || f == spareRules }

// yieldsToAny says that the user's own login, which has no access rules, is still the better one.
func (f flaw) yieldsToAny() bool { return f != lacksRules && f != needsRules && f != spareRules }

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
	return s.pick(ctx, installed)
}

// pick takes the credential that the user names, else the one in the holder's Secret, else a new one, else the user's own.
func (s *issuer) pick(ctx context.Context, installed *corev1.Secret) (*Choice, error) {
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
			Next("Log in with a password or an unrestricted application credential, or name one with %s.", s.option)
	}
	return nil, fmt.Errorf("%s's credential %s, and cannot be replaced: %w", s.subject, current.flaw, err)
}

// describe words a choice for a plan. It is "" unless a credential is made or replaced.
func (s *issuer) describe(c *Choice) string {
	switch {
	case c.replaces != nil:
		return "replace " + s.subject + "'s credential, which " + string(c.replaces.flaw)
	case c.origin == toMake:
		return "make an application credential for " + s.subject
	}
	return ""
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

func (s *issuer) accept(ctx context.Context, login *clouds.Cloud, allowPassword bool) (*Choice, error) {
	if err := s.usable(login, allowPassword); err != nil {
		return nil, err
	}
	other, err := openstack.Connect(ctx, login, openstack.Options{})
	if err != nil {
		return nil, fmt.Errorf("the credential for %s: %w", s.program, err)
	}
	if other.ProjectID != s.session.ProjectID || other.Region != s.session.Region {
		return nil, problem.Usage("the credential for %s (%s) is for project %s in region %s, but the cluster is in project %s in region %s",
			s.program, login.Source, other.ProjectName, other.Region, s.session.ProjectName, s.session.Region).
			Next("It would not find the servers, and would delete their Nodes. Make a credential in the cluster's project.")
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
func (s *issuer) working(ctx context.Context, installed *corev1.Secret) (*Choice, error) {
	if installed == nil || s.NewCredential {
		return nil, nil
	}
	login := s.stored(installed, s.session.Credentials)
	own, err := logInAs(ctx, login, s.session)
	if own == nil {
		return nil, err
	}
	c := &Choice{login: login, origin: kept, owner: withOwner(installed, login.ApplicationCredentialID).Owner, roles: own.Roles}
	c.flaw = s.flawOf(ctx, c, own)
	return c, ctx.Err()
}

func (s *issuer) flawOf(ctx context.Context, c *Choice, own *openstack.Session) flaw {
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
	case s.exact && len(rules) > len(s.rules()):
		return spareRules
	}
	return ""
}

// storedLogin reads the identity in a Secret's cloud.conf.
func storedLogin(secret *corev1.Secret, via *clouds.Cloud) *clouds.Cloud {
	settings := SettingsIn(secret)
	if settings == nil {
		return nil
	}
	g := settings.Global
	return loginIn(section{
		"application-credential-id": {g.CredentialID}, "application-credential-secret": {g.CredentialSecret},
		"user-id": {g.UserID}, "password": {g.Password}, "tenant-id": {g.ProjectID},
	}, via, "Secret "+SecretName)
}

// logInAs tries a stored login, which may be nil. There is no session if Keystone refuses it for the project of via.
func logInAs(ctx context.Context, login *clouds.Cloud, via *openstack.Session) (*openstack.Session, error) {
	if login == nil {
		return nil, nil
	}
	own, err := openstack.Connect(ctx, login, openstack.Options{})
	switch status := openstack.Status(err); {
	case status == http.StatusUnauthorized, status == http.StatusBadRequest, err == nil && own.ProjectID != via.ProjectID:
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("trying the credential in %s: %w", login.Source, err)
	}
	return own, nil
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

func (s *issuer) fresh(mayMake bool) (*Choice, error) {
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

func (s *issuer) borrow() (*Choice, error) {
	if err := s.usable(s.session.Credentials, s.AllowPassword); err != nil {
		return nil, fmt.Errorf("this login may not make an application credential for %s, and %w", s.subject, err)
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
			"and name that user with %s.", s.ClusterName, s.session.ProjectID, s.option)
}

func mayManage(session *openstack.Session) bool {
	return session.ApplicationCredential == nil || !session.ApplicationCredential.Restricted
}

// refused is how a Keystone answers that forbids application credentials, or lacks them.
func refused(err error) bool { return openstack.IsForbidden(err) || openstack.IsNotFound(err) }

func (s *issuer) usable(login *clouds.Cloud, allowPassword bool) error {
	way := "Make an application credential in the dashboard, add it to clouds.yaml, and name that entry with " + s.option + "."
	switch {
	case login.Method == clouds.MethodToken, login.Passcode != "", login.TrustID != "":
		return problem.New("%s cannot use the token, passcode or trust of %s", s.program, login.Source).Next("%s", way)
	case login.Method == clouds.MethodPassword && !allowPassword:
		return problem.New("the password of %s does not enter the cluster unless you ask", login.Source).
			Next("%s Or allow the password with ccm.allowPassword or --allow-password.", way)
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

// WarnIfBorrowed tells the user if the choice is their own login.
func (s *issuer) WarnIfBorrowed(c *Choice, report progress.Reporter) {
	if c.origin == borrowed {
		report.Warn("%s gets your own %s, as this login cannot make a credential for it. Revoking yours stops %s, "+
			"and no access rules keep it from rebuilding a server. "+
			"With a password or an unrestricted application credential, `credential rotate` fixes both", s.subject, c.login.Method, s.program)
	}
}
