package clouds_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
)

type (
	texts = map[string]string
	cloud = clouds.Cloud
)

const (
	planted  = "s3cr3t-planted"
	keystone = "https://id.example/v3"
	login    = "auth_url: " + keystone + ", user_id: u, password: " + planted + ", project_id: p"
	homeFile = "home/.config/openstack/clouds.yaml"
)

// entry is a clouds.yaml with one cloud, "a".
func entry(fields string) texts { return texts{"clouds.yaml": "clouds:\n  a: {" + fields + "}\n"} }

// arrange saves the files in a new working directory, and makes env the whole environment.
func arrange(t *testing.T, files, env texts, options clouds.Options) clouds.Options {
	t.Helper()
	folder := t.TempDir()
	t.Chdir(folder)
	for path, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	options.Getenv = func(name string) string {
		if name == "HOME" {
			return filepath.Join(folder, "home")
		}
		return env[name]
	}
	return options
}

func TestLoad(t *testing.T) {
	typed := func(string) (string, error) { return planted, nil }
	plain := entry("auth: {" + login + "}")["clouds.yaml"]
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(plain, "\n", "\r\n"))
	if err != nil {
		t.Fatal(err)
	}
	byName := func(c *cloud) { c.UserID, c.Username, c.ProjectID, c.ProjectName = "", "ann", "", "web" }
	asCredential := func(c *cloud) {
		c.Method, c.UserID, c.Password, c.ProjectID = clouds.MethodApplicationCredential, "", "", ""
		c.ApplicationCredentialID, c.ApplicationCredentialSecret = "ac", planted
	}
	const names = "auth_url: " + keystone + ", username: ann, password: " + planted + ", project_name: web"
	const regions = "auth: {" + login + "}, regions: [one, {name: two, values: {interface: internal, auth: {auth_url: 'https://two.example'}}}]"
	variables := texts{"OS_AUTH_URL": keystone, "OS_USER_ID": "u", "OS_PASSWORD": planted, "OS_PROJECT_ID": "p"}

	for name, c := range map[string]struct {
		files, env texts
		options    clouds.Options
		// want changes the result of the plain entry.
		want func(*cloud)
	}{
		"only entry":                 {files: texts{"clouds.yaml": plain}},
		"yml in the home folder":     {files: texts{"home/.config/openstack/clouds.yml": plain}},
		"working directory first":    {files: texts{"clouds.yaml": plain, homeFile: "clouds: {b: {}}"}},
		"named file first":           {files: texts{"x.txt": plain, "clouds.yaml": "clouds: {b: {}}"}, env: texts{"OS_CLIENT_CONFIG_FILE": "x.txt"}},
		"named file missing":         {files: texts{homeFile: plain}, env: texts{"OS_CLIENT_CONFIG_FILE": "gone.yaml"}},
		"UTF-16 with CRLF":           {files: texts{"clouds.yaml": wide}},
		"BOM and document marker":    {files: texts{"clouds.yaml": "\ufeff---\n" + plain}},
		"empty first document":       {files: texts{"clouds.yaml": "---\n# comment\n---\n" + plain}},
		"empty secure.yaml":          {files: texts{"clouds.yaml": plain, "secure.yaml": ""}},
		"broken neighbour":           {files: texts{"clouds.yaml": plain + "  b: {auth: 7}\n"}, env: texts{"OS_CLOUD": "a"}},
		"option beats OS_CLOUD":      {files: texts{"clouds.yaml": plain + "  b: {}\n"}, env: texts{"OS_CLOUD": "b"}, options: clouds.Options{Cloud: "a"}},
		"keys beside auth, dashes":   {files: entry("auth-url: 'https://id.example/', user-id: u, password: " + planted + ", tenant-id: p")},
		"v2.0 URL":                   {files: entry("auth: {" + strings.Replace(login, "v3", "v2.0/", 1) + "}")},
		"ID beats name and domain":   {files: entry("auth: {" + login + ", username: ann, user_domain_name: d, project_name: web, project_domain_id: e}")},
		"unknown profile not needed": {files: entry("profile: mine, auth: {" + login + "}")},
		"JSON with tabs": {files: texts{"clouds.json": "{\n\t\"clouds\": {\"a\": {\"auth\": {\n\t\t\"auth_url\": \"" + keystone +
			`", "user_id": "u", "password": "` + planted + `", "project_id": "p"}}}}`}},
		"anchors and merges": {files: texts{"clouds.yaml": "x: &x {auth_url: " + keystone + ", project_id: other}\ny: &y {user_id: u, auth_url: no}\n" +
			"clouds:\n  a:\n    auth: {<<: [*x, *y], password: " + planted + ", project_id: p}\n"}},
		"secure.yaml elsewhere": {files: texts{
			"clouds.yaml":                        strings.Replace(plain, planted, "old", 1),
			"home/.config/openstack/secure.yaml": "clouds: {a: {auth: {password: " + planted + "}}}",
		}},
		"named secure file": {
			files: texts{"clouds.yaml": strings.Replace(plain, planted, "", 1), "s": "clouds: {a: {auth: {password: " + planted + "}}}"},
			env:   texts{"OS_CLIENT_SECURE_FILE": "s"},
		},
		"password typed":       {files: texts{"clouds.yaml": strings.Replace(plain, planted, "", 1)}, options: clouds.Options{Prompt: typed}},
		"OS_PASSWORD":          {files: texts{"clouds.yaml": strings.Replace(plain, planted, "old", 1)}, env: texts{"OS_PASSWORD": planted}},
		"perhaps another user": {files: texts{"clouds.yaml": plain}, env: texts{"OS_USERNAME": "bob", "OS_PASSWORD": "theirs"}},
		"another user's login": {files: texts{"clouds.yaml": plain}, env: texts{"OS_USER_ID": "v", "OS_PASSWORD": "theirs", "OS_PROJECT_NAME": "q"}},
		"another cloud's openrc": {
			files: texts{"clouds.yaml": plain},
			env:   texts{"OS_CLOUD": "a", "OS_AUTH_URL": "https://other.example", "OS_PASSWORD": "theirs", "OS_REGION_NAME": "far", "OS_CACERT": "gone.pem"},
		},
		"digits stay text": {
			files: entry("auth: {auth_url: " + keystone + ", user_id: 1e3, password: 0012, project_id: 0x10}"),
			want:  func(c *cloud) { c.UserID, c.Password, c.ProjectID = "1e3", "0012", "0x10" },
		},
		"variables beat the only entry": {files: texts{"clouds.yaml": "clouds: {a: {}}"}, env: variables, want: func(c *cloud) { c.Name = "" }},
		"user openrc": {
			env: texts{
				"OS_AUTH_URL": "https://id.example", "OS_USERNAME": "ann", "OS_PASSWORD": planted, "OS_PROJECT_NAME": "web",
				"OS_USER_DOMAIN_NAME": "People", "OS_PROJECT_DOMAIN_ID": "d1", "OS_REGION_NAME": "one", "OS_INTERFACE": "internalURL",
			},
			want: func(c *cloud) {
				byName(c)
				c.Name, c.UserDomainName, c.ProjectDomainID, c.Region, c.Interface = "", "People", "d1", "one", "internal"
			},
		},
		"credential openrc after a user's": {
			env: texts{
				"OS_AUTH_TYPE": "v3applicationcredential", "OS_AUTH_URL": keystone, "OS_APPLICATION_CREDENTIAL_ID": "ac",
				"OS_APPLICATION_CREDENTIAL_SECRET": planted, "OS_USERNAME": "ann", "OS_PASSWORD": "old", "OS_PROJECT_ID": "p",
			},
			want: func(c *cloud) {
				asCredential(c)
				c.Name = ""
			},
		},
		"credential without auth_type": {
			files: entry("auth: {auth_url: " + keystone + ", application_credential_id: ac, application_credential_secret: " + planted + ", project_id: p}"),
			env:   texts{"OS_AUTH_TYPE": "password", "OS_USERNAME": "ann", "OS_PASSWORD": "old"},
			want:  asCredential,
		},
		"no domain": {
			files: entry("auth: {" + names + "}"),
			want: func(c *cloud) {
				byName(c)
				c.UserDomainID, c.ProjectDomainID = "default", "default"
			},
		},
		"default_domain": {
			files: entry("default_domain: d, auth: {" + names + ", user_domain_name: People}"),
			want: func(c *cloud) {
				byName(c)
				c.UserDomainName, c.ProjectDomainID = "People", "d"
			},
		},
		"one domain for both": {
			files: entry("auth: {" + names + ", domain_name: Both}"),
			env:   texts{"OS_PROJECT_ID": "stray", "OS_USER_DOMAIN_ID": "stray"},
			want: func(c *cloud) {
				byName(c)
				c.UserDomainName, c.ProjectDomainName = "Both", "Both"
			},
		},
		"token": {
			files: entry("auth_type: v3token, auth: {" + login + ", token: t}"),
			want:  func(c *cloud) { c.Method, c.UserID, c.Password, c.Token = clouds.MethodToken, "", "", "t" },
		},
		"second factor": {
			files: entry("auth_type: v3multifactor, auth: {" + login + ", auth_methods: [v3password, v3totp]}"), options: clouds.Options{Prompt: typed},
			want: func(c *cloud) { c.Passcode = planted },
		},
		"first region": {files: entry(regions), want: func(c *cloud) { c.Region, c.Regions = "one", []string{"one", "two"} }},
		"region with values": {files: entry(regions), env: texts{"OS_REGION_NAME": "two"}, want: func(c *cloud) {
			c.Region, c.Regions, c.Interface, c.AuthURL = "two", []string{"one", "two"}, "internal", "https://two.example/v3"
		}},
		"option beats every region": {
			files: entry("region_name: one, auth: {" + login + "}"), env: texts{"OS_REGION_NAME": "two"}, options: clouds.Options{Region: "three"},
			want: func(c *cloud) { c.Region, c.Regions = "three", []string{"one"} },
		},
		"built-in profile": {
			files: entry("profile: otc, region_name: eu-nl, auth: {user_id: u, password: " + planted + ", project_id: p}"),
			want: func(c *cloud) {
				c.AuthURL, c.Region, c.Regions = "https://iam.eu-nl.otc.t-systems.com/v3", "eu-nl", []string{"eu-nl"}
			},
		},
		"built-in profile with a default region": {
			files: entry("profile: otc-swiss, auth: {user_id: u, password: " + planted + ", project_id: p}"),
			want: func(c *cloud) {
				c.AuthURL, c.Region, c.Regions = "https://iam-pub.eu-ch2.sc.otc.t-systems.com/v3", "eu-ch2", []string{"eu-ch2"}
			},
		},
		"clouds-public.yaml": {
			files: texts{
				"clouds.yaml":        "clouds: {a: {profile: ovh, auth: {user_id: u, password: " + planted + ", project_id: p}}}",
				"clouds-public.yaml": "public-clouds: {ovh: {regions: [r], auth: {auth_url: 'https://{region_name}.example/identity'}}}",
			},
			want: func(c *cloud) { c.AuthURL, c.Region, c.Regions = "https://r.example/identity/v3", "r", []string{"r"} },
		},
		"verify off":  {files: entry("verify: no, cacert: gone.pem, auth: {" + login + "}"), want: func(c *cloud) { c.Insecure = true }},
		"insecure on": {files: entry("insecure: True, auth: {" + login + "}"), want: func(c *cloud) { c.Insecure = true }},
		"single services": {
			files: entry("interface: public, endpoint_type: adminURL, api_timeout: 2.5, image_interface: Internal, " +
				"volume_endpoint_override: 'https://v.example/v3/%(project_id)s', auth: {" + login + "}"),
			want: func(c *cloud) {
				c.Interface, c.Timeout = "admin", 2500*time.Millisecond
				c.Services = map[string]clouds.Service{"image": {Interface: "internal"}, "block-storage": {Endpoint: "https://v.example/v3/$(project_id)s"}}
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			want := &cloud{Name: "a", AuthURL: keystone, Interface: "public", Method: clouds.MethodPassword, UserID: "u", Password: planted, ProjectID: "p"}
			if c.want != nil {
				c.want(want)
			}
			got, err := clouds.Load(arrange(t, c.files, c.env, c.options))
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, got, cmpopts.IgnoreFields(cloud{}, "Source")); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestLoadRefuses(t *testing.T) {
	password := func(text string) texts {
		return texts{"clouds.yaml": "clouds:\n  a:\n    auth:\n      auth_url: " + keystone + "\n      user_id: u\n      password: " + text + "\n"}
	}
	aliases := "a0: &a0 [x, x]\n"
	for i := 1; i < 15; i++ {
		aliases += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	auth := "auth: {" + login + "}"
	for name, c := range map[string]struct {
		files, env texts
		want       string
	}{
		"nothing":            {want: "Download clouds.yaml"},
		"missing named file": {env: texts{"OS_CLIENT_CONFIG_FILE": "gone.yaml", "OS_CLOUD": "a"}, want: "gone.yaml, which does not exist"},
		"several clouds":     {files: texts{"clouds.yaml": "clouds: {b: {}, a: {}}"}, want: "several clouds: a, b"},
		"mistyped cloud":     {files: texts{"clouds.yaml": "clouds: {production: {}}"}, env: texts{"OS_CLOUD": "prodution"}, want: `Did you mean "production"?`},
		"no auth":            {files: entry("region_name: one"), want: "auth_url is missing"},
		"no password":        {files: password(""), want: "OS_PASSWORD"},
		"OIDC": {
			files: entry("auth_type: v3oidcpassword, " + auth),
			want:  `"v3oidcpassword" is not supported, here or by the cloud controller manager` + "\n  Create an application credential",
		},
		"unlisted region":    {files: entry("regions: [GRA1], " + auth), env: texts{"OS_REGION_NAME": "gra1"}, want: `Did you mean "GRA1"?`},
		"mistyped interface": {files: entry("interface: pubic, " + auth), want: `Did you mean "public"?`},
		"unknown profile":    {files: entry("profile: ovhh"), want: `Did you mean "ovh"?`},
		"URL without scheme": {files: entry("auth_url: 'id.example:5000'"), want: "not an http or https URL"},
		"URL with a login":   {files: entry("auth_url: 'https://u:" + planted + "@id.example'"), want: "holds a login"},
		"URL needs a region": {files: entry("auth_url: 'https://{region_name}.example'"), want: "depends on the region"},
		"missing CA":         {files: entry("cacert: gone.pem, " + auth), want: "cacert: open gone.pem"},
		"CA is no PEM":       {files: entry("verify: clouds.yaml, " + auth), want: "holds no certificate"},
		"bad timeout":        {files: entry("api_timeout: NaN, " + auth), want: "not a number of seconds"},
		"system scope":       {files: entry("auth: {auth_url: " + keystone + ", user_id: u, system_scope: all}"), want: "needs a project"},
		"password as alias":  {files: password("*" + planted), want: "single quotes"},
		"password as anchor": {files: password("&" + planted), want: "clouds.yaml:6: a value starts with"},
		"password as tag":    {files: password("!" + planted), want: "clouds.yaml:6: a value starts with"},
		"password as map":    {files: password("{" + planted + "}"), want: "password must be text"},
		"password breaks":    {files: password("@" + planted), want: "clouds.yaml:6: not valid YAML"},
		"openrc":             {files: texts{"clouds.yaml": "export OS_PASSWORD=" + planted + "\n"}, want: "is an openrc script"},
		"nested aliases":     {files: texts{"clouds.yaml": aliases}, want: "the limit of 100000 values"},
		"alias of itself":    {files: texts{"clouds.yaml": "a: &a [*a]"}, want: "64 levels"},
		"second document":    {files: texts{"clouds.yaml": "clouds: {a: {}}\n---\nclouds: {b: {}}"}, want: "clouds.yaml:3: a second document"},
		"two files joined":   {files: texts{"clouds.yaml": "clouds: {a: {}}\nclouds: {b: {}}"}, want: `clouds.yaml:2: "clouds" is set twice`},
		"no-break spaces": {
			files: texts{"clouds.yaml": "clouds:\n\u00a0\u00a0a: {}"}, want: "clouds.yaml:2: not valid YAML: the line is indented with a tab or a no-break space",
		},
		"Windows-1252":     {files: password("caf\xe9" + planted), want: "line 6 is not UTF-8, but perhaps Windows-1252"},
		"password by !env": {files: password("!env HOME"), want: "clouds.yaml:6: !env is not read in this kind of file"},
		"closed vendor":    {files: entry("profile: internap"), want: "has shut down"},
		"another cloud's password": {
			files: password(""), env: texts{"OS_CLOUD": "a", "OS_AUTH_URL": "https://other.example", "OS_PASSWORD": planted}, want: "password is missing",
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := clouds.Load(arrange(t, c.files, c.env, clouds.Options{}))
			if !problem.IsUsage(err) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), planted) {
				t.Errorf("got %v\nwant a usage error with %q and no secret", err, c.want)
			}
		})
	}
}

