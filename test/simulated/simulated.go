// Package simulated gives a test a simulated OpenStack, with a session for each of its logins.
package simulated

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// LogIn connects as an entry of a clouds.yaml.
func LogIn(t *testing.T, cloudsFile, name string) *openstack.Session {
	t.Helper()
	env := map[string]string{"OS_CLIENT_CONFIG_FILE": cloudsFile, "HOME": t.TempDir()}
	login := must.Get(clouds.Load(clouds.Options{Cloud: name, Getenv: func(key string) string { return env[key] }}))(t)
	return must.Get(openstack.Connect(t.Context(), login, openstack.Options{}))(t)
}

// Cloud is a cloud with one user's two logins, and another user's in another project.
type Cloud struct {
	*simulator.Cloud
	Restricted, Password, Admin *openstack.Session
}

// Start starts a cloud of that shape, which ends with the test.
func Start(t *testing.T, shape string) Cloud {
	t.Helper()
	sim := must.Get(simulator.Start(simulator.Options{Shape: shape}))(t)
	t.Cleanup(sim.Close)
	file := filepath.Join(t.TempDir(), "clouds.yaml")
	if err := os.WriteFile(file, sim.CloudsYAML(), 0o600); err != nil {
		t.Fatal(err)
	}
	return Cloud{sim, LogIn(t, file, "lab"), LogIn(t, file, "lab-password"), LogIn(t, file, "lab-admin")}
}
