package cloudconfig

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

const absentID = "0a1b2c3d-4e5f-4789-abcd-ef0123456789"

// equip gives a cluster its credential as Install does. It returns the Secret, a session of that credential, and the warnings.
func equip(t *testing.T, session *openstack.Session, o Desired, installed *corev1.Secret) (secret *corev1.Secret, own *openstack.Session, warnings string) {
	t.Helper()
	s := setUp(t, session, o)
	report := func(event api.Event) { warnings += event.Detail + "\n" }
	c := must.Get(s.chooseForPods(t.Context(), installed))(t)
	c = must.Get(s.obtainBeside(t.Context(), c, "uid", report, installed))(t)
	return must.Get(s.Secret(c, nil))(t), must.Get(openstack.Connect(t.Context(), c.login, openstack.Options{}))(t), warnings
}

// replacedFor returns why a plan would replace the credential in a Secret, or "".
func replacedFor(t *testing.T, session *openstack.Session, o Desired, installed *corev1.Secret) flaw {
	t.Helper()
	c := must.Get(setUp(t, session, o).choose(t.Context(), installed))(t)
	if c.origin == kept {
		return ""
	}
	return c.replaces.flaw
}

// fromDashboard makes a credential with all of a login's roles, unless opts says otherwise.
func fromDashboard(t *testing.T, session *openstack.Session, opts applicationcredentials.CreateOpts) *openstack.Session {
	t.Helper()
	made := must.Get(applicationcredentials.Create(t.Context(), session.Identity, session.UserID, opts).Extract())(t)
	login := session.Credentials.WithoutIdentity("the entry " + opts.Name)
	login.Method, login.ApplicationCredentialID, login.ApplicationCredentialSecret = clouds.MethodApplicationCredential, made.ID, clouds.Secret(made.Secret)
	return must.Get(openstack.Connect(t.Context(), login, openstack.Options{}))(t)
}

// formerSecret is what the release before access rules stored.
func formerSecret(t *testing.T, session *openstack.Session) *corev1.Secret {
	t.Helper()
	own := fromDashboard(t, session, applicationcredentials.CreateOpts{Name: prefix("demo-1", "uid") + "abcdef", Description: markOf(session, ccmMark, "demo-1")})
	return must.Get(setUp(t, session, Desired{}).Secret(&Choice{login: byID(own), owner: session.UserID}, nil))(t)
}

// isRefused makes a call that is about nothing, so that any answer but 401 means that the rules let it through.
func isRefused(t *testing.T, client *gophercloud.ServiceClient, call string) bool {
	t.Helper()
	method, path, _ := strings.Cut(strings.ReplaceAll(call, "ID", absentID), " ")
	opts := &gophercloud.RequestOpts{}
	if method == http.MethodPost || method == http.MethodPut {
		opts.JSONBody = map[string]any{}
	}
	_, err := client.Request(openstack.ExpectingRefusal(t.Context()), method, client.ServiceURL(path), opts)
	if openstack.Status(err) == 0 && err != nil {
		t.Fatal(err)
	}
	return openstack.Status(err) == http.StatusUnauthorized
}

func TestRights(t *testing.T) { testRights(t, simulated.Start(t, "odd-catalog").Admin) }

func TestRealOpenStackRights(t *testing.T) {
	file := tier.OpenStack(t)
	testRights(t, simulated.LogIn(t, file, "lab-admin"))
}

func testRights(t *testing.T, admin *openstack.Session) {
	login := newTeam(t, admin)("admin", "load-balancer_member")
	secret, own, warnings := equip(t, login, Desired{}, nil)
	if want := []string{"load-balancer_member", "member", "reader"}; !slices.Equal(slices.Sorted(slices.Values(own.Roles)), want) || warnings != "" {
		t.Errorf("the credential has the roles %v, with the warnings %q", own.Roles, warnings)
	}
	expect := func(refused bool, client *gophercloud.ServiceClient, calls ...string) {
		t.Helper()
		for _, call := range calls {
			if isRefused(t, client, call) != refused {
				t.Errorf("%s: want refused to be %t", call, refused)
			}
		}
	}
	expect(false, login.Compute, "POST servers/ID/action")
	expect(true, own.Compute, "POST servers/ID/action", "POST servers", "DELETE servers/ID",
		"PUT servers/ID", "POST servers/ID/metadata", "POST servers/ID/remote-consoles")
	expect(true, own.Image, "GET images", "GET images/ID/file")
	expect(false, own.Compute, "GET servers/ID", "POST servers/ID/os-volume_attachments", "DELETE servers/ID/os-volume_attachments/ID")
	expect(false, own.Volume, "POST volumes", "POST volumes/ID/action", "DELETE volumes/ID", "DELETE snapshots/ID")
	expect(false, own.LoadBalancer, "PUT lbaas/pools/ID/members", "DELETE lbaas/loadbalancers/ID")
	expect(false, own.Network, "DELETE floatingips/ID")
	groups, routes := []string{"DELETE security-groups/ID", "PUT ports/ID"}, []string{"PUT routers/ID/add_extraroutes"}
	expect(true, own.Network, slices.Concat(groups, routes, []string{"DELETE networks/ID", "DELETE ports/ID"})...)
	if got := inspect(t.Context(), secret, login); got.State != api.CredentialValid || got.Admin || !got.AccessRules || got.Problem != "" {
		t.Errorf("status shows %+v", got)
	}

	// Each further feature leads to a new credential, once.
	for values, calls := range map[string][]string{"{loadBalancer: {manage-security-groups: true}}": groups, "{route: {router-id: a}}": routes} {
		o := Desired{Values: parse(t, "cloudConfig: "+values)}
		if got := replacedFor(t, login, o, secret); got != needsRules {
			t.Errorf("%s: replaced as it %q", values, got)
		}
		next, own, _ := equip(t, login, o, secret)
		expect(false, own.Network, calls...)
		if got := replacedFor(t, login, o, next) + replacedFor(t, login, Desired{}, next); got != "" {
			t.Errorf("%s: replaced again, as it %s", values, got)
		}
	}
}

