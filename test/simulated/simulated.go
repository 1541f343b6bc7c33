// Package simulated gives a test a simulated OpenStack, with a session for each of its logins.
package simulated

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// LogIn connects as an entry of a clouds.yaml.
func LogIn(t testing.TB, cloudsFile, name string) *openstack.Session {
	t.Helper()
	env := map[string]string{"OS_CLIENT_CONFIG_FILE": cloudsFile, "HOME": t.TempDir()}
	login := must.Get(clouds.Load(clouds.Options{Cloud: name, Getenv: func(key string) string { return env[key] }}))(t)
	return must.Get(openstack.Connect(t.Context(), login, openstack.Options{}))(t)
}

// CloudsFile writes a simulator's clouds.yaml, and returns its path.
func CloudsFile(t testing.TB, sim *simulator.Cloud) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "clouds.yaml")
	must.Succeed(t, os.WriteFile(path, sim.CloudsYAML(), 0o600))
	return path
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
	file := CloudsFile(t, sim)
	return Cloud{sim, LogIn(t, file, "lab"), LogIn(t, file, "lab-password"), LogIn(t, file, "lab-admin")}
}

// ForeignNode starts a Kubernetes API whose one node is of some other project. It has no CSI driver.
func ForeignNode(t *testing.T) *httptest.Server {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/csidrivers/") {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"kind":"NodeList","apiVersion":"v1","items":[{"metadata":{"name":"far"},"spec":{"providerID":"openstack:///x"},
			"status":{"conditions":[{"type":"Ready","status":"True"}]}}]}`)
	}))
	t.Cleanup(server.Close)
	return server
}