func TestAnyPasswordArrivesOrIsRefusedUnseen(t *testing.T) {
	options := arrange(t, nil, nil, clouds.Options{})
	random, pieces := rand.New(rand.NewPCG(4, 6)), []rune(`!"#$%&'()*+,-./:;<=>?@[\]^_{|}~ 0é`+"`")
	punctuation := func() (text string) {
		for range random.IntN(4) {
			text += string(pieces[random.IntN(len(pieces))])
		}
		return text
	}
	load := func(value string) (*cloud, error) {
		text := "clouds:\n  a:\n    auth:\n      auth_url: " + keystone + "\n      user_id: u\n      password: " + value + "\n"
		if err := os.WriteFile("clouds.yaml", []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return clouds.Load(options)
	}
	for range 500 {
		password := punctuation() + planted + punctuation()
		if got, err := load("'" + strings.ReplaceAll(password, "'", "''") + "'"); err != nil || got.Password.Reveal() != password {
			t.Fatalf("%s, quoted, did not arrive: %v", password, err)
		}
		if _, err := load(password); err != nil && (!problem.IsUsage(err) || strings.Contains(err.Error(), planted)) {
			t.Fatalf("%s, unquoted: %v", password, err)
		}
	}
}

func TestRemoteProfileSetsOnlyWhereToLogIn(t *testing.T) {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/.well-known/openstack/api" {
			fmt.Fprint(w, `{"profile": {"verify": false, "auth": {"auth_url": "https://id.example"}, "regions": [{"name": "r", "values": {"insecure": true}}]}}`)
		}
	}))
	defer site.Close()
	got, err := clouds.Load(arrange(t, entry("profile: '"+site.URL+"', auth: {user_id: u, password: p}"), nil, clouds.Options{}))
	if err != nil || got.AuthURL != keystone || got.Region != "r" || got.Insecure {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestList(t *testing.T) {
	files := texts{"clouds.yaml": "clouds: {b: {regions: [one, {name: two}]}, a: {region_name: r}}"}
	got, err := clouds.List(arrange(t, files, texts{"OS_AUTH_URL": keystone}, clouds.Options{Cloud: "b"}))
	want := []clouds.Offer{{}, {Name: "a", Regions: []string{"r"}}, {Name: "b", Regions: []string{"one", "two"}, Default: true}}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
}

func TestNoOutputShowsASecret(t *testing.T) {
	c := &cloud{Username: "ann", Password: planted, Passcode: planted, Token: planted, ApplicationCredentialSecret: planted, ClientKey: planted}
	var out bytes.Buffer
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d"} {
		fmt.Fprintf(&out, verb+verb, c, *c)
	}
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "cloud", c, "password", c.Password)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "cloud", c, "password", c.Password)
	if err := errors.Join(json.NewEncoder(&out).Encode(c), yaml.NewEncoder(&out).Encode(c)); err != nil {
		t.Fatal(err)
	}
	if text := out.String(); strings.Contains(text, planted) || strings.Count(text, "ann") != 16 {
		t.Errorf("want the user in all 16 outputs and the secret in none:\n%s", text)
	}
}
