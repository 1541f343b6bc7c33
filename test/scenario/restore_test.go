//go:build linux

package scenario

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/hack/lab/cloudview"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

// lose deletes the servers whose name starts so behind the plugins' back, and waits until they are gone.
func (c cloud) lose(ts *testscript.TestScript, args []string) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	client, err := cloudview.Connect(ctx, c.CloudsFile, ts.Getenv("OS_CLOUD"))
	ts.Check(err)
	defer client.Close()
	type server struct{ ID, Name string }
	list := func() []server {
		all, err := cloudview.List[server](ctx, client.Compute, "servers", "servers")
		ts.Check(err)
		return slices.DeleteFunc(all, func(s server) bool { return !strings.HasPrefix(s.Name, args[0]) })
	}
	for _, s := range list() {
		ts.Check(servers.Delete(ctx, client.Compute, s.ID).Err)
	}
	for len(list()) > 0 {
		time.Sleep(100 * time.Millisecond)
	}
	ts.Check(c.Sync(ctx))
}

func restoreJob(t *testing.T, opts lab.Options) {
	key, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	scenario{
		script: "testdata/restore.txtar", lab: opts,
		vars: []string{"OS_CLOUD=lab-password", "SOPS_AGE_KEY=" + key.String(), "RECIPIENT=" + key.Recipient().String()},
	}.run(t)
}

func TestRestoreAfterAllControlPlanesAreDeleted(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	restoreJob(t, lab.Options{})
}

func TestRestoreWithAnEtcdMemberOnEachControlPlane(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	restoreJob(t, lab.Options{OwnMembers: true})
}

func TestRealOpenStackRestore(t *testing.T) {
	tier.Heavy(t)
	restoreJob(t, lab.Options{Cloud: realOpenStack(t)})
}