func TestALoginThatCannotShedAdminIsRefusedWithoutAWrite(t *testing.T) {
	sim := simulated.Start(t, "")
	admin := newTeam(t, sim.Admin)("admin", "load-balancer_member")
	restricted := fromDashboard(t, admin, applicationcredentials.CreateOpts{Name: "mine"})
	only := newTeam(t, sim.Admin)("admin")
	only.Roles = []string{"Admin"}
	inValues := map[string]any{"cloudConfig": map[string]any{"global": map[string]any{
		"user-id": admin.UserID, "password": admin.Credentials.Password.Reveal(), "tenant-id": admin.ProjectID,
	}}}
	sim.ResetCalls()
	refused := func(session *openstack.Session, o Desired, want ...string) {
		t.Helper()
		o.ClusterName = "demo"
		must.Fail(t, check(t, session, o), append(want, "has the role admin")...)
	}
	refused(restricted, Desired{}, "openstack application credential create demo --unrestricted", "--role member", "--role load-balancer_member")
	refused(admin, Desired{Credential: restricted.Credentials}, "the entry mine", "openstack application credential create demo --role")
	refused(admin, Desired{Values: inValues}, "cloudConfig.global")
	refused(only, Desired{}, "openstack role add --user "+only.UserID)
	sim.Intercept(forbidCredentials)
	refused(admin, Desired{AllowPassword: true}, "openstack user create")
	if writes := sim.Writes(); len(writes) > 0 {
		t.Errorf("it wrote: %v", writes)
	}
	if got := rolesFor([]string{"ADMIN", "manager", "service", "member", "creator", "te_admin"}); !slices.Equal(got, []string{"member", "creator", "te_admin"}) {
		t.Errorf("handed on are %v", got)
	}
}

func TestRehearsalFindsWhatOnlyATrialShows(t *testing.T) {
	sim := simulated.Start(t, "")
	rehearse := func(session *openstack.Session, o Desired) error {
		t.Helper()
		o.ClusterName = "demo-1"
		err := Rehearse(t.Context(), nil, session, o)
		if left := must.Get(Credentials(t.Context(), session, "demo-1"))(t); len(left) > 0 {
			t.Errorf("left are %v", left)
		}
		return err
	}
	if err := rehearse(sim.Password, Desired{}); err != nil || len(sim.Writes()) > 0 {
		t.Errorf("a plain login: %v, and the writes %v", err, sim.Writes())
	}
	must.Fail(t, rehearse(sim.Admin, Desired{}), "cannot list lbaas/loadbalancers", grantCommand(sim.Admin, balancerRole))
	must.Get(0, rehearse(sim.Admin, Desired{NoLoadBalancers: true}))(t)
	sim.LetMembersBalance()
	must.Get(0, rehearse(sim.Admin, Desired{}))(t)
	if _, own, _ := equip(t, sim.Admin, Desired{}, nil); isAdmin(own) {
		t.Errorf("the credential has the roles %v", own.Roles)
	}

	join := newTeam(t, sim.Admin)
	guarded := *join("member").Credentials
	guarded.Passcode = "123456"
	must.Get(0, sim.RequireSecondFactor(guarded.UserID, "123456"))(t)
	must.Fail(t, rehearse(must.Get(openstack.Connect(t.Context(), &guarded, openstack.Options{}))(t), Desired{}),
		"does not let it log in", "--multi-factor-auth-rule application_credential")

	federated := join("member")
	federated.Credentials.Method = clouds.MethodToken
	must.Get(0, sim.MapRolesFromGroups(federated.UserID))(t)
	must.Fail(t, rehearse(federated, Desired{}), "single sign-on", grantCommand(federated, "member"))

	stranger := simulated.Start(t, "").Password.Credentials.AuthURL
	must.Fail(t, rehearse(sim.Password, Desired{Values: parse(t, "cloudConfig: {global: {auth-url: '"+stranger+"'}}")}), "cloudConfig.global.auth-url", stranger)
	must.Get(0, rehearse(sim.Password, Desired{Values: parse(t, "cloudConfig: {global: {auth-url: '"+sim.Password.Credentials.AuthURL+"/'}}")}))(t)
}

