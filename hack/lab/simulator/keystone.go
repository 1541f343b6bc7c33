package simulator

import (
	"cmp"
	"crypto/rand"
	"slices"
	"time"
)

const (
	unauthorized = "The request you have made requires authentication."
	region       = "RegionOne"
)

type token struct {
	user, project, credential string
	roles                     []string
	expires                   time.Time
	body                      doc
}

func (c *Cloud) routeKeystone() {
	version := func(r *request) doc {
		return doc{"id": "v3.14", "status": "stable", "updated": "2020-04-07T00:00:00Z", "links": r.self("/v3/")}
	}
	c.routeOpen(Keystone, "GET /{$}", func(r *request) (int, any) { return 300, doc{"versions": doc{"values": []doc{version(r)}}} })
	c.routeOpen(Keystone, "GET /v3", func(r *request) (int, any) { return 200, doc{"version": version(r)} })
	c.routeOpen(Keystone, "POST /v3/auth/tokens", (*request).login)
	c.route(Keystone, "GET /v3/auth/tokens", func(r *request) (int, any) { return 200, doc{"token": r.subject().body} })
	c.route(Keystone, "DELETE /v3/auth/tokens", func(r *request) (int, any) {
		r.subject().expires = time.Time{}
		return 204, nil
	})
	c.route(Keystone, "GET /v3/auth/catalog", func(r *request) (int, any) { return 200, doc{"catalog": r.catalog(r.token.project)} })
	c.route(Keystone, "GET /v3/auth/projects", func(r *request) (int, any) {
		return r.directory("projects", keep(r.where("project"), func(p doc) bool { return len(r.rolesOf(r.token.user, p.id())) > 0 }))
	})
	c.route(Keystone, "GET /v3/regions", answer(doc{"regions": []doc{{"id": region, "description": "", "parent_region_id": nil}}, "links": doc{}}))
	c.route(Keystone, "GET /v3/limits", answer(doc{"limits": []doc{}, "links": doc{}}))
	c.route(Keystone, "GET /v3/services", func(r *request) (int, any) {
		r.needAdmin("identity:list_services")
		return r.directory("services", each(r.catalog(""), func(d doc) doc { return d.public("endpoints").with(doc{"enabled": true}) }))
	})
	c.routeDirectory()
	c.routeCredentials()
}

func (r *request) subject() *token {
	id := r.http.Header.Get("X-Subject-Token")
	t := r.tokens[id]
	if !r.alive(t) {
		refuse(404, "Could not recognize Fernet token")
	}
	if t.user != r.token.user {
		r.needAdmin("identity:validate_token")
	}
	r.header.Set("X-Subject-Token", id)
	return t
}

func (r *request) login() (int, any) {
	auth := r.wrapped("auth")
	identity, t := auth.sub("identity"), &token{expires: time.Now().Add(r.tokenLifetime)}
	methods := identity.strs("methods")
	if len(methods) == 0 || identity.sub(methods[0]) == nil {
		refuse(400, "Expecting to find methods and their data in identity.")
	}
	var credential doc
	switch given := identity.sub(methods[0]); methods[0] {
	case "password":
		user := r.named("user", given.sub("user"))
		if user.str("_password") != given.sub("user").str("password") {
			refuse(401, unauthorized)
		}
		t.user = user.id()
	case "token":
		old := r.tokens[given.id()]
		if !r.alive(old) {
			refuse(404, "Could not recognize Fernet token")
		}
		if old.credential != "" {
			refuse(403, "Using an application credential's token to get another token is not allowed.")
		}
		t.user, t.expires = old.user, old.expires
	case "application_credential":
		credential = r.presented(given)
		if auth.has("scope") {
			refuse(401, "Error authenticating with application credential: Application credentials cannot request a scope.")
		}
		t.user, t.project, t.credential = credential.str("user_id"), credential.owner(), credential.id()
	default:
		refuse(401, "Attempted to authenticate with an unsupported method.")
	}
	proved := methods[:1]
	if slices.Contains(methods[1:], "totp") {
		if passcode := r.find("user", t.user).str("_passcode"); passcode == "" || passcode != identity.sub("totp").sub("user").str("passcode") {
			refuse(401, unauthorized)
		}
		proved = []string{methods[0], "totp"}
	}
	// A token brings the methods by which it was got.
	if methods[0] != "token" {
		r.checkFactors(t.user, proved)
	}
	if scope := auth.sub("scope"); scope != nil {
		if !scope.has("project") {
			refuse(401, unauthorized) // nobody here has a role on a domain or the system
		}
		t.project = r.named("project", scope.sub("project")).id()
	}
	t.roles = r.rolesOf(t.user, t.project)
	if credential != nil {
		granted := each(credential.docs("roles"), func(d doc) string { return d.str("name") })
		t.roles = keep(t.roles, func(name string) bool { return slices.Contains(implied(granted), name) })
	}
	if !r.alive(t) || t.project != "" && len(t.roles) == 0 {
		refuse(401, unauthorized)
	}
	t.body = r.describe(t, methods)
	id := "gAAAAA" + rand.Text() + rand.Text()
	r.tokens[id] = t
	r.header.Set("X-Subject-Token", id)
	return 201, doc{"token": t.body}
}

