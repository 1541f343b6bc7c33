package simulator

import (
	"regexp"
	"slices"
	"strings"
)

// policy is how the operator has set up what services make of a token.
type policy struct {
	// untyped are the services with no service_type in [keystone_authtoken].
	untyped []string
	// octaviaTakesMembers is Octavia's default since 2025.1.
	octaviaTakesMembers bool
	// writesTakeMembers is enforce_new_defaults. Without it, any role in a project may write.
	writesTakeMembers bool
}

// RefuseAccessRules makes those services answer 401 to every token that has access rules,
// as they do if the operator has not told them their own type. No service turns it off.
func (c *Cloud) RefuseAccessRules(services ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.policy.untyped = services
}

// KeepReadersFromWriting has Nova, Neutron, Glance and Cinder enforce their new default policies, in which a write takes the role member.
func (c *Cloud) KeepReadersFromWriting() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.policy.writesTakeMembers = true
}

// LetMembersBalance makes the role member enough for Octavia, and reader for its reads, as it is since 2025.1.
func (c *Cloud) LetMembersBalance() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.policy.octaviaTakesMembers = true
}

// RequireSecondFactor gives a user the rule password and totp, and a passcode that does not change.
func (c *Cloud) RequireSecondFactor(user, passcode string) error {
	return c.change("user", user, func(d doc) {
		d.set(doc{"_passcode": passcode, "options": doc{"multi_factor_auth_rules": []any{[]string{"password", "totp"}}}})
	})
}

// MapRolesFromGroups makes a user's roles those of a single sign-on's groups, which Keystone does not store.
func (c *Cloud) MapRolesFromGroups(user string) error {
	return c.change("user", user, func(d doc) { d["_mapped"] = true })
}

// checkFactors holds every kind of login to the user's rules, that with an application credential too.
func (r *request) checkFactors(user string, methods []string) {
	options := r.find("user", user).sub("options")
	rules := elements[any](options["multi_factor_auth_rules"])
	met := func(rule any) bool {
		return !slices.ContainsFunc(elements[string](rule), func(method string) bool { return !slices.Contains(methods, method) })
	}
	if len(rules) > 0 && options["multi_factor_auth_enabled"] != false && !slices.ContainsFunc(rules, met) {
		refuse(401, "Insufficient auth methods received for %s. Auth Methods Provided: %v.", user, methods)
	}
}

// authorize is what a service checks before it looks at the call.
func (r *request) authorize() {
	path, _, _ := strings.Cut(r.http.RequestURI, "?")
	// The lab's Keystone does not hold calls to itself to the rules.
	if r.service != Keystone && !r.permits(r.service, r.http.Method, path) {
		refuse(401, unauthorized)
	}
	has := func(role string) bool { return slices.Contains(r.token.roles, role) }
	reads := oneOf(r.http.Method, "GET", "HEAD")
	if r.policy.writesTakeMembers && !reads && !has("member") && oneOf(r.service, Nova, Neutron, Glance, Cinder) {
		r.needAdmin("this action")
	}
	if r.service != Octavia {
		return
	}
	writer, reader := "load-balancer_member", "load-balancer_observer"
	if r.policy.octaviaTakesMembers {
		writer, reader = "member", "reader"
	}
	if !r.isAdmin() && !has(writer) && (!reads || !has(reader)) {
		refuse(403, "Policy does not allow this request to be performed.")
	}
	// Octavia reads the subnet with the caller's token.
	if r.http.Method == "POST" && strings.HasSuffix(path, "/loadbalancers") && !r.permits(Neutron, "GET", "/v2.0/subnets/id") {
		refuse(500, "Error retrieving subnet.")
	}
}

func (r *request) permits(service, method, path string) bool {
	rules := r.find(appCredential, r.token.credential).docs("access_rules")
	if len(rules) == 0 {
		return true
	}
	entry := first(keep(r.catalog(""), func(d doc) bool { return d.id() == service }))
	return !slices.Contains(r.policy.untyped, service) && slices.ContainsFunc(rules, func(rule doc) bool {
		return rule.str("service") == entry.str("type") && rule.str("method") == method && pathMatches(rule.str("path"), path)
	})
}

func pathMatches(pattern, path string) bool {
	expression := strings.NewReplacer(`\*\*`, `.*`, `\*`, `[^/]+`).Replace(regexp.QuoteMeta(pattern))
	return regexp.MustCompile("^" + expression + "$").MatchString(path)
}

func accessRule(in doc) doc {
	if !strings.HasPrefix(in.str("path"), "/") || len(in.str("path")) > 225 || !oneOf(in.str("method"), "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE") {
		refuse(400, "Invalid input for field 'access_rules'.")
	}
	return in.only("service", "method", "path").with(doc{"id": hexID()})
}
