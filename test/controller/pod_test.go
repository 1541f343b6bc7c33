//go:build linux

package controller

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestKilledControllerLeadsAgain(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	r := newRig(t, "repair: {enabled: true}")
	leads := func() string {
		request := must.Get(http.NewRequestWithContext(t.Context(), http.MethodGet, r.Controller.MetricsURL(), nil))(t)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		if metrics, _ := io.ReadAll(response.Body); !strings.Contains(string(metrics), `leader_election_master_status{name="openstack-talos-controller"} 1`) {
			return "its metrics do not say that it leads"
		}
		return ""
	}
	r.Eventually("the controller", leads)
	if killed := r.Controller.Kill(); killed != 1 {
		t.Fatalf("%d processes were killed", killed)
	}
	r.Eventually("its successor", leads)
	if starts, calls := len(r.Controller.Logs()), len(r.controllerCalls()); starts != 2 || calls == 0 {
		t.Errorf("the controller started %d times, and made %d calls to the cloud", starts, calls)
	}
}
