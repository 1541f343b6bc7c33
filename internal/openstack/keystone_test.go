package openstack_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/flavors"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/domains"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/projects"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/roles"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/users"

	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

type texts = map[string]string

func logIn(t *testing.T, env texts) (*openstack.Session, error) {
	login, err := clouds.Load(clouds.Options{Getenv: func(name string) string { return env[name] }})
	if err != nil {
		return nil, err
	}
	return openstack.Connect(t.Context(), login, openstack.Options{})
}

func realCloud(t *testing.T, name string) *openstack.Session {
	path := tier.OpenStack(t)
	return must.Get(logIn(t, texts{"OS_CLIENT_CONFIG_FILE": path, "OS_CLOUD": name}))(t)
}

// newTenant makes a user and a project, each in a domain of its own, and returns
// what the placeholders in the files stand for.
func newTenant(t *testing.T, admin *openstack.Session) texts {
	ctx, keystone := t.Context(), admin.Identity
	newDomain := func() *domains.Domain {
		domain := must.Get(domains.Create(ctx, keystone, domains.CreateOpts{Name: "login-" + rand.Text()}).Extract())(t)
		t.Cleanup(func() {
			ctx := context.WithoutCancel(ctx)
			disabled := domains.Update(ctx, keystone, domain.ID, domains.UpdateOpts{Enabled: gophercloud.Disabled})
			if err := errors.Join(disabled.Err, domains.Delete(ctx, keystone, domain.ID).Err); err != nil {
				t.Error(err)
			}
		})
		return domain
	}
	const password = `p#ss; "w\rd $é`
	people, teams := newDomain(), newDomain()
	user := must.Get(users.Create(ctx, keystone, users.CreateOpts{Name: "ann", DomainID: people.ID, Password: password}).Extract())(t)
	project := must.Get(projects.Create(ctx, keystone, projects.CreateOpts{Name: "2024", DomainID: teams.ID}).Extract())(t)
	member := must.Get(openstack.List(ctx, roles.List(keystone, roles.ListOpts{Name: "member"}), roles.ExtractRoles))(t)
	if err := roles.Assign(ctx, keystone, member[0].ID, roles.AssignOpts{UserID: user.ID, ProjectID: project.ID}).Err; err != nil {
		t.Fatal(err)
	}
	url := admin.Credentials.AuthURL
	session := must.Get(logIn(t, texts{"OS_AUTH_URL": url, "OS_USER_ID": user.ID, "OS_PASSWORD": password, "OS_PROJECT_ID": project.ID}))(t)
	credential := must.Get(applicationcredentials.Create(ctx, session.Identity, user.ID, applicationcredentials.CreateOpts{Name: "mine"}).Extract())(t)
	token := must.Get(tokens.Create(ctx, keystone, &tokens.AuthOptions{
		UserID: user.ID, Password: password, Scope: tokens.Scope{ProjectID: project.ID},
	}).ExtractTokenID())(t)
	return texts{
		"<url>": url, "<root>": strings.TrimSuffix(url, "/v3"), "<region>": admin.Region, "<password>": password, "<token>": token,
		"<user>": user.ID, "<people>": people.Name, "<project>": project.ID, "<teams>": teams.Name, "<teamsID>": teams.ID,
		"<credential>": credential.ID, "<secret>": credential.Secret, "<labPassword>": realCloud(t, "lab-password").Credentials.Password.Reveal(),
	}
}

