package spec

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

func TestWithoutSecrets(t *testing.T) {
	const file = minimal + `talos: {patches: [{machine: {env: {TOKEN: !env WITHHELD_TOKEN}}}]}
addons: [{preset: flux, values: {user: admin, password: !file password.txt}}]
`
	describe := func(c *Cluster) string {
		t.Helper()
		public, err := c.WithoutSecrets()
		if err != nil || public.Incomplete() != nil {
			t.Fatal(err)
		}
		text, err := json.Marshal(public)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	lenient := func(path string) *Cluster {
		t.Helper()
		c, err := LoadLenient(path)
		if err != nil || c.Incomplete() == nil {
			t.Fatalf("got %v, want a file that lacks its secrets", err)
		}
		return c
	}
	t.Setenv("WITHHELD_TOKEN", "hunter2")
	// The password is also the text of another value, which must stay.
	full := mustLoad(t, file, "password.txt", "admin")
	with := describe(full)
	if strings.Contains(with, "hunter2") || strings.Count(with, `"admin"`) != 1 {
		t.Errorf("got %s", with)
	}

	t.Setenv("WITHHELD_TOKEN", "")
	if err := os.Remove(full.Resolve("password.txt")); err != nil {
		t.Fatal(err)
	}
	if without := describe(lenient(full.File())); without != with {
		t.Errorf("got %s without the secrets, and %s with them", without, with)
	}

	if err := os.WriteFile(full.File(), []byte(strings.Replace(file, "env: {", "envy: {", 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := lenient(full.File()).WithoutSecrets(); err == nil || !strings.Contains(err.Error(), "envy") {
		t.Errorf("got %v for a patch with an unknown field", err)
	}
}

func TestASecretMayStandForAnAddress(t *testing.T) {
	t.Setenv("WITHHELD_PEER", "192.0.2.1:51820")
	c := mustLoad(t, minimal+"talos: {patches: [{apiVersion: v1alpha1, kind: WireguardConfig, name: wg0, peers: [{endpoint: !env WITHHELD_PEER}]}]}\n")
	if public, err := c.WithoutSecrets(); err != nil || strings.Contains(string(public.Talos.Patches[0].YAML), "192.0.2.1") {
		t.Errorf("got %v, want the file without the address", err)
	}
	t.Setenv("WITHHELD_PEER", "no address")
	if _, err := Load(c.File()); err == nil || !strings.Contains(err.Error(), "peers[0].endpoint") {
		t.Errorf("got %v for a value that is no address", err)
	}
}
