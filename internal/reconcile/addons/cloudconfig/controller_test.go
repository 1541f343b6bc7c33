package cloudconfig

import (
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

type tasks = controllerconfig.Settings

func backupsTo(url string) *controllerconfig.Backup {
	return &controllerconfig.Backup{Backup: spec.Backup{To: url}}
}

// equipController does what an install does. It returns the Secret and a session of its login, or nil twice.
func equipController(t *testing.T, session *openstack.Session, wanted tasks, installed *corev1.Secret) (*corev1.Secret, *openstack.Session) {
	t.Helper()
	s := ForController(session, Desired{ClusterName: "demo-1"}, &wanted, installed, nil)
	choice := must.Get(s.Obtain(t.Context(), progress.Reporter(nil).Task("", "controller"), must.Get(s.Choose(t.Context()))(t)))(t)
	secret := must.Get(s.Secret(choice))(t)
	must.Get(s.Settle(t.Context(), nil, secret))(t)
	if secret == nil {
		return nil, nil
	}
	return secret, must.Get(openstack.Connect(t.Context(), must.Get(controllerconfig.ReadLogin(secret))(t), openstack.Options{}))(t)
}

func TestTheControllerMayDoWhatItsSettingsNeed(t *testing.T) {
	sim := simulated.Start(t, "")
	ofCCM, _, _ := equip(t, sim.Password, Desired{}, nil)
	expectCredentials := func(ids ...string) {
		t.Helper()
		all := must.Get(Credentials(t.Context(), sim.Password, "demo-1"))(t)
		ids = append(ids, credentialIn(ofCCM).ID)
		if len(all) != len(ids) || slices.ContainsFunc(all, func(c api.ApplicationCredential) bool { return !slices.Contains(ids, c.ID) }) {
			t.Errorf("Keystone has %v, want %v", all, ids)
		}
	}
	var secret *corev1.Secret
	for _, c := range []struct {
		settings tasks
		allowed  []string
	}{
		{tasks{Karpenter: true, Repair: spec.Repair{Enabled: true}}, []string{"build", "lease"}},
		{tasks{Karpenter: true}, []string{"build"}},
		{tasks{KubeletCertificates: true}, nil},
		{tasks{Backup: backupsTo("swift://backups/prod/eu")}, []string{"store"}},
	} {
		var own *openstack.Session
		secret, own = equipController(t, sim.Password, c.settings, secret)
		expectCredentials(own.ApplicationCredential.ID)
		for _, calls := range []struct {
			job    string
			client *gophercloud.ServiceClient
			list   string
		}{
			{"build", own.Compute, "POST servers, DELETE servers/ID, POST os-server-groups"},
			{"build", own.Network, "POST ports, PUT ports/ID, DELETE ports/ID"},
			{"build", own.Volume, "POST volumes, POST volumes/ID/metadata, DELETE volumes/ID"},
			{"build", own.Image, "GET images/ID"},
			{"lease", own.Network, "DELETE security-groups/ID"},
			{"store", own.ObjectStore, "GET backups, DELETE backups/prod/eu/a"},
			{"", own.ObjectStore, "GET backups/prod/eu/a, DELETE backups, DELETE backups/prod/a, DELETE other/prod/eu/a"},
			{"", own.Compute, "POST servers/ID/action, PUT servers/ID, POST servers/ID/metadata, POST servers/ID/os-volume_attachments"},
			{"", own.Volume, "POST volumes/ID/action, POST snapshots"},
			{"", own.Network, "POST security-group-rules, DELETE networks/ID"},
		} {
			for call := range strings.SplitSeq(calls.list, ", ") {
				if want := !slices.Contains(c.allowed, calls.job); isRefused(t, calls.client, call) != want {
					t.Errorf("with %v, %s: want refused to be %t", c.allowed, call, want)
				}
			}
		}
		if _, again := equipController(t, sim.Password, c.settings, secret); again.ApplicationCredential.ID != own.ApplicationCredential.ID {
			t.Errorf("with %v, each run makes a credential", c.allowed)
		}
		must.Succeed(t, setUp(t, sim.Password, Desired{}).sweep(t.Context(), "uid", credentialIn(ofCCM).ID))
		expectCredentials(own.ApplicationCredential.ID)
	}
	if none, _ := equipController(t, sim.Password, tasks{Backup: backupsTo("s3://backups")}, secret); none != nil {
		t.Error("backups to S3 get a login to OpenStack")
	}
	expectCredentials()
}

func TestTheControllersCredentialWhereNoneCanBeMade(t *testing.T) {
	sim := simulated.Start(t, "")
	scaling, healing := tasks{Karpenter: true}, tasks{Karpenter: true, Repair: spec.Repair{Enabled: true}}
	choose := func(session *openstack.Session, desired Desired, wanted tasks, installed *corev1.Secret) (*Choice, error) {
		desired.ClusterName = "demo-1"
		return ForController(session, desired, &wanted, installed, nil).Choose(t.Context())
	}
	if _, own := equipController(t, sim.Restricted, scaling, nil); own.ApplicationCredential.ID != sim.Restricted.ApplicationCredential.ID {
		t.Error("a restricted login does not lend its own credential")
	}
	wide, _ := equipController(t, sim.Password, healing, nil)
	if c := must.Get(choose(sim.Restricted, Desired{}, scaling, wide))(t); c.origin != kept {
		t.Error("a credential with spare rules gives way to one without any")
	}
	narrow, _ := equipController(t, sim.Password, scaling, wide)
	_, err := choose(sim.Restricted, Desired{}, healing, narrow)
	must.Fail(t, err, "the controller's credential lacks access rules", "controller.credentialCloud")
	if c := must.Get(choose(sim.Restricted, Desired{Credential: sim.Restricted.Credentials}, healing, narrow))(t); c.origin != supplied {
		t.Error("a named credential is not taken")
	}
	_, err = choose(sim.Admin, Desired{Credential: sim.Admin.Credentials, AllowPassword: true}, scaling, nil)
	must.Fail(t, err, "has the role admin")

	sim.RefuseAccessRules(simulator.Swift)
	if _, own := equipController(t, sim.Password, tasks{Backup: backupsTo("swift://backups")}, narrow); len(rulesOf(own)) > 0 {
		t.Error("Swift would refuse the credential")
	}
}

func TestTheControllerTakesTheCCMsWayToTheCloud(t *testing.T) {
	sim := simulated.Start(t, "")
	desired := Desired{Values: parse(t, "cloudConfig: {global: {auth-url: 'https://inside.test:5000', os-endpoint-type: internal}}")}
	ofCCM := &corev1.Secret{Data: map[string][]byte{caKey: []byte("a colleague's CA")}}
	ofCCM.Labels = OurLabels()
	s := ForController(sim.Restricted, desired, &tasks{Karpenter: true}, nil, ofCCM)
	choice := must.Get(s.Choose(t.Context()))(t)
	choice.login.CACert = nil
	login := must.Get(controllerconfig.ReadLogin(must.Get(s.Secret(choice))(t)))(t)
	if login.AuthURL != "https://inside.test:5000/v3" || login.Interface != "internal" || string(login.CACert) != "a colleague's CA" {
		t.Errorf("got %+v", login)
	}
}
