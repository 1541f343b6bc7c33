package cloudconfig

import (
	"cmp"
	"context"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// controllerUID stands in the names of the controller's credentials where the CCM's have
// the start of a UID, which it cannot be taken for. It is a stored format.
const controllerUID = "control"

// Controller issues the credential of openstack-talos-controller. It is used in the order
// Choose, Obtain, Secret, Settle. A nil Choice stands for settings that need no cloud.
type Controller struct {
	issuer
	settings *controllerconfig.Settings
	// installed is the controller's Secret, and ofCCM the CCM's. Either may be nil.
	installed, ofCCM *corev1.Secret
}

// ForController makes no call. The Values of desired are the CCM's, whose way to the cloud the controller takes.
func ForController(session *openstack.Session, desired Desired, settings *controllerconfig.Settings, installed, ofCCM *corev1.Secret) *Controller {
	s := &Controller{settings: settings, installed: installed, ofCCM: ofCCM}
	s.issuer = issuer{Desired: desired, session: session, holder: holder{
		markStart: controllerMark, program: "the controller", subject: "the controller", option: "controller.credentialCloud",
		danger: "Whoever reads Secret " + controllerconfig.LoginSecret + " in " + controllerconfig.Namespace +
			" can then rebuild a control plane, and read the CA keys from Nova's reply.",
		rules: s.neededRules, exact: true, uses: s.usedServices, stored: controllerLogin,
		tryRoute: func(context.Context, *clouds.Cloud) error { return nil }, // The CCM's credential has tried it.
	}}
	return s
}

// controllerLogin reads the identity in the controller's Secret, which may be nil.
func controllerLogin(secret *corev1.Secret, via *clouds.Cloud) *clouds.Cloud {
	if secret == nil {
		return nil
	}
	stored, err := controllerconfig.ReadLogin(secret)
	if err != nil {
		return nil
	}
	identity := section{}
	for key, field := range loginFields(stored) {
		identity.fill(key, *field)
	}
	return loginIn(identity, via, stored.Source)
}

func (s *Controller) buildsServers() bool { return s.settings.Karpenter || s.settings.Repair.Enabled }

// swiftTarget returns the container and the prefix's parts, or nil unless backups go to Swift.
func (s *Controller) swiftTarget() []string {
	if s.settings.Backup == nil {
		return nil
	}
	rest, isSwift := strings.CutPrefix(s.settings.Backup.To, "swift://")
	if !isSwift {
		return nil
	}
	return strings.Split(strings.Trim(rest, "/"), "/")
}

// neededRules returns what the controller may call with its settings. As for the CCM, none of it is servers/*/action.
func (s *Controller) neededRules() []openstack.AccessRule {
	list := &ruleList{session: s.session}
	allow := list.allow
	// These show the servers, the lease and an unfinished restore, and give away no key.
	allow(openstack.Compute, "GET", anything)
	allow(openstack.Network, "GET", anything)
	if s.buildsServers() {
		allow(openstack.Compute, "POST", "servers", "os-server-groups")
		allow(openstack.Compute, "DELETE", "servers/*", "os-server-groups/*")
		allow(openstack.Network, "POST", "ports")
		allow(openstack.Network, "PUT DELETE", "ports/*")
		// Nova and Cinder fetch the image with our token.
		allow(openstack.Image, "GET", anything)
	}
	if s.buildsServers() && s.session.Volume != nil {
		allow(openstack.Compute, "DELETE", "servers/*/os-volume_attachments/*")
		allow(openstack.Volume, "GET", anything)
		// With our token, Nova makes and attaches a boot volume, and frees every volume of a server that goes.
		allow(openstack.Volume, "POST", "volumes", "volumes/*/metadata", "attachments", "attachments/*/action")
		allow(openstack.Volume, "PUT", "attachments/*")
		allow(openstack.Volume, "DELETE", "volumes/*", "attachments/*")
		// Cinder keeps the key of an encrypted boot volume there.
		if s.session.KeyManager != nil {
			allow(openstack.KeyManager, "GET POST DELETE", anything)
		}
	}
	if s.settings.Repair.Enabled {
		// The lease is a security group.
		allow(openstack.Network, "POST", "security-groups")
		allow(openstack.Network, "PUT DELETE", "security-groups/*")
	}
	if target := s.swiftTarget(); target != nil && s.session.ObjectStore != nil {
		parts := append([]string{path.Base(s.session.ObjectStore.Endpoint)}, target...)
		allow(openstack.ObjectStore, "HEAD GET PUT", rulePath(parts[:2]))
		// The controller never reads a backup.
		allow(openstack.ObjectStore, "HEAD PUT DELETE", rulePath(parts)+"/*")
	}
	return list.rules
}

var plainSegment = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

// rulePath has a wildcard for each unusual segment, as services match the escaped path, and take a rule for a regular expression.
func rulePath(segments []string) string {
	segments = slices.Clone(segments)
	for i, segment := range segments {
		if !plainSegment.MatchString(segment) {
			segments[i] = "*"
		}
	}
	return strings.Join(segments, "/")
}

func (s *Controller) usedServices(trial *openstack.Session) []use {
	uses := []use{{openstack.Compute, trial.Compute, "servers/detail", true}, {openstack.Network, trial.Network, "ports", true}}
	if s.buildsServers() {
		uses = append(uses, use{openstack.Image, trial.Image, "images", true})
	}
	if s.buildsServers() && trial.Volume != nil {
		uses = append(uses, use{openstack.Volume, trial.Volume, "volumes/detail", false})
	}
	if target := s.swiftTarget(); target != nil {
		uses = append(uses, use{openstack.ObjectStore, trial.ObjectStore, url.PathEscape(target[0]), true})
	}
	return uses
}

// Choose decides on the credential, and writes nothing.
func (s *Controller) Choose(ctx context.Context) (*Choice, error) {
	if !s.buildsServers() && !s.settings.KubeletCertificates && s.swiftTarget() == nil {
		return nil, nil
	}
	return s.pick(ctx, s.installed)
}

// held is the credential in one of the controller's Secrets. It has no ID for a password, or without a Secret.
func (s *Controller) held(secret *corev1.Secret) api.ApplicationCredential {
	return withOwner(secret, cmp.Or(controllerLogin(secret, s.session.Credentials), &clouds.Cloud{}).ApplicationCredentialID)
}

// Changes says in words which credentials Obtain would make, and Settle delete.
func (s *Controller) Changes(ctx context.Context, c *Choice) ([]string, error) {
	changes, err := s.describeSweep(ctx, controllerUID, s.held(s.installed).ID)
	if c != nil && s.describe(c) != "" {
		changes = slices.Insert(changes, 0, s.describe(c))
	}
	return changes, err
}

// Obtain makes the chosen credential if it is yet to be made, and tells the user if it is their own.
func (s *Controller) Obtain(ctx context.Context, task *progress.Task, c *Choice) (*Choice, error) {
	if c == nil {
		return nil, nil
	}
	if c.origin == toMake {
		task.Status("making the controller's application credential")
	}
	c, err := s.obtain(ctx, c, controllerUID, task.Reporter, []string{s.held(s.installed).ID})
	if err == nil {
		s.WarnIfBorrowed(c, task.Reporter)
	}
	return c, err
}

// Secret builds the controller's Secret for a credential. It is nil for a nil choice.
func (s *Controller) Secret(c *Choice) (*corev1.Secret, error) {
	if c == nil {
		return nil, nil
	}
	if IsOurs(s.ofCCM) {
		c.keepTrust(s.ofCCM)
	}
	login := *c.login
	login.Interface = cmp.Or(s.Setting(global, "os-endpoint-type"), login.Interface)
	login.Insecure = login.Insecure || s.Setting(global, "tls-insecure") == "true"
	if given, err := clouds.KeystoneURL(s.Setting(global, "auth-url")); err == nil {
		login.AuthURL = given
	}
	secret, err := controllerconfig.EncodeLogin(&login)
	if err != nil {
		return nil, err
	}
	secret.Labels, secret.Annotations = OurLabels(), c.annotations()
	return secret, nil
}

// Settle deletes all the controller's credentials but the one in current, which is nil if it is to have none.
// It comes once the controller has stopped using them.
func (s *Controller) Settle(ctx context.Context, report progress.Reporter, current *corev1.Secret) (*Rotation, error) {
	done := &Rotation{Credential: s.held(current), Restarted: []string{}, Deleted: []api.ApplicationCredential{}, Left: []Left{}}
	var old []api.ApplicationCredential
	// One that we did not make is the user's, and most often still in use elsewhere.
	if was := s.held(s.installed); was.Owner != "" && was.ID != done.Credential.ID {
		old = append(old, was)
	}
	return done, s.retireAll(ctx, report, old, controllerUID, done)
}

// IsControllers reports whether a credential that Credentials listed is the controller's.
func IsControllers(c api.ApplicationCredential, clusterName string) bool {
	return strings.HasPrefix(c.Name, prefix(clusterName, controllerUID))
}
