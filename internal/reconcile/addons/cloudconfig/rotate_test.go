package cloudconfig

import (
	"bytes"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/projects"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/roles"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/users"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func TestANewLoginChangesNothingElse(t *testing.T) {
	sim := simulated.Start(t, "")
	s := setUp(t, sim.Password, Desired{Values: parse(t, `cloudConfig: {loadBalancerClass: {"password = x": {subnet-id: "a\n[Global]"}}}`)})
	password := &Choice{login: byID(sim.Password)}
	password.login.Password = "a \"b\" \\ ; # = \n[LoadBalancer]"
	made := must.Get(s.create(t.Context(), "uid", nil))(t)
	for _, pair := range [][2]*Choice{{password, made}, {made, password}, {made, {login: byID(sim.Restricted)}}} {
		before, want := must.Get(s.Secret(pair[0], nil))(t), must.Get(s.Secret(pair[1], nil))(t)
		got := updated(before, must.Get(withCredential(before, pair[1]))(t))
		if updated(got, want) != nil {
			t.Errorf("got %v and\n%s\nwhere Install writes %v and\n%s", got.Annotations, got.Data[ConfKey], want.Annotations, want.Data[ConfKey])
		}
		if Checksum(before) != Checksum(want) || sameLogin(before, want) {
			t.Error("a new login would change the Helm release, or start no handover")
		}
		want.Data[ConfKey] = bytes.Replace(want.Data[ConfKey], []byte("RegionOne"), []byte("RegionTwo"), 1)
		if Checksum(before) == Checksum(want) {
			t.Error("another setting would not restart the pods")
		}
	}
}

func TestAHandoverThatCannotBeReadStopsARunBeforeAnyWrite(t *testing.T) {
	sim := simulated.Start(t, "")
	s := setUp(t, sim.Password, Desired{})
	secret := must.Get(s.Secret(&Choice{login: byID(sim.Restricted)}, nil))(t)
	for _, annotation := range []string{"{", "{}", `{"id": "a", "old": "b"}`} {
		secret.Annotations[keys.CredentialHandover] = annotation
		_, err := s.Choose(t.Context(), secret)
		must.Fail(t, err, "cannot be read", "kubectl annotate -n kube-system secret cloud-config "+keys.CredentialHandover+"-")
		_, err = s.obtainBeside(t.Context(), &Choice{origin: toMake}, "uid", nil, secret)
		must.Fail(t, err, "cannot be read")
	}
	if writes := sim.Writes(); len(writes) > 0 || !inspect(t.Context(), secret, sim.Password).Changing {
		t.Errorf("it wrote %v, or status shows no change under way", writes)
	}
	secret.Annotations[keys.CredentialHandover] = `{"id": "a", "old": [{"id": "b"}]}`
	if held := must.Get(heldIn(secret))(t); !slices.Contains(held, "b") {
		t.Errorf("pods are taken to hold only %q", held)
	}
}

func TestColleaguesCredentials(t *testing.T) { testColleagues(t, simulated.Start(t, "").Admin) }

func TestRealOpenStackColleaguesCredentials(t *testing.T) {
	file := tier.OpenStack(t)
	testColleagues(t, simulated.LogIn(t, file, "lab-admin"))
}

// newTeam makes a project, and returns a function that adds a user with those roles.
func newTeam(t *testing.T, admin *openstack.Session) func(roles ...string) *openstack.Session {
	ctx := context.WithoutCancel(t.Context())
	succeed := func(err error) { must.Get(0, err)(t) }
	project := must.Get(projects.Create(ctx, admin.Identity, projects.CreateOpts{Name: "team-" + rand.Text(), DomainID: "default"}).Extract())(t)
	t.Cleanup(func() { succeed(projects.Delete(ctx, admin.Identity, project.ID).ExtractErr()) })
	return func(names ...string) *openstack.Session {
		login := admin.Credentials.WithoutIdentity("a colleague's login")
		login.Method, login.Password, login.ProjectID = clouds.MethodPassword, clouds.Secret(rand.Text()), project.ID
		login.UserID = must.Get(users.Create(ctx, admin.Identity, users.CreateOpts{
			Name: rand.Text(), Password: login.Password.Reveal(), DomainID: "default",
		}).Extract())(t).ID
		t.Cleanup(func() { succeed(users.Delete(ctx, admin.Identity, login.UserID).ExtractErr()) })
		for _, name := range names {
			role := must.Get(openstack.List(ctx, roles.List(admin.Identity, roles.ListOpts{Name: name}), roles.ExtractRoles))(t)[0]
			succeed(roles.Assign(ctx, admin.Identity, role.ID, roles.AssignOpts{UserID: login.UserID, ProjectID: project.ID}).ExtractErr())
		}
		return must.Get(openstack.Connect(ctx, login, openstack.Options{}))(t)
	}
}

