//go:build linux

package safety

import (
	"os"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func TestRefusalsCarryTheirCodes(t *testing.T) {
	d := newDesk(t, cheapLab(t))
	refused := func(want api.ErrorCode, file string) {
		t.Helper()
		d.WriteFile("cluster.yaml", file)
		if _, err := d.up(cluster.UpOptions{}); cluster.ErrorCode(err) != want {
			t.Errorf("got the code %q, want %s, for %v", cluster.ErrorCode(err), want, err)
		}
	}
	refused(api.ErrorPlanRefused, strings.Replace(clusterFile, "m1.medium", "m1.none", 1))
	refused(api.ErrorQuotaExceeded, clusterFile+"workers: [{name: w, count: 200, flavor: m1.large}]")
	refused(api.ErrorInvalidLogin, clusterFile+"cloud: none")
	refused(api.ErrorStateLocked, clusterFile+"state: {ageRecipients: ["+must.Get(age.GenerateX25519Identity())(t).Recipient().String()+"]}")

	refused("", clusterFile+"deletionProtection: true")
	for _, file := range []string{clusterFile + "deletionProtection: true", clusterFile} {
		d.WriteFile("cluster.yaml", file)
		if _, err := d.Open(nil).Down(d.Context(), cluster.DownOptions{}); cluster.ErrorCode(err) != api.ErrorDeletionProtected {
			t.Errorf("got the code %q for %v", cluster.ErrorCode(err), err)
		}
	}
	d.WriteFile(state("state.json"), "{")
	refused(api.ErrorStateDamaged, clusterFile)
	d.Must(os.Rename(d.Path(".openstack-talos"), d.Path("elsewhere")))
	refused(api.ErrorStateMissing, clusterFile)
}