func TestACloudThatDoesNotHonourRules(t *testing.T) {
	dropRules := func(sim simulated.Cloud) {
		sim.Intercept(func(c *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
			c.Body = []byte(strings.Replace(string(c.Body), `"access_rules"`, `"unknown"`, 1))
			return proceed()
		})
	}
	withBarbican := func(sim simulated.Cloud) {
		barbican := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
		t.Cleanup(barbican.Close)
		login := *sim.Password.Credentials
		login.Services = map[string]clouds.Service{"key-manager": {Endpoint: barbican.URL}}
		*sim.Password.Credentials = login
	}
	for name, arrange := range map[string]func(simulated.Cloud){
		"Nova, Neutron": func(sim simulated.Cloud) { sim.RefuseAccessRules(simulator.Nova, simulator.Neutron) },
		"Cinder":        func(sim simulated.Cloud) { sim.RefuseAccessRules(simulator.Cinder) },
		"Keystone":      dropRules,
		"Barbican":      withBarbican,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sim := simulated.Start(t, "")
			arrange(sim)
			secret, own, warnings := equip(t, sim.Password, Desired{}, nil)
			if len(rulesOf(own)) > 0 || !strings.Contains(warnings, "does not honour them in "+name) ||
				len(must.Get(Credentials(t.Context(), sim.Password, "demo-1"))(t)) != 1 {
				t.Errorf("it has the rules %v, with the warnings %q", rulesOf(own), warnings)
			}
			if got := replacedFor(t, sim.Password, Desired{}, secret); got != "" {
				t.Errorf("every run would replace it, as it %s", got)
			}
		})
	}
}

func TestExistingClustersGetANewCredential(t *testing.T) {
	sim := simulated.Start(t, "")
	former := formerSecret(t, sim.Password)
	if got := replacedFor(t, sim.Password, Desired{}, former); got != lacksRules {
		t.Errorf("replaced as it %q", got)
	}
	if got := replacedFor(t, sim.Restricted, Desired{}, former); got != "" {
		t.Errorf("a login that can make none would replace it, as it %s", got)
	}
	stop := sim.Intercept(func(c *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if c.IsWrite() {
			return c.Fail(http.StatusForbidden, "Unable to create additional application credentials")
		}
		return proceed()
	})
	if same, _, warnings := equip(t, sim.Password, Desired{AllowPassword: true}, former); !sameLogin(same, former) ||
		!strings.Contains(warnings, "keeps its credential") {
		t.Errorf("where none can be made, the warnings are %q", warnings)
	}
	stop()

	ruled, _, _ := equip(t, sim.Password, Desired{}, former)
	_, err := setUp(t, sim.Restricted, Desired{ManageSecurityGroups: true}).choose(t.Context(), ruled)
	must.Fail(t, err, "lacks access rules that these settings need", "Log in with a password")
	sim.RefuseAccessRules(simulator.Octavia)
	if got := replacedFor(t, sim.Password, Desired{}, ruled); got != rulesTurnOff {
		t.Errorf("replaced as it %q", got)
	}

	join := newTeam(t, sim.Admin)
	admin, colleague := join("admin", "load-balancer_member"), join("member", "load-balancer_member")
	powerful := formerSecret(t, admin)
	if !inspect(t.Context(), powerful, colleague).Admin {
		t.Error("status does not show the role admin")
	}
	for _, login := range []*openstack.Session{admin, colleague, fromDashboard(t, colleague, applicationcredentials.CreateOpts{Name: "mine"})} {
		if got := replacedFor(t, login, Desired{}, powerful); got != hasAdmin {
			t.Errorf("replaced as it %q", got)
		}
	}
	_, err = setUp(t, fromDashboard(t, admin, applicationcredentials.CreateOpts{Name: "mine"}), Desired{}).choose(t.Context(), powerful)
	must.Fail(t, err, "cannot be replaced", "openstack application credential create")
}

func TestANamedCredentialWithRulesOfItsOwn(t *testing.T) {
	sim := simulated.Start(t, "")
	var opts applicationcredentials.CreateOpts
	must.Get(0, json.Unmarshal([]byte(`{"name": "narrow", "access_rules": [
		{"service": "compute", "method": "GET", "path": "/**"}, {"service": "network", "method": "GET", "path": "/**"}]}`), &opts))(t)
	named := fromDashboard(t, sim.Password, opts).Credentials
	must.Fail(t, check(t, sim.Password, Desired{ClusterName: "demo", Credential: named}), "cannot list lbaas/loadbalancers", "Its access rules leave that out")
	secret, _, _ := equip(t, sim.Password, Desired{Credential: named, NoLoadBalancers: true}, nil)
	sim.Intercept(func(c *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if strings.Contains(c.Path, "application_credentials") {
			return c.Fail(http.StatusUnauthorized, "The request you have made requires authentication.")
		}
		return proceed()
	})
	if got := inspect(t.Context(), secret, sim.Password); got.State != api.CredentialValid || !strings.Contains(got.Problem, "access rules do not let it") {
		t.Errorf("status shows %+v", got)
	}
}
