package reconcile

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/diagnose/verify"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// nodesProofWait allows for the CCM to take its lead and for the CNI to start.
const nodesProofWait = 10 * time.Minute

// UpOptions adjust Plan and Up. The zero value builds the cluster and proves it.
type UpOptions struct {
	Until Stage
	// Secrets is a file from `talosctl gen secrets`, to use in place of new secrets.
	Secrets string
	// Talosconfig is an administrator's talosconfig, with which a lost state folder is
	// rebuilt, or the CAs are taken over after `talosctl rotate-ca`.
	Talosconfig string
	// BreakLease takes the lease from another run, which then stops.
	BreakLease bool
	// DeleteLocalData allows a plan's Losses, and lets nodes be drained of pods
	// that no controller would recreate.
	DeleteLocalData bool
	// DrainTimeout is how long the pods of one node may take to leave. The default is ten minutes.
	DrainTimeout time.Duration
	// NoMerge leaves the user's kubeconfig and talosconfig alone. KeepContext
	// merges into them, but does not switch to the cluster.
	NoMerge, KeepContext bool
	// Approve sees the plan before anything is written, and stops the run with
	// an error. Without it, a plan with a disruptive change is refused. It is
	// called again if, by the time the lease is held, there is more to change.
	Approve func(*Plan) error

	request roll.Request
}

// UpResult is a cluster as Up left it.
type UpResult struct {
	Cluster  string       `json:"cluster"`
	ID       string       `json:"id"`
	Endpoint api.Endpoint `json:"endpoint"`
	// Kubeconfig and Talosconfig are the files in the state folder.
	Kubeconfig  string `json:"kubeconfig"`
	Talosconfig string `json:"talosconfig"`
	// Context and TalosContext are the names in the user's own files.
	Context      string          `json:"context,omitempty"`
	TalosContext string          `json:"talosContext,omitempty"`
	Changes      []Change        `json:"changes"`
	Nodes        []Node          `json:"nodes"`
	Proofs       []verify.Result `json:"proofs,omitempty"`
}

// Lease calls work under the cluster's lease, or without it if the run is idle.
type Lease func(ctx context.Context, idle bool, work func(context.Context) error) error

// Unchanged wraps the error of a run that stopped before its first write.
type Unchanged struct{ Err error }

func (u Unchanged) Error() string { return u.Err.Error() }

func (u Unchanged) Unwrap() error { return u.Err }

// Up brings the cluster to what its file says. It can be stopped at any instant
// and run again. If only a proof fails, or the cluster is not healthy, the result comes with the error.
func (c *Cluster) Up(ctx context.Context, opts UpOptions, request roll.Request, exclusively Lease) (result *UpResult, err error) {
	opts.request = request
	r := &run{Cluster: c, opts: opts}
	plan, err := r.prepare(ctx)
	if err != nil {
		return nil, Unchanged{Err: err}
	}
	idle := len(plan.Changes) == 0
	err = exclusively(ctx, idle, func(ctx context.Context) (err error) {
		if !idle {
			plan, err = r.confirm(ctx, plan)
		}
		if err == nil {
			err = r.saveIdentity()
		}
		if err != nil {
			return Unchanged{Err: err}
		}
		result, err = r.apply(ctx, plan)
		return err
	})
	return result, err
}

func (r *run) apply(ctx context.Context, plan *Plan) (*UpResult, error) {
	if err := r.rehearseCCM(ctx); err != nil {
		return nil, Unchanged{Err: err}
	}
	changes, err := r.pass(ctx)
	if err != nil {
		if path := r.folder.Path(state.Kubeconfig); r.decision == nil && ctx.Err() == nil && exists(path) && strings.Contains(err.Error(), "kubectl ") {
			r.Report.Notice("Your kubeconfig does not have this cluster yet. Give kubectl --kubeconfig %s.", path)
		}
		return nil, err
	}
	// If the endpoint has got a new address, the nodes were compared with the old one.
	moved := r.layout.Addresses().Public.String() != r.observed.PublicAddress()
	if r.decision != nil && (r.decision.Postponed != "" || r.releases.postponed || moved) {
		// The first pass has mended the way to the cluster, as far as it could be.
		if err := r.identify(ctx); err != nil {
			return nil, err
		}
		if plan, err = r.plan(ctx); err != nil {
			return nil, err
		}
		if r.decision.Postponed != "" {
			return nil, problem.New("the nodes cannot be compared with the file, as %s", r.decision.Postponed).
				Next("Check that endpoint.allow holds this machine's address. `doctor` looks for other causes.")
		}
		if r.releases.postponed {
			return nil, problem.New("the CNI and the add-ons cannot be compared with the file: %w", r.found.unreachable).Next("Run `up` again.")
		}
		if err := r.approve(plan); err != nil {
			return nil, err
		}
		more, err := r.pass(ctx)
		if err != nil {
			return nil, err
		}
		changes = append(changes, more...)
	}

	address := r.layout.Addresses().Public.String()
	result := &UpResult{Cluster: r.Spec.Name, ID: r.folder.ClusterID, Endpoint: cluster.EndpointAt(plan.Endpoint, address, r.configs.DNS), Changes: changes}
	expected, zones := map[string]string{}, r.zones(ctx)
	for _, node := range r.layout.Nodes {
		expected[node.Name] = node.ServerID
		result.Nodes = append(result.Nodes, Node{
			Name: node.Name, Pool: node.Pool.Name, ServerID: node.ServerID, Status: node.Status, Address: node.Address,
			Zone: cmp.Or(zones[node.ServerID], node.Zone), Flavor: node.Pool.Flavor,
		})
	}
	r.mergeAccess(result)
	if record := r.configs.DNS; record != nil && !record.InUse {
		r.Report.Notice("%s. The kubeconfig has the address, and gets the name from the first `up` or `kubeconfig` after that.", record.Advice())
	}
	if err := r.checkOldFaults(ctx, plan.Faults, len(changes) > 0); err != nil || r.opts.Until > Installed {
		return result, err
	}
	if r.opts.Until == Verified {
		if result.Proofs, err = prove(ctx, r.Via(cluster.Route{Secrets: r.secrets, Public: address}), expected); err != nil {
			return result, err
		}
	}
	return result, r.awaitHealth(ctx)
}

