package cloudconfig

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/applicationcredentials"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/simulated"
)

func setUp(t *testing.T, session *openstack.Session, o Desired) *Config {
	t.Helper()
	o.ClusterName = "demo-1"
	return must.Get(New(session, o))(t)
}

// check is what a plan does for a new cluster.
func check(t *testing.T, session *openstack.Session, o Desired) error {
	t.Helper()
	_, err := must.Get(New(session, o))(t).Choose(t.Context(), nil)
	return err
}

func forbidCredentials(c *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
	if strings.Contains(c.Path, "application_credentials") {
		return c.Fail(http.StatusForbidden, "not by this cloud's policy")
	}
	return proceed()
}

func TestWhichCredentialTheClusterGets(t *testing.T) {
	sim := simulated.Start(t, "")
	chosen := func(session *openstack.Session, o Desired, installed *corev1.Secret) (*Choice, error) {
		return setUp(t, session, o).choose(t.Context(), installed)
	}
	expect := func(what string, c *Choice, want origin, id string) {
		t.Helper()
		if c.origin != want || c.login.ApplicationCredentialID != id || id != "" && c.login.Password != "" {
			t.Errorf("%s: origin %d with credential %q, want %d with %q", what, c.origin, c.login.ApplicationCredentialID, want, id)
		}
	}
	own := sim.Restricted.Credentials
	expect("password login", must.Get(chosen(sim.Password, Desired{AllowPassword: true}, nil))(t), toMake, "")
	expect("restricted login", must.Get(chosen(sim.Restricted, Desired{}, nil))(t), borrowed, own.ApplicationCredentialID)
	expect("named entry", must.Get(chosen(sim.Password, Desired{Credential: own}, nil))(t), supplied, own.ApplicationCredentialID)
	inValues := map[string]any{"cloudConfig": map[string]any{"global": map[string]any{
		"application-credential-id": own.ApplicationCredentialID, "application-credential-secret": own.ApplicationCredentialSecret.Reveal(),
	}}}
	expect("values", must.Get(chosen(sim.Password, Desired{Values: inValues}, nil))(t), supplied, own.ApplicationCredentialID)

	_, err := chosen(sim.Restricted, Desired{Credential: sim.Password.Credentials}, nil)
	must.Fail(t, err, "password", "--allow-password")
	_, err = chosen(sim.Admin, Desired{Credential: own}, nil)
	must.Fail(t, err, "is for project "+sim.Restricted.ProjectName, "delete their Nodes")
	elsewhere := *own
	elsewhere.Region = "elsewhere"
	_, err = chosen(sim.Password, Desired{Credential: &elsewhere}, nil)
	must.Fail(t, err, "region elsewhere")
	if writes := sim.Writes(); len(writes) > 0 {
		t.Fatalf("choosing wrote: %v", writes)
	}

	s := setUp(t, sim.Password, Desired{})
	made := must.Get(s.create(t.Context(), "uid", nil))(t)
	secret, id := must.Get(s.Secret(made, nil))(t), made.login.ApplicationCredentialID
	for _, session := range []*openstack.Session{sim.Password, sim.Restricted} {
		c := must.Get(chosen(session, Desired{}, secret))(t)
		expect("installed", c, kept, id)
		if updated(secret, must.Get(setUp(t, session, Desired{}).Secret(c, nil))(t)) != nil {
			t.Error("keeping the credential changes the Secret")
		}
	}
	expect("asked for a new one", must.Get(chosen(sim.Password, Desired{NewCredential: true}, secret))(t), toMake, "")
	if err := DeleteCredential(t.Context(), sim.Password, id); err != nil {
		t.Fatal(err)
	}
	expect("revoked", must.Get(chosen(sim.Password, Desired{}, secret))(t), toMake, "")

	stop := sim.Intercept(forbidCredentials)
	must.Fail(t, check(t, sim.Password, Desired{ClusterName: "demo-1"}), "may not make", "--credential-cloud", "--allow-password")
	withPassword := must.Get(chosen(sim.Password, Desired{AllowPassword: true}, nil))(t)
	expect("forbidden by policy", withPassword, borrowed, "")
	secret = must.Get(s.Secret(withPassword, nil))(t)
	expect("installed password", must.Get(chosen(sim.Password, Desired{}, secret))(t), kept, "")
	stop()
	expect("installed password, though there is better", must.Get(chosen(sim.Password, Desired{}, secret))(t), toMake, "")
}

func TestCredentialsAreNeitherDoubledNorConfused(t *testing.T) {
	sim := simulated.Start(t, "")
	session, ctx := sim.Password, t.Context()
	mark := markOf(session, ccmMark, "demo-1")
	for name, description := range map[string]string{
		"openstack-talos-demo-1-uid-byhand": "",
		"openstack-talos-demo-1-uid-longer": markOf(session, ccmMark, "demo-1-uid"),
		"openstack-talos-demo-1-uid-region": mark + "2",
		"openstack-talos-demo-1-uid-case":   strings.ToUpper(mark),
		"copied":                            mark,
	} {
		must.Get(applicationcredentials.Create(ctx, session.Identity, session.UserID,
			applicationcredentials.CreateOpts{Name: name, Description: description}).Extract())(t)
	}
	before, s := sim.Inventory(), setUp(t, session, Desired{})
	namesake := must.Get(s.create(ctx, "another", nil))(t)
	// A run that was killed before it stored its credential.
	must.Get(s.create(ctx, "uid", nil))(t)
	var lost atomic.Bool
	sim.Intercept(func(c *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if reply := proceed(); !c.IsWrite() || c.Method != http.MethodPost || lost.Swap(true) {
			return reply
		}
		return simulator.Drop()
	})
	made := must.Get(s.create(ctx, "uid", nil))(t)
	if other := must.Get(openstack.Connect(ctx, made.login, openstack.Options{}))(t); !other.ApplicationCredential.Restricted ||
		!slices.Contains(other.Roles, "load-balancer_member") {
		t.Errorf("the credential is %+v with roles %v", other.ApplicationCredential, other.Roles)
	}

	var ids []string
	for _, c := range must.Get(Credentials(ctx, session, "demo-1"))(t) {
		ids = append(ids, c.ID)
	}
	if len(ids) != 2 || !slices.Contains(ids, made.login.ApplicationCredentialID) ||
		!slices.Contains(ids, namesake.login.ApplicationCredentialID) || !lost.Load() {
		t.Fatalf("credentials are %v; a reply was lost: %v", ids, lost.Load())
	}
	if err := DeleteCredential(ctx, sim.Restricted, ids[0]); !openstack.IsForbidden(err) {
		t.Errorf("a restricted login deleting: %v", err)
	}
	// Uninstalling finds a credential that never reached the cluster, and no other.
	must.Get(s.create(ctx, "0a1b2c3d", nil))(t)
	if err := Remove(ctx, progress.Reporter(nil).Task("", "ccm"), session, Cluster{
		Client: &kube.Client{Interface: fake.NewClientset()}, UID: "0a1b2c3d-4e5f",
	}); err != nil {
		t.Error(err)
	}
	if left := must.Get(Credentials(ctx, session, "demo-1"))(t); len(left) != 2 {
		t.Errorf("left are %v", left)
	}
	for _, id := range slices.Repeat(ids, 2) {
		if err := DeleteCredential(ctx, session, id); err != nil {
			t.Error(err)
		}
	}
	if after := sim.Inventory(); !slices.Equal(before, after) {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}
