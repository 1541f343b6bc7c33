// Package cloudconfig owns the Secret that the CCM and the CSI driver read: its cloud.conf,
// the Keystone credential in it, and the handover from one credential to the next.
// The controller's credential is issued by the same rules, and so is here too.
package cloudconfig

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/release"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
)

const (
	// Namespace holds the Secret, and all that reads it.
	Namespace = release.CloudNamespace
	// SecretName is the Secret with cloud.conf.
	SecretName = "cloud-config"
)

// Desired is what cloud.conf and the credential are made from.
type Desired struct {
	// ClusterName marks all that the CCM makes, and must be unique in the project.
	ClusterName string
	// Values are the CCM's Helm values, with cloud.conf's settings under cloudConfig.
	Values map[string]any
	// Env is added to the CCM's environment, for a proxy.
	Env map[string]string

	// SubnetID holds the load balancers. Without it the CCM takes that of a node.
	SubnetID string
	// SubnetChoices are the nodes' subnets if they are on several. One must then be named.
	SubnetChoices     []string
	FloatingNetworkID string
	// Provider is Octavia's. Without it the CCM asks for amphora.
	Provider string
	// NoLoadBalancers turns load balancing off, as a cloud without Octavia does.
	NoLoadBalancers bool
	// InternalOnly gives load balancers no floating IPs.
	InternalOnly bool
	// ManageSecurityGroups has the CCM open each Service's NodePorts. OVN implies it.
	ManageSecurityGroups bool

	// Credential is supplied by the user, and never deleted. Without it the cluster keeps
	// the one it has, else gets one of its own, else gets the session's login.
	Credential *clouds.Cloud
	// NewCredential replaces the cluster's credential even though it works.
	NewCredential bool
	// AllowPassword lets a password enter the cluster.
	AllowPassword bool
	// Volumes says that a volume driver shares the credential, so that Cinder must take it too.
	Volumes bool
}

// Cluster is where the Secret lives.
type Cluster struct {
	Client *kube.Client
	// UID is that of kube-system, which lasts as long as the cluster.
	UID string
	// Secret is ours as it was last read, or nil.
	Secret *corev1.Secret
	// CCM must run with a new credential before the old one is deleted.
	CCM *addons.Addon
}

// Config is Desired, checked and completed for one cloud. It is used in the
// order Choose, Obtain, Secret, Write, Settle, of which Choose and Secret write nothing.
type Config struct {
	issuer
	// conf lacks the login.
	conf conf
	// settings is conf as the CCM reads it, and former the cluster's present one or nil.
	settings, former *Settings
}

// New makes no call.
func New(session *openstack.Session, desired Desired) (*Config, error) {
	given, err := desired.given()
	if err != nil {
		return nil, err
	}
	g := given[global]
	if region, set := g["region"]; set && !slices.Equal(region, []string{session.Region}) {
		return nil, problem.Usage("cloudConfig.global.region is %q, but the nodes are in %q", g.get("region"), session.Region).
			Next("The CCM would not find the servers, and would delete their Nodes. Leave the setting out.")
	}
	if err := desired.balance(given[loadBalancer], session.LoadBalancer != nil); err != nil {
		return nil, err
	}
	text, err := given.write()
	if err != nil {
		return nil, err
	}
	// A file without any setting is a valid one.
	settings := ParseConf(append(text, '\n'))
	if settings == nil {
		return nil, problem.Usage("cloudConfig makes a cloud.conf that the CCM could not read")
	}
	return newConfig(session, desired, given, settings), nil
}

func newConfig(session *openstack.Session, desired Desired, given conf, settings *Settings) *Config {
	s := &Config{conf: given, settings: settings}
	s.issuer = issuer{Desired: desired, session: session, holder: holder{
		markStart: ccmMark, program: "the CCM", subject: "the cluster", option: "ccm.credentialCloud or --credential-cloud",
		danger: "Whoever reads Secret " + SecretName + " can then rebuild a control plane, and read the CA keys from Nova's reply.",
		rules:  s.neededRules, uses: s.usedServices, stored: storedLogin, balances: settings.LoadBalancer.Enabled,
	}}
	s.tryRoute = s.tryAuthURL
	return s
}

// Changes says in words what writing and settling that Secret would do.
func (s *Config) Changes(ctx context.Context, in Cluster, c *Choice, wanted *corev1.Secret) (changes []string, err error) {
	switch {
	case s.describe(c) != "":
		changes = append(changes, s.describe(c))
	case in.Secret == nil:
		changes = append(changes, "add Secret "+SecretName)
	case updated(in.Secret, wanted) != nil:
		changes = append(changes, "update Secret "+SecretName)
	}
	if c.origin == toMake {
		readers, _, err := findReaders(ctx, in.Client)
		if err != nil {
			return nil, err
		}
		var bound []string
		for _, r := range readers {
			if !slices.ContainsFunc(r.Template.Spec.Containers, rulesAreFor) {
				bound = append(bound, r.String())
			}
		}
		if len(bound) > 0 {
			changes = append(changes, "its access rules also bind "+problem.List(bound))
		}
	}
	if changing(in.Secret) {
		changes = append(changes, "finish the change of credential")
	}
	sweeps, err := s.describeSweep(ctx, in.UID, c.login.ApplicationCredentialID)
	return append(changes, sweeps...), err
}
