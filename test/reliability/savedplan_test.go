//go:build linux

package reliability

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"sync"
	"testing"

	"github.com/openstack-talos/openstack-talos/hack/lab/simulator"
	"github.com/openstack-talos/openstack-talos/pkg/cluster"
	"github.com/openstack-talos/openstack-talos/test/must"
	"github.com/openstack-talos/openstack-talos/test/tier"
)

func savePlan(ctx context.Context, w *world) error {
	saved, err := w.Open(nil).SavePlan(ctx, w.upOptions(cluster.Active))
	if err == nil {
		w.WriteFile("plan.json", string(must.Value(json.Marshal(saved))))
	}
	return err
}

func applyPlan(ctx context.Context, w *world) error {
	opts := w.upOptions(cluster.Active)
	opts.Approve = func(*cluster.Plan) error { return errors.New("a saved plan was asked about") }
	w.Must(json.Unmarshal([]byte(w.ReadFile("plan.json")), &opts.Plan))
	_, err := w.Open(nil).Up(ctx, opts)
	return err
}

func TestASavedPlanIsRefusedOnceTheCloudHasMoved(t *testing.T) {
	tier.E2E(t)
	t.Parallel()
	w := newWorld(t, "", onePlane)
	h := w.as("lab")
	w.run(savePlan)
	plan := w.ReadFile("plan.json")
	w.WriteFile("plan.json", strings.Replace(plan, `"region":"`, `"region":"Other`, 1))
	w.mustRefuse(applyPlan, "in the region Other", "--os-cloud")
	w.WriteFile("plan.json", strings.Replace(plan, `"id":"`, `"id":"0`, 1))
	w.mustRefuse(applyPlan, "does not have that cluster's secrets")
	w.WriteFile("plan.json", plan)
	w.run(applyPlan)
	w.mustRefuse(applyPlan, "the server of demo-cp-", "is new", "no longer: create network demo")

	w.run(editTo(protected), savePlan, editTo(onePlane))
	w.mustRefuse(applyPlan, "the file has changed", "deletionProtection")
	w.edit(protected)

	// The rule goes after the run has planned, and before it holds the lease.
	var once sync.Once
	rule := w.find("security_group_rule", ":10250").id()
	end := w.Simulator.Intercept(func(call *simulator.Call, proceed func() simulator.Reply) simulator.Reply {
		if call.Method == "POST" && call.Path == "/v2.0/security-groups" {
			once.Do(func() { h.do("DELETE", "security-group-rules/"+rule, "") })
		}
		return proceed()
	})
	err := applyPlan(w.Context(), w)
	end()
	if w.MustFail(err, "new: create security group rules demo-node (tcp 10250"); !cluster.PlanStale(err) || !cluster.NothingChanged(err) {
		t.Errorf("the error is of another kind: %v", err)
	}
	w.mustRefuse(applyPlan, "tcp 10250")
	w.run(savePlan, applyPlan)

	// Lifting the protection is disruptive, and the plan stands for the answer.
	w.run(editTo(onePlane), savePlan, applyPlan, down)
	w.mustHold(w.before)
}

// A plan that a killed run has begun to apply is refused, and the next one has what is left.
func TestSweepOfASavedPlan(t *testing.T) {
	tier.E2E(t)
	heavy := tier.HeavyCases(t)
	t.Parallel()
	t.Run("a new cluster", sweep{
		file: onePlane, prepare: []flow{savePlan}, flow: applyPlan, sample: 2,
		ways: map[string]func(*world, census){"a new plan": func(w *world, whole census) {
			w.settle()
			if err := applyPlan(w.Context(), w); err != nil {
				if !cluster.PlanStale(err) || !cluster.NothingChanged(err) {
					w.Fatal(err)
				}
				w.run(savePlan, applyPlan)
			}
			if got := w.census(); !maps.Equal(got, whole) || len(w.plan().Changes) > 0 {
				w.Errorf("the project holds %v, want %v, and the plan is:\n%s", got, whole, describe(w.plan().Changes))
			}
		}},
	}.test(heavy))
}
