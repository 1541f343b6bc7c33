package cloudconfig

import (
	"fmt"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
)

const balancerRole = "load-balancer_member"

// hasRole ignores case, as the services' policies do.
func hasRole(roles []string, names ...string) bool {
	return slices.ContainsFunc(roles, func(role string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(role, name) })
	})
}

// isAdmin reports the role that, though given in one project, rules the whole cloud.
func isAdmin(session *openstack.Session) bool { return hasRole(session.Roles, "admin") }

// rolesFor returns the roles that a login hands on. Clouds name their own, and we
// cannot tell which are needed, so only those known to reach further are left out.
func rolesFor(roles []string) []string {
	// Access rules do not bind a token with the role service.
	wide := []string{"admin", "service"}
	if hasRole(roles, "admin") {
		wide = append(wide, "manager", "advsvc", "ResellerAdmin", "load-balancer_admin", "load-balancer_quota_admin", "load-balancer_global_observer")
	}
	return slices.DeleteFunc(slices.Clone(roles), func(role string) bool { return hasRole(wide, role) })
}

func isMember(session *openstack.Session) bool { return hasRole(session.Roles, "member", "_member_") }

func grantCommand(session *openstack.Session, role string) string {
	return fmt.Sprintf("openstack role add --user %s --project %s %s", session.UserID, session.ProjectID, role)
}

// refuseAdmin says how the user of a login with admin comes by one that fits. flags are for the command that makes it.
func (s *issuer) refuseAdmin(of *openstack.Session, flags, then string) error {
	refusal := problem.New("%s has the role admin, which must not enter the cluster: it rules the whole cloud", of.Credentials.Source)
	if !isMember(of) {
		return refusal.Next("It has no plain role to hand on. Give it one, and log in anew: %s", grantCommand(of, "member"))
	}
	for _, role := range of.Roles {
		if hasRole([]string{"member", "_member_", balancerRole}, role) {
			flags += " --role " + role
		}
	}
	if s.balances && !hasRole(of.Roles, balancerRole) {
		then += " Before OpenStack 2025.1, get the role " + balancerRole + " first and add it too."
	}
	return refusal.Next("With your password, run `openstack application credential create %s%s`. %s", s.ClusterName, flags, then)
}

// neededRules returns what the CCM and the CSI controller may call with these settings. What they
// read differs by version and gives away no key, so only writes are limited. None of those
// is servers/*/action: a rebuild's reply holds the user data, and a snapshot the disk.
func (s *Config) neededRules() []openstack.AccessRule {
	list := &ruleList{session: s.session}
	allow := list.allow
	// This is for status, where Keystone holds calls to itself to the rules.
	allow(openstack.Identity, "GET", "application_credentials/*")
	allow(openstack.Compute, "GET", anything)
	allow(openstack.Network, "GET", anything)
	if balancing := s.settings.LoadBalancer; balancing.Enabled {
		allow(openstack.LoadBalancer, "GET", anything)
		allow(openstack.LoadBalancer, "POST PUT DELETE", "lbaas/**")
		allow(openstack.Network, "POST", "floatingips")
		allow(openstack.Network, "PUT DELETE", "floatingips/*")
		// A CCM that no longer manages groups deletes those that it made.
		if balancing.ManageSecurityGroups || s.former != nil && s.former.LoadBalancer.ManageSecurityGroups {
			allow(openstack.Network, "POST", "security-groups", "security-group-rules")
			allow(openstack.Network, "DELETE", "security-groups/*", "security-group-rules/*", "ports/*/tags/*")
			allow(openstack.Network, "PUT", "ports/*")
		}
	}
	if s.settings.Route.RouterID != "" {
		allow(openstack.Network, "PUT", "routers/*", "routers/*/add_extraroutes", "routers/*/remove_extraroutes", "ports/*")
	}
	// A driver that was installed another way may share the Secret, so this does not depend on ours.
	if s.session.Volume != nil {
		allow(openstack.Compute, "POST", "servers/*/os-volume_attachments")
		allow(openstack.Compute, "DELETE", "servers/*/os-volume_attachments/*")
		allow(openstack.Volume, "GET", anything)
		allow(openstack.Volume, "POST", "volumes", "volumes/*/action", "snapshots", "backups")
		allow(openstack.Volume, "DELETE", "volumes/*", "snapshots/*", "backups/*")
		// Nova makes these calls with our token, and not every Nova adds one of its own.
		allow(openstack.Volume, "POST", "attachments", "attachments/*/action")
		allow(openstack.Volume, "PUT DELETE", "attachments/*")
	}
	// With our token, Cinder keeps the keys of encrypted volumes there, and Octavia gets at certificates.
	if s.session.KeyManager != nil {
		allow(openstack.KeyManager, "GET POST PUT PATCH DELETE", anything)
	}
	return list.rules
}

// anything is the path of a rule that admits all of a service's.
const anything = ""

// ruleList collects access rules, under each name that the catalog has for a service.
type ruleList struct {
	session *openstack.Session
	rules   []openstack.AccessRule
}

func (l *ruleList) allow(service openstack.Service, methods string, paths ...string) {
	for _, kind := range l.session.Types(service) {
		for method := range strings.FieldsSeq(methods) {
			for _, path := range paths {
				// The whole path must match, with the service's mount point and the project's ID.
				rule := openstack.AccessRule{Service: kind, Method: method, Path: strings.TrimSuffix("/**/"+path, "/")}
				if !slices.Contains(l.rules, rule) {
					l.rules = append(l.rules, rule)
				}
			}
		}
	}
}

func rulesOf(session *openstack.Session) []openstack.AccessRule {
	if session.ApplicationCredential == nil {
		return nil
	}
	return session.ApplicationCredential.AccessRules
}