// zones maps servers to where Nova put them. It is only for show, so a failed read fails nothing.
func (r *run) zones(ctx context.Context) map[string]string {
	zones := map[string]string{}
	note := func(observed *infra.Observed) {
		for _, server := range observed.Servers {
			zones[server.ID] = server.Zone
		}
	}
	note(r.observed)
	for _, node := range r.layout.Nodes {
		zones[node.ServerID] = cmp.Or(node.PlacedIn, zones[node.ServerID])
	}
	if slices.ContainsFunc(r.layout.Nodes, func(node *infra.Node) bool { return node.Zone+zones[node.ServerID] == "" }) {
		if now, err := infra.Observe(ctx, r.observed.Project); err == nil {
			note(now)
		}
	}
	return zones
}

// prepare does all that comes before the first write to the cloud.
func (r *run) prepare(ctx context.Context) (plan *Plan, err error) {
	task := r.Report.Task("", "preflight")
	err = task.Run(func() error {
		if err := r.identify(ctx); err != nil {
			return err
		}
		r.startSecrets()
		if plan, err = r.plan(ctx); err != nil {
			return err
		}
		noun := "changes"
		if len(plan.Changes) == 1 {
			noun = "change"
		}
		task.Result("project %s, region %s, %d %s", plan.Project, plan.Region, len(plan.Changes), noun)
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, warning := range plan.Warnings {
		r.Report.Warn("%s", warning)
	}
	if _, recorded := r.observed.Endpoint(); !recorded {
		r.Report.Notice("The endpoint's mode is %s: %s.", plan.Endpoint.Mode, plan.Endpoint.Reason)
	}
	return plan, r.approve(plan)
}

func (r *run) approve(plan *Plan) error {
	if err := loss.Refuse(plan.Losses); err != nil && !r.opts.DeleteLocalData {
		return err
	}
	if r.opts.Approve != nil {
		return r.opts.Approve(plan)
	}
	if plan.Disruptive() {
		return errors.New("the plan interrupts the running cluster, and nobody approved it")
	}
	return nil
}

// confirm returns the plan that holds now that no other run can write.
func (r *run) confirm(ctx context.Context, approved *Plan) (*Plan, error) {
	// What the nodes run can change without a trace in the cloud.
	if same, err := r.identifyAgain(ctx); same && r.decision == nil || err != nil {
		return approved, err
	}
	r.found = probe{}
	plan, err := r.plan(ctx)
	if err != nil {
		return plan, err
	}
	if !reflect.DeepEqual(plan.Losses, approved.Losses) || slices.ContainsFunc(plan.Changes, func(change Change) bool { return !slices.Contains(approved.Changes, change) }) {
		err = r.approve(plan)
	}
	return plan, err
}

// Disruptive reports whether any change interrupts the running cluster.
func (p *Plan) Disruptive() bool {
	return slices.ContainsFunc(p.Changes, func(change Change) bool { return change.Disruptive })
}

// Verify proves the nodes, a load balancer and a volume. The error holds the findings of those that did not pass.
func (c *Cluster) Verify(ctx context.Context) ([]verify.Result, error) {
	target, observed, err := c.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return prove(ctx, target, ExpectedNodes(observed.Launched()))
}

func prove(ctx context.Context, target *cluster.Target, expected map[string]string) ([]verify.Result, error) {
	nodes := verify.Nodes(ctx, target, verify.NodesOptions{Expect: expected, Wait: nodesProofWait})
	if err := nodes.Err(); err != nil {
		unproved := errors.New("the nodes were not proved")
		return []verify.Result{nodes, verify.Stopped(verify.LoadBalancerCheck, unproved), verify.Stopped(verify.VolumeCheck, unproved)}, err
	}
	balancer, volume := verify.Both(ctx, target, verify.LoadBalancerOptions{}, verify.VolumeOptions{})
	return []verify.Result{nodes, balancer, volume}, verify.Errs(balancer, volume)
}

// pass runs the planned graph, and returns its changes.
func (r *run) pass(ctx context.Context) ([]Change, error) {
	// Only now are the ID and the nodes' names final.
	if err := r.buildGraph(func() string { return rand.String(5) }); err != nil {
		return nil, err
	}
	if err := r.graph.Run(ctx, r.Report); err != nil {
		return nil, err
	}
	return ChangesOf(r.graph), r.layout.RemoveDuplicates(ctx, r.Report)
}
