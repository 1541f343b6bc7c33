// Package testcloud gives tests their sessions with a simulated or a lab cloud.
package testcloud

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// LogIn logs in with one entry of a clouds.yaml. It reads nothing of the real environment.
func LogIn(t testing.TB, cloudsFile, name string) *openstack.Session {
	t.Helper()
	env := map[string]string{"OS_CLIENT_CONFIG_FILE": cloudsFile}
	found := must.Value(clouds.Load(clouds.Options{Cloud: name, Getenv: func(key string) string { return env[key] }}))
	return must.Value(openstack.Connect(t.Context(), found, openstack.Options{}))
}

// CloudsFile writes a simulator's clouds.yaml, and returns its path.
func CloudsFile(t testing.TB, sim *simulator.Cloud) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "clouds.yaml")
	must.Succeed(t, os.WriteFile(path, sim.CloudsYAML(), 0o600))
	return path
}
