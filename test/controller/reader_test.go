//go:build linux

package controller

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"

	"github.com/openstack-talos/openstack-talos/hack/lab"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
	"github.com/openstack-talos/openstack-talos/test/testenv"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestAReaderSeesTheController(t *testing.T) {
	tier.Heavy(t)
	t.Parallel()
	key := must.Get(age.GenerateX25519Identity())(t)
	r := emptyRig(t, lab.Options{}, fmt.Sprintf("backup: {schedule: %q, to: swift://backups/reader}\nstate: {ageRecipients: [%s]}", farSchedule(), key.Recipient()))
	r.edit("workers: [{name: w, count: 1, flavor: m1.medium, autoscale: {max: 3}}]")
	r.Environ["SOPS_AGE_KEY"] = key.String()
	r.up()
	backups := r.backupArchive(r.backupStatus(0).ID)
	defer func() {
		for _, name := range r.backupNames(backups) {
			r.Must(backups.Store.Delete(t.Context(), name))
		}
	}()

	session := simulated.LogIn(t, r.CloudsFile, "lab-password")
	opts := applicationcredentials.CreateOpts{Name: "reader", Roles: []applicationcredentials.Role{{Name: "reader"}}}
	login := must.Get(applicationcredentials.Create(t.Context(), session.Identity, session.UserID, opts).Extract())(t)
	defer applicationcredentials.Delete(t.Context(), session.Identity, session.UserID, login.ID)
	reader := r.Elsewhere()
	delete(reader.Environ, "SOPS_AGE_KEY")
	reader.Environ["OS_CLOUD"], reader.Environ["OS_CLIENT_CONFIG_FILE"] = "reader", reader.WriteFile("clouds.yaml", fmt.Sprintf(
		"clouds: {reader: {auth_type: v3applicationcredential, auth: {auth_url: %q, application_credential_id: %q, application_credential_secret: %q}}}",
		session.Credentials.AuthURL, login.ID, login.Secret))
	status := func() (s api.Status) {
		reader.WriteFile("cluster.yaml", r.ReadFile("cluster.yaml"))
		r.Must(json.Unmarshal([]byte(reader.Stdout(testenv.KubectlPlugin, "status", "-o", "json")), &s))
		return s
	}

	// Swift refuses the role, which does not make the backup overdue.
	if s := status(); s.Backup != nil || !slices.ContainsFunc(s.Unchecked, func(u api.Unchecked) bool { return u.Part == api.PartBackups }) {
		t.Errorf("got the backup %+v, and unchecked %+v", s.Backup, s.Unchecked)
	}
	r.Stdout("kubectl", "apply", "-k", must.Get(filepath.Abs("../../examples/fleet/clusters/readers"))(t))
	reader.WriteFile("kubeconfig", r.Stdout(testenv.KubectlPlugin, "kubeconfig", "--user", "ci", "--group", "readers"))
	s := status()
	if s.State != api.StateRunning || s.Controller == nil || !s.Controller.Running || s.Backup == nil || s.Backup.URL == "" || len(s.Pools) != 1 || len(s.Drift.Changes) > 0 {
		t.Errorf("got %+v with the drift %+v", s, s.Drift)
	}

	reader.WriteFile("cluster.yaml", strings.Replace(r.ReadFile("cluster.yaml"), "max: 3", "max: 4", 1))
	reader.Exits(3, testenv.KubectlPlugin, "plan", "--exit-code", "--out", "plan.json")
	r.WriteFile("cluster.yaml", reader.ReadFile("cluster.yaml"))
	r.run("up --no-verify --plan " + reader.Path("plan.json"))
	reader.Exits(0, testenv.KubectlPlugin, "plan", "--exit-code")
}