func TestRealOpenStackLoginIsTheCLIs(t *testing.T) {
	admin := realCloud(t, "lab-admin")
	cli := must.Get(exec.LookPath("openstack"))(t)
	var pairs []string
	for placeholder, value := range newTenant(t, admin) {
		pairs = append(pairs, placeholder, value)
	}
	fill := strings.NewReplacer(pairs...).Replace
	entry := func(fields string) texts { return texts{"clouds.yaml": "clouds:\n  a: {" + fields + "}\n"} }
	const (
		user       = "username: ann, user_domain_name: <people>"
		byID       = "user_id: '<user>', password: '<password>', project_id: '<project>'"
		credential = "auth_type: v3applicationcredential, auth: {auth_url: '<url>', application_credential_secret: '<secret>', "
	)
	for name, c := range map[string]struct {
		files, env texts
		refused    bool
	}{
		"dashboard's user file": {
			files: entry("auth: {auth_url: '<root>', " + user + ", project_id: '<project>', project_name: '2024'}, regions: [<region>, Other], identity_api_version: 3"),
			env:   texts{"OS_CLOUD": "a", "OS_PASSWORD": "<password>"},
		},
		"dashboard's credential file": {files: entry(credential + "application_credential_id: '<credential>'}, region_name: <region>")},
		"dashboard's user openrc": {env: texts{
			"OS_AUTH_URL": "<root>", "OS_PROJECT_ID": "<project>", "OS_PROJECT_NAME": "2024", "OS_USER_DOMAIN_NAME": "<people>",
			"OS_PROJECT_DOMAIN_ID": "<teamsID>", "OS_USERNAME": "ann", "OS_PASSWORD": "<password>", "OS_INTERFACE": "public",
		}},
		"dashboard's credential openrc, with leftovers": {env: texts{
			"OS_AUTH_TYPE": "v3applicationcredential", "OS_AUTH_URL": "<url>", "OS_APPLICATION_CREDENTIAL_ID": "<credential>",
			"OS_APPLICATION_CREDENTIAL_SECRET": "<secret>", "OS_PASSWORD": "old",
		}},
		"credential by name": {files: entry(credential + "application_credential_name: mine, " + user + "}")},
		"two domains, tenant_name": {
			files: entry("auth: {auth_url: '<url>/', " + user + ", password: '<password>', tenant_name: 2024, project_domain_name: <teams>}"),
		},
		"no domain":           {files: entry("auth: {auth_url: '<url>', username: lab, password: '<labPassword>', project_name: lab}, identity_api_version: 3")},
		"token for a project": {files: entry("auth_type: v3token, auth: {auth_url: '<url>', token: '<token>', project_id: '<project>'}")},
		"OS_PASSWORD beats the file": {
			files: entry("auth: {auth_url: '<url>', " + user + ", password: old, project_id: '<project>'}"),
			env:   texts{"OS_CLOUD": "a", "OS_PASSWORD": "<password>"},
		},
		"yml, and secure.yaml apart": {files: texts{
			"clouds.yml":                    "\ufeff---\r\nclouds:\r\n  a: {auth: {auth_url: '<url>', " + user + ", project_id: '<project>'}}\r\n",
			".config/openstack/secure.yaml": "clouds: {a: {auth: {password: '<password>'}}}",
		}},
		"profile and region values": {
			files: texts{
				"clouds.yaml":        "clouds: {a: {profile: mine, auth: {" + byID + "}}}",
				"clouds-public.yaml": "public-clouds: {mine: {auth: {auth_url: '<root>/wrong'}, regions: [Other, {name: <region>, values: {auth: {auth_url: '<url>'}}}]}}",
			},
			env: texts{"OS_CLOUD": "a", "OS_REGION_NAME": "<region>"},
		},
		"wrong password": {files: entry("auth: {auth_url: '<url>', " + user + ", password: wrong, project_id: '<project>'}"), refused: true},
		"project in a wrong place": {
			files: entry("auth: {auth_url: '<url>', " + user + ", password: '<password>', project_name: '2024', project_domain_name: <people>}"), refused: true,
		},
		"unlisted region": {
			files: entry("auth: {auth_url: '<url>', " + byID + "}, regions: [Other]"), env: texts{"OS_CLOUD": "a", "OS_REGION_NAME": "<region>"}, refused: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			home := t.TempDir()
			t.Chdir(home)
			for path, text := range c.files {
				if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(fill(text)), 0o600)); err != nil {
					t.Fatal(err)
				}
			}
			env := texts{"HOME": home}
			for name, value := range c.env {
				env[name] = fill(value)
			}
			if c.env == nil {
				env["OS_CLOUD"] = "a"
			}
			command := exec.CommandContext(t.Context(), cli, "token", "issue", "-f", "json")
			for name, value := range env {
				command.Env = append(command.Env, name+"="+value)
			}
			var complaint strings.Builder
			command.Stderr = &complaint
			output, theirErr := command.Output()
			session, err := logIn(t, env)
			if (theirErr != nil) != c.refused || (err != nil) != c.refused {
				t.Fatalf("the CLI: %v %s\nwe: %v", theirErr, &complaint, err)
			}
			if c.refused {
				return
			}
			var theirs texts
			if err := json.Unmarshal(output, &theirs); err != nil || theirs["project_id"] != session.ProjectID || theirs["user_id"] != session.UserID {
				t.Errorf("the CLI is %s in %s, and we are %s in %s (%v)", theirs["user_id"], theirs["project_id"], session.UserID, session.ProjectID, err)
			}
			if err := session.Require(openstack.Compute, openstack.Network, openstack.Image, openstack.Volume, openstack.LoadBalancer); err != nil {
				t.Error(err)
			}
		})
	}
	t.Run("token alone keeps its project", func(t *testing.T) {
		if session := must.Get(logIn(t, texts{"OS_AUTH_URL": fill("<url>"), "OS_TOKEN": fill("<token>")}))(t); session.ProjectID != fill("<project>") {
			t.Errorf("got project %s", session.ProjectID)
		}
	})
}