func testColleagues(t *testing.T, admin *openstack.Session) {
	ctx, join := t.Context(), newTeam(t, admin)
	owner, colleague := setUp(t, join("member", "load-balancer_member"), Desired{}), setUp(t, join("member"), Desired{})
	first := must.Get(owner.create(ctx, "uid", nil))(t)
	secret := must.Get(owner.Secret(first, nil))(t)
	_, err := colleague.create(ctx, "uid", nil)
	must.Fail(t, err, "cannot list lbaas/loadbalancers", "openstack role add --user "+colleague.session.UserID, "load-balancer_member")

	var warnings string
	weaker := must.Get(setUp(t, colleague.session, Desired{NoLoadBalancers: true}).create(ctx, "uid", nil))(t)
	weaker.warnOfLostRoles(must.Get(colleague.working(ctx, secret))(t), func(event api.Event) { warnings += event.Detail })
	if !strings.Contains(warnings, "lacks roles that the old one has: load-balancer_member.") {
		t.Errorf("warnings: %q", warnings)
	}

	// One from the dashboard: restricted, and with an end.
	end := time.Now().Add(48 * time.Hour).UTC().Truncate(time.Second)
	given := must.Get(applicationcredentials.Create(ctx, owner.session.Identity, owner.session.UserID,
		applicationcredentials.CreateOpts{Name: "mine", ExpiresAt: &end}).Extract())(t)
	login := *first.login
	login.ApplicationCredentialID, login.ApplicationCredentialSecret = given.ID, clouds.Secret(given.Secret)
	restricted := setUp(t, must.Get(openstack.Connect(ctx, &login, openstack.Options{}))(t), Desired{})
	if got := inspect(ctx, must.Get(owner.Secret(&Choice{login: &login}, nil))(t), colleague.session); !got.Expires.Equal(end) ||
		got.Ours || got.User != owner.session.UserID {
		t.Errorf("a colleague sees %+v, want an end at %s", got, end)
	}

	old := credentialIn(secret)
	for _, c := range []struct {
		by     *Config
		old    api.ApplicationCredential
		uid    string
		reason string
	}{
		{colleague, old, "uid", "openstack application credential delete " + old.ID},
		{restricted, old, "uid", "this login cannot delete it"},
		{owner, old, "namesake", "not made for this cluster"},
		{owner, api.ApplicationCredential{ID: given.ID}, "uid", "not made for this cluster"},
		// The Secret's word alone proves nothing.
		{owner, api.ApplicationCredential{ID: given.ID, Owner: old.Owner}, "uid", "not made for this cluster"},
	} {
		var done Rotation
		must.Get(0, c.by.retire(ctx, c.old, c.uid, &done))(t)
		if len(done.Deleted) > 0 || len(done.Left) != 1 || !strings.Contains(done.Left[0].Reason, c.reason) {
			t.Errorf("got %+v, want it left as %q", done, c.reason)
		}
	}
	must.Get(openstack.Connect(ctx, &login, openstack.Options{}))(t)
	if got := inspect(ctx, secret, colleague.session); got.State != api.CredentialValid || !got.Ours || !got.Expires.IsZero() || got.Problem != "" {
		t.Errorf("before its deletion: %+v", got)
	}
	for range 2 {
		var done Rotation
		must.Get(0, owner.retire(ctx, old, "uid", &done))(t)
		if len(done.Deleted) != 1 || len(done.Left) > 0 {
			t.Errorf("its owner got %+v", done)
		}
	}
	if got := inspect(ctx, secret, colleague.session); got.State != api.CredentialRefused {
		t.Errorf("after its deletion: %+v", got)
	}
}