func (r *request) describe(t *token, methods []string) doc {
	brief := func(kind, id string) doc {
		d := r.find(kind, id)
		return d.only("id", "name").with(doc{"domain": r.find("domain", d.str("domain_id")).only("id", "name")})
	}
	body := doc{
		"methods": methods, "user": brief("user", t.user).with(doc{"password_expires_at": nil}), "audit_ids": []string{hexID()[:22]},
		"issued_at": now(micros) + "Z", "expires_at": t.expires.UTC().Format(micros) + "Z",
	}
	if t.project != "" {
		body.set(doc{"project": brief("project", t.project), "is_domain": false, "catalog": r.catalog(t.project), "roles": each(t.roles, r.role)})
	}
	if credential := r.find("application_credential", t.credential); credential != nil {
		body["application_credential"] = credential.only("id", "name", "access_rules").with(doc{"restricted": !credential.is("unrestricted")})
	}
	return body
}

func (c *Cloud) role(name string) doc { return first(c.where("role", "name", name)).only("id", "name") }

// named finds a user, project or domain from its ID, or its name and domain.
func (r *request) named(kind string, reference doc) doc {
	d := r.find(kind, reference.id())
	if !reference.has("id") {
		if !reference.has("name") {
			refuse(400, "Invalid input for field %s: id or name must be present.", kind)
		}
		domain := ""
		if kind != "domain" {
			if !reference.has("domain") {
				refuse(400, "Expecting to find domain in %s. The server could not comply with the request since it is either malformed or otherwise incorrect.", kind)
			}
			domain = r.named("domain", reference.sub("domain")).id()
		}
		d = first(keep(r.where(kind, "domain_id", domain), func(d doc) bool { return equal(d.str("name"), reference.str("name")) }))
	}
	if !d.is("enabled") {
		refuse(401, unauthorized)
	}
	return d
}

func (c *Cloud) rolesOf(user, project string) []string {
	return implied(each(c.where("assignment", "user", user, "project", project), func(d doc) string { return c.find("role", d.str("role")).str("name") }))
}

func implied(roles []string) []string {
	roles = slices.Clone(roles)
	for _, rule := range [][2]string{{"admin", "member"}, {"member", "reader"}} {
		if slices.Contains(roles, rule[0]) && !slices.Contains(roles, rule[1]) {
			roles = append(roles, rule[1])
		}
	}
	return roles
}

func (c *Cloud) catalog(project string) []doc {
	var catalog []doc
	add := func(service, kind, path string) {
		endpoints := each([]string{"internal", "public"}, func(face string) doc {
			return doc{"id": service + "-" + face, "interface": face, "region": region, "region_id": region, "url": c.urls[service] + path}
		})
		catalog = append(catalog, doc{"id": service, "name": service, "type": kind, "endpoints": endpoints})
	}
	add(Keystone, "identity", "/v3")
	add(Nova, "compute", "/v2.1")
	add(Neutron, "network", "")
	add(Glance, "image", "")
	if !c.traits.noCinder {
		add(Cinder, cmp.Or(map[bool]string{true: "block-storage"}[c.traits.oddCatalog], "volumev3"), "/v3/"+project)
	}
	if !c.traits.noOctavia {
		add(Octavia, "load-balancer", "")
	}
	// Ceph's gateway takes the account from the token.
	add(Swift, "object-store", cmp.Or(map[bool]string{true: "/v1"}[c.traits.oddCatalog], "/v1/AUTH_"+project))
	return catalog
}