func TestRealOpenStackServices(t *testing.T) {
	s, ctx := realCloud(t, "lab"), t.Context()
	if s.ApplicationCredential == nil || !s.ApplicationCredential.Restricted || !slices.Contains(s.Roles, "member") || s.Compute.Microversion != "2.67" {
		t.Errorf("got %+v", s)
	}
	if !must.Get(s.OctaviaAtLeast(ctx, 12))(t) || openstack.PickProvider(must.Get(s.OctaviaProviders(ctx))(t)) != "amphora" {
		t.Error("want Octavia 2.12 with amphora")
	}
	whole := must.Get(openstack.List(ctx, flavors.ListDetail(s.Compute, nil), flavors.ExtractFlavors))(t)
	paged := must.Get(openstack.List(ctx, flavors.ListDetail(s.Compute, flavors.ListOpts{Limit: 1}), flavors.ExtractFlavors))(t)
	if len(paged) != len(whole) || len(whole) < 2 {
		t.Errorf("%d flavors in pages of one, and %d in one page", len(paged), len(whole))
	}
	const missing = "00000000-0000-4000-8000-000000000000"
	for path, client := range map[string]*gophercloud.ServiceClient{
		"servers": s.Compute, "ports": s.Network, "images": s.Image, "volumes": s.Volume, "lbaas/pools": s.LoadBalancer,
	} {
		_, err := client.Get(ctx, client.ServiceURL(path, missing), nil, nil)
		var failure *openstack.Error
		if !errors.As(err, &failure) || !openstack.IsNotFound(err) || !strings.Contains(failure.Message, missing) || failure.RequestID == "" {
			t.Errorf("%s: %v", path, err)
		}
	}
	// Nova repeats the user data in both refusals.
	for want, server := range map[string]map[string]any{
		"too long":               {"user_data": strings.Repeat("c2VjcmV0", 9000)},
		"'bogus' was unexpected": {"user_data": "c2VjcmV0", "bogus": 1},
	} {
		maps.Copy(server, map[string]any{"name": "refused", "flavorRef": whole[0].ID, "imageRef": missing, "networks": "none"})
		_, err := s.Compute.Post(ctx, s.Compute.ServiceURL("servers"), map[string]any{"server": server}, nil, nil)
		if openstack.Status(err) != 400 || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "c2VjcmV0") {
			t.Errorf("got %.400v\nwant %q and no user data", err, want)
		}
	}
}
