package managed

import (
	"net/http"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

func TestARefusedLoginIsNotTriedAgainUntilItChanges(t *testing.T) {
	cloud := simulated.Start(t, "")
	login := *cloud.Restricted.Credentials
	good := must.Get(controllerconfig.EncodeLogin(&login))(t)
	login.ApplicationCredentialSecret = "wrong"
	secret := must.Get(controllerconfig.EncodeLogin(&login))(t)
	settings := must.Get(controllerconfig.Encode(controllerconfig.SettingsSecret, &controllerconfig.Settings{ProjectID: cloud.Restricted.ProjectID}))(t)
	c := &Cluster{Cache: fake.NewClientBuilder().WithObjects(secret, settings).Build()}

	before := len(cloud.Calls())
	for range 3 {
		if _, err := c.Fleet(t.Context()); openstack.Status(err) != http.StatusUnauthorized {
			t.Fatalf("got %v, want Keystone's refusal", err)
		}
	}
	if calls := len(cloud.Calls()) - before; calls != 1 {
		t.Errorf("Keystone was asked %d times, which could lock the account", calls)
	}

	secret.Data = good.Data
	must.Succeed(t, c.Cache.Update(t.Context(), secret))
	if first := must.Get(c.Fleet(t.Context()))(t); first != must.Get(c.Fleet(t.Context()))(t) {
		t.Error("a login that works was not kept")
	}
}
