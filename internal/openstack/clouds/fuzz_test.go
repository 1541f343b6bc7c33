package clouds

import (
	"strings"
	"testing"
)

// login takes settings as far as Load does, without the keys that would read files.
func login(values settings) (*Cloud, error) {
	for _, key := range []string{"cacert", "cert", "verify"} {
		delete(values, key)
	}
	cloud := &Cloud{}
	if err := cloud.setConnection(values, Options{Getenv: func(string) string { return "" }}); err != nil {
		return nil, err
	}
	return cloud, cloud.setLogin(values, nil)
}

func checkLogin(t *testing.T, cloud *Cloud, values settings) {
	t.Helper()
	if !strings.HasPrefix(cloud.AuthURL, "http") || !strings.HasSuffix(cloud.AuthURL, "/v3") {
		t.Fatalf("the login goes to %q", cloud.AuthURL)
	}
	if cloud.Password+cloud.Passcode+cloud.Token+cloud.ApplicationCredentialSecret == "" {
		t.Fatalf("%+v has no secret", cloud)
	}
	if cloud.Password != "" && cloud.Password.Reveal() != values["password"] {
		t.Fatalf("the password %q became %q", values["password"], cloud.Password.Reveal())
	}
}

// The shell reads an openrc, and we read the variables that it leaves.
func FuzzOpenrcVariables(f *testing.F) {
	f.Add("OS_AUTH_URL=https://id.example:5000/v2.0/\nOS_USERNAME=ann\nOS_PASSWORD= a'b \nOS_TENANT_NAME=web\nOS_ENDPOINT_TYPE=publicURL\nOS_TIMEOUT=2.5")
	f.Add("OS_AUTH_URL=http://[::1]/identity\nOS_AUTH_TYPE=v3applicationcredential\nOS_APPLICATION_CREDENTIAL_ID=a\nOS_APPLICATION_CREDENTIAL_SECRET=b")
	f.Add("OS_AUTH_URL=https://id.example\nOS_AUTH_TYPE=v3multifactor\nOS_AUTH_METHODS=v3totp,\n" +
		"OS_USER_ID=u\nOS_PASSCODE=1\nOS_VOLUME_ENDPOINT_OVERRIDE=https://v/%(project_id)s")
	f.Fuzz(func(t *testing.T, lines string) {
		variables := map[string]string{}
		for line := range strings.SplitSeq(lines, "\n") {
			name, value, _ := strings.Cut(line, "=")
			variables[name] = value
		}
		values, err := Options{Getenv: func(name string) string { return variables[name] }}.envSettings()
		if err != nil || values["password"] != variables["OS_PASSWORD"] {
			t.Fatalf("got %q, %v", values["password"], err)
		}
		if cloud, err := login(values); err == nil {
			checkLogin(t, cloud, values)
		}
	})
}

func FuzzCloudsYAML(f *testing.F) {
	f.Add("clouds:\n  a:\n    auth: {auth_url: 'https://{region_name}.example', user_id: u, password: 007}\n" +
		"    regions: [r, {name: s, values: {interface: admin}}]\n")
	f.Add("x: &x {auth-url: 'http://id', token: t}\nclouds: {a: {<<: *x, region_name: [r]}, b: }")
	f.Add("export OS_AUTH_URL=https://id.example\n")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := parse("clouds.yaml", []byte(text))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "clouds.yaml") {
				t.Fatalf("not located: %v", err)
			}
			return
		}
		entry := file.child("clouds").child("a")
		values, err := flatten(entry)
		if err == nil {
			regions, closed := regionsOf(entry)
			values, err = values.in("", regions, closed)
		}
		if err != nil {
			return
		}
		if cloud, err := login(values); err == nil {
			checkLogin(t, cloud, values)
		}
	})
}
