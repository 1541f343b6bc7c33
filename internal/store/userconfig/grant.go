package userconfig

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/role"

	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// Grant is a client config for someone else. Its certificate cannot be revoked, so it is short-lived.
type Grant struct {
	// Config is a kubeconfig or a talosconfig. It holds the only copy of a private key.
	Config  []byte
	Context string
	Expires time.Time
}

// Person is who a kubeconfig is for.
type Person struct {
	User   string
	Groups []string
	TTL    time.Duration
}

// Check validates the person. It refuses names that carry rights which no RoleBinding gave them.
func (p Person) Check() error {
	errs := []error{checkTTL(p.TTL), checkName("--user", p.User)}
	for _, group := range p.Groups {
		errs = append(errs, checkName("--group", group))
	}
	if p.User == constants.KubernetesAdminCertCommonName {
		errs = append(errs, problem.Usage("--user %s is the administrator's own name", p.User).
			Next("Choose another, so that contexts and audit logs tell the two apart."))
	}
	return errors.Join(errs...)
}

func checkName(flag, name string) error {
	switch {
	case name == "" || name != strings.TrimSpace(name) || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return problem.Usage("%s %q is not a name", flag, name).Next("Give one without control characters, and without spaces at its ends.")
	case strings.HasPrefix(name, "system:"):
		return problem.Usage("%s %s: Kubernetes reserves the names that start with system:, and their rights cannot be taken away", flag, name).
			Next("Choose a name of your own, and bind a role to it, if need be cluster-admin.")
	}
	return nil
}

func checkTTL(ttl time.Duration) error {
	if ttl < time.Second || ttl > lifetime {
		return problem.Usage("--ttl %s is out of range", ttl).Next("Give from 1s to %.0fh, such as 30m or 8h.", lifetime.Hours())
	}
	return nil
}

// GrantKubeconfig makes a kubeconfig whose rights are those that RBAC gives the person.
func GrantKubeconfig(c Cluster, p Person, now time.Time) (Grant, error) {
	if err := p.Check(); err != nil {
		return Grant{}, err
	}
	login, err := issue(c.Secrets.Certs.K8s, now, p.TTL, x509.CommonName(p.User), x509.Organization(pick.Distinct(p.Groups)...))
	if err != nil {
		return Grant{}, fmt.Errorf("make a kubeconfig: %w", err)
	}
	grant := Grant{Context: p.User + "@" + c.Name, Expires: Expiry(login.Crt)}
	grant.Config, err = c.kubeconfig(grant.Context, login)
	return grant, err
}

// Roles are the Talos roles and the lifetime of a granted talosconfig.
type Roles struct {
	Names []string
	TTL   time.Duration
}

// Check validates the roles. It refuses an unknown one, which Talos would silently ignore.
func (r Roles) Check() error {
	errs, known := []error{checkTTL(r.TTL)}, role.All.Strings()
	choices := strings.Join(known, ", ")
	if len(r.Names) == 0 {
		errs = append(errs, problem.Usage("--roles names no role").Next("Choose from: %s.", choices))
	}
	for _, name := range r.Names {
		if !slices.Contains(known, name) {
			errs = append(errs, problem.Usage("--roles: Talos has no role %q", name).Next("Choose from: %s.", choices))
		}
	}
	return errors.Join(errs...)
}

// Unbounded reports whether the roles can read the CA keys, and so issue certificates that outlive the TTL.
func (r Roles) Unbounded() bool {
	return slices.Contains(r.Names, string(role.Admin)) || slices.Contains(r.Names, string(role.Impersonator))
}

// GrantTalosconfig makes a talosconfig with those roles.
func GrantTalosconfig(c Cluster, r Roles, now time.Time) (Grant, error) {
	if err := r.Check(); err != nil {
		return Grant{}, err
	}
	names := pick.Distinct(r.Names)
	login, err := c.issueTalos(now, r.TTL, names...)
	if err != nil {
		return Grant{}, fmt.Errorf("make a talosconfig: %w", err)
	}
	suffix := strings.NewReplacer(role.Prefix, "", ":", "-").Replace(strings.Join(names, "-"))
	grant := Grant{Context: c.Name + "-" + suffix, Expires: Expiry(login.Crt)}
	grant.Config, err = c.talosconfig(grant.Context, login)
	return grant, err
}
