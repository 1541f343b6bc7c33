//go:build linux

package safety

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/quotas"
	"github.com/gophercloud/gophercloud/v2/openstack/networking/v2/extensions/security/groups"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/clouds"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/testsecrets"
)

func (d *desk) login(name string) *openstack.Session {
	found := must.Value(clouds.Load(clouds.Options{Cloud: name, Getenv: d.Getenv}))
	return must.Value(openstack.Connect(d.Context(), found, openstack.Options{}))
}

func (d *desk) holds(servers int) {
	d.Helper()
	all := d.Simulator.Inventory()
	if len(all.Only("server")) != servers || strings.Contains(all.String(), "lease") {
		d.Errorf("want %d servers and no lease, got\n%s", servers, all)
	}
}

// meanwhile does something between the plan of a run and its lease.
func meanwhile(do func()) (approve func(*cluster.Plan) error, plans *[]*cluster.Plan) {
	plans = new([]*cluster.Plan)
	return func(plan *cluster.Plan) error {
		*plans = append(*plans, plan)
		if len(*plans) == 1 {
			do()
		}
		return nil
	}, plans
}

func TestTwoFirstRunsBuildOneCluster(t *testing.T) {
	l := cheapLab(t)
	slow, quick := newDesk(t, l), newDesk(t, l)
	var id string
	approve, _ := meanwhile(func() { id = quick.build(testsecrets.New()).ID })
	_, err := slow.up(cluster.UpOptions{Approve: approve})
	must.Fail(t, err, id, "no state folder")
	if !cluster.NothingChanged(err) || slow.Exists(".openstack-talos") {
		t.Errorf("the second run changed something: %v", err)
	}
	slow.holds(1)
}

func TestAPlanIsReadAgainUnderTheLease(t *testing.T) {
	d := newDesk(t, cheapLab(t))
	d.build(testsecrets.New())
	grow := func(count string) {
		d.WriteFile("cluster.yaml", clusterFile+"workers: [{name: w, flavor: m1.medium, count: "+count+"}]\n")
	}
	grow("1")
	approve, plans := meanwhile(func() { must.Value(d.up(cluster.UpOptions{})) })
	if result := must.Value(d.up(cluster.UpOptions{Approve: approve})); len(result.Changes) > 0 || len(*plans) != 1 {
		t.Errorf("asked %d times, and repeated %v", len(*plans), result.Changes)
	}
	d.holds(2)

	// What nobody has seen is not done without asking.
	grow("2")
	approve, plans = meanwhile(func() { must.Value(d.Open(nil).Down(t.Context(), cluster.DownOptions{})) })
	_, err := d.up(cluster.UpOptions{Approve: func(plan *cluster.Plan) error {
		if err := approve(plan); len(*plans) == 1 {
			return err
		}
		return errors.New("not that")
	}})
	must.Fail(t, err, "not that")
	d.holds(0)
}

func TestARunInProgressKeepsOthersOut(t *testing.T) {
	d := newDesk(t, cheapLab(t))
	var met atomic.Bool
	var up, down error
	d.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if call.IsWrite() && strings.HasSuffix(call.Path, "/servers") && !met.Swap(true) {
			_, up = d.up(cluster.UpOptions{})
			_, down = d.Open(nil).Down(t.Context(), cluster.DownOptions{})
		}
		return proceed()
	})
	if zone := d.build(testsecrets.New()).Nodes[0].Zone; zone != "az1" && zone != "az2" {
		t.Errorf("the node's zone is %q, not the one that Nova chose", zone)
	}
	for _, err := range []error{up, down} {
		must.Fail(t, err, "running `provision` since", "--break-lease")
		if !cluster.LeaseHeld(err) || !cluster.NothingChanged(err) {
			t.Errorf("not a plain refusal: %v", err)
		}
	}
	d.holds(1)
}

func TestAForeignLeaseAndFullQuotas(t *testing.T) {
	d := newDesk(t, cheapLab(t))
	user, admin := d.login("lab"), d.login("lab-admin")
	limit := func(groups int) {
		must.Value(quotas.Update(t.Context(), admin.Network, user.ProjectID, quotas.UpdateOpts{SecurityGroup: &groups}).Extract())
	}
	// The text is the stored format, as any release writes it.
	crash := func() {
		must.Value(groups.Create(t.Context(), user.Network, groups.CreateOpts{
			Name:        "openstack-talos-lease-demo",
			Description: "openstack-talos lease run=ABCDEFGHIJKLMNOPQRSTUVWXYZ ttl=86400 beat=7 by=ci@runner command=up",
		}).Extract())
	}
	opts := cluster.UpOptions{Secrets: d.WriteSecrets(testsecrets.New())}
	had := len(d.Simulator.Inventory().Only("security_group"))
	limit(had + 2)
	d.refused(opts, "security groups is short by 1: this run needs 3")

	// The lease that is there takes the place of ours.
	limit(had + 3)
	crash()
	d.refused(opts, "ci@runner")
	opts.BreakLease = true
	must.Value(d.up(opts))
	d.holds(1)

	crash()
	limit(0)
	_, err := d.Open(nil).Down(t.Context(), cluster.DownOptions{})
	must.Fail(t, err, "ci@runner")
	must.Value(d.Open(nil).Down(t.Context(), cluster.DownOptions{BreakLease: true}))
	d.holds(0)
}

func TestARunKeepsALog(t *testing.T) {
	d := newDesk(t, cheapLab(t))
	opts := cluster.UpOptions{Secrets: d.WriteSecrets(testsecrets.New())}
	d.WriteFile("cluster.yaml", strings.Replace(clusterFile, "m1.medium", "m1.none", 1))
	d.refused(opts, "m1.none")

	d.WriteFile("cluster.yaml", clusterFile)
	d.Simulator.FailServers(regexp.MustCompile(""), "No valid host")
	_, err := d.up(opts)
	logs := must.Value(filepath.Glob(d.Path(state("logs/*-provision.log"))))
	if len(logs) != 1 {
		t.Fatalf("the logs are %v", logs)
	}
	must.Fail(t, err, "No valid host", logs[0])
	for _, want := range []string{
		`/v3/auth/tokens.*"requestID":"req-`, `"POST".*/servers".*"requestID":"req-`, `"done","task":"network demo"`, `"failed","error":.*No valid host`,
	} {
		if !regexp.MustCompile(want).Match(must.Value(os.ReadFile(logs[0]))) {
			t.Errorf("the log lacks %s", want)
		}
	}
	must.Value(d.Open(nil).Down(t.Context(), cluster.DownOptions{}))
	if logs := must.Value(filepath.Glob(d.Path(state("logs/*.log")))); len(logs) != 2 || !strings.HasSuffix(logs[1], "-down.log") {
		t.Errorf("after down, the logs are %v", logs)
	}
}
