package ccm

import (
	"os"
	"path/filepath"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func logIn(t *testing.T, cloudsFile, name string) *openstack.Session {
	t.Helper()
	env := map[string]string{"OS_CLIENT_CONFIG_FILE": cloudsFile, "HOME": t.TempDir()}
	login := must.Get(clouds.Load(clouds.Options{Cloud: name, Getenv: func(key string) string { return env[key] }}))(t)
	return must.Get(openstack.Connect(t.Context(), login, openstack.Options{}))(t)
}

// simulated is a cloud with one user's two logins, and another user's in another project.
type simulated struct {
	*simulator.Cloud
	restricted, password, admin *openstack.Session
}

func simulate(t *testing.T, shape string) simulated {
	t.Helper()
	sim := must.Get(simulator.Start(simulator.Options{Shape: shape}))(t)
	t.Cleanup(sim.Close)
	file := filepath.Join(t.TempDir(), "clouds.yaml")
	if err := os.WriteFile(file, sim.CloudsYAML(), 0o600); err != nil {
		t.Fatal(err)
	}
	return simulated{sim, logIn(t, file, "lab"), logIn(t, file, "lab-password"), logIn(t, file, "lab-admin")}
}

func parse(t *testing.T, text string) (values map[string]any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &values); err != nil {
		t.Fatal(err)
	}
	return values
}
