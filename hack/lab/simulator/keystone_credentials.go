package simulator

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strings"
	"time"
)

const appCredential = "application_credential"

func (c *Cloud) routeCredentials() {
	const path = " /v3/users/{user}/application_credentials"
	route := func(pattern string, h handler) {
		c.route(Keystone, pattern, func(r *request) (int, any) {
			if r.arg("user") != r.token.user {
				r.needAdmin("identity:application_credentials")
			}
			if own := r.find(appCredential, r.token.credential); r.http.Method != "GET" && own != nil && !own.is("unrestricted") {
				refuse(403, "Using method 'application_credential' is not allowed for managing additional application credentials.")
			}
			return h(r)
		})
	}
	one := func(r *request) doc {
		d := first(r.where(appCredential, "id", r.arg("id"), "user_id", r.arg("user")))
		if d == nil {
			refuse(404, "Could not find Application Credential: %s.", r.arg("id"))
		}
		return d
	}
	route("POST"+path, func(r *request) (int, any) {
		if r.arg("user") != r.token.user {
			refuse(403, "Cannot create an application credential for another user.")
		}
		d := r.newCredential(r.token, r.wrapped(appCredential))
		return 201, doc{appCredential: d.public().with(doc{"secret": d["_secret"]})}
	})
	route("GET"+path, func(r *request) (int, any) {
		return r.directory(appCredential+"s", r.where(appCredential, "user_id", r.arg("user")))
	})
	route("GET"+path+"/{id}", func(r *request) (int, any) { return 200, doc{appCredential: one(r).public()} })
	route("DELETE"+path+"/{id}", func(r *request) (int, any) {
		r.remove(appCredential, one(r))
		return 204, nil
	})
}

func (r *request) newCredential(maker *token, in doc) doc {
	if !text(1, 255).valid(in["name"]) {
		refuse(400, "Invalid input for field 'name'. The value is '%v'.", in["name"])
	}
	if len(keep(r.where(appCredential, "user_id", maker.user), func(d doc) bool { return equal(d.str("name"), in.str("name")) })) > 0 {
		refuse(409, "Conflict occurred attempting to store application_credential - Duplicate entry.")
	}
	roles := each(maker.roles, r.role)
	if asked := in.docs("roles"); len(asked) > 0 {
		roles = each(asked, func(reference doc) doc {
			role := r.entry("role", cmp.Or(reference.id(), r.role(reference.str("name")).id(), reference.str("name")))
			if !slices.Contains(maker.roles, role.str("name")) {
				refuse(400, "Invalid application credential: Cannot create an application credential with unassigned role")
			}
			return role.only("id", "name")
		})
	}
	if r.find("user", maker.user).is("_mapped") {
		refuse(400, "Invalid application credential: Could not find role assignment with role: %s.", first(roles).id())
	}
	d := doc{
		"id": hexID(), "name": in["name"], "description": in["description"], "user_id": maker.user, "project_id": maker.project,
		"roles": roles, "unrestricted": in.is("unrestricted"), "expires_at": nil, "links": doc{},
		"_secret": cmp.Or(in.str("secret"), rand.Text()+rand.Text()),
	}
	if rules := in.docs("access_rules"); len(rules) > 0 {
		d["access_rules"] = each(rules, accessRule)
	}
	if in.str("expires_at") != "" {
		expires, err := time.Parse(seconds, strings.TrimSuffix(in.str("expires_at"), "Z"))
		if err != nil || expires.Before(time.Now()) {
			refuse(400, "The 'expires_at' must be a time, and not before now.")
		}
		d["expires_at"] = expires.Format(micros)
	}
	return r.insert(appCredential, d)
}

// presented returns the credential that a login names, if its secret is right.
func (r *request) presented(given doc) doc {
	d := r.find(appCredential, given.id())
	if !given.has("id") {
		d = first(r.where(appCredential, "name", given.str("name"), "user_id", r.named("user", given.sub("user")).id()))
		if d == nil {
			refuse(401, unauthorized)
		}
	}
	if d == nil {
		refuse(404, "Could not find Application Credential: %s.", given.id())
	}
	if d.str("_secret") != given.str("secret") || d["expires_at"] != nil && d.str("expires_at") < now(micros) {
		refuse(401, unauthorized)
	}
	return d
}
