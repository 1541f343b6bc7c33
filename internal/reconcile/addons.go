package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const podNetworkTimeout = 10 * time.Minute

var (
	stepCNI          = graph.NewKey("cni")
	stepCNIFollows   = graph.NewKey("cni follows")
	stepAddon        = graph.NewKey("add-on")
	stepPodNetwork   = graph.NewKey("pod network")
	stepRemoveAddons = graph.NewKey("remove add-ons")
)

// releases is what a run knows of the CNI and the add-ons.
type releases struct {
	planner *addons.Planner
	work    []*addons.Work
	// postponed says that the cluster did not answer, so they take a second pass.
	postponed bool
}

func (r *run) keepsReleases() bool { return r.opts.Until <= Installed && !r.Spec.GitOps.Managed }

// checkCNI goes by the servers' record, so that it holds also while the cluster does not answer.
func (r *run) checkCNI() error {
	servers := r.observed.Launched()
	if !r.observed.Bootstrap().Done || len(servers) == 0 {
		return nil
	}
	if was := cmp.Or(servers[0].Setting("cni.name"), spec.CNIFlannel); was != r.Spec.CNI.Name {
		return infra.Refusal(r.Spec, "cni.name", "the cluster's CNI is %s, and the file says %s", was, r.Spec.CNI.Name)
	}
	if was := servers[0].Setting("cni.replaceKubeProxy") != ""; was != r.Spec.CNI.ReplaceKubeProxy {
		return infra.Refusal(r.Spec, "cni.replaceKubeProxy", "the cluster was built with %t, and the file says %t", was, !was)
	}
	return nil
}

// probeReleases fetches and renders every chart, before the first write.
func (r *run) probeReleases(ctx context.Context, warnings *[]string) (err error) {
	r.releases = releases{planner: cmp.Or(r.releases.planner, &addons.Planner{File: r.Spec, DeleteData: r.opts.DeleteLocalData})}
	bootstrapped := r.observed.Bootstrap().Done
	if r.Spec.GitOps.Managed && !bootstrapped && r.opts.Until <= Installed {
		return problem.Usage("%s: a new cluster runs no GitOps engine until it has its CCM and CNI", r.Spec.Locate("gitops.managed")).
			Next("Build it without this field, and set it once the engine has taken over.")
	}
	if !r.keepsReleases() {
		return nil
	}
	if err := addons.Check(r.Spec); err != nil {
		return err
	}
	if r.Spec.CNI.Name == spec.CNINone && !bootstrapped {
		*warnings = append(*warnings, "no CNI is installed for you, and `up` waits for one. Bring it under addons or in a patch, or install it while `up` waits")
	}
	if r.Spec.Ingress.ReserveAddress && r.resolved.Provider == "" {
		*warnings = append(*warnings, "this cloud has no load balancers, so no Service can take the ingress address")
	}
	site := addons.Site{KubernetesVersion: r.resolved.Desired.Versions.Kubernetes, Addresses: r.seenAddresses()}
	switch {
	case bootstrapped && !r.found.answered:
		r.releases.postponed = r.Spec.CNI.HasChart() || len(r.Spec.Addons) > 0
		return nil
	case bootstrapped:
		if site.Cluster, err = r.Via(cluster.Route{Secrets: r.secrets, Public: r.observed.PublicAddress()}).Kube(ctx); err != nil {
			return err
		}
	}
	var notes []string
	r.releases.work, notes, err = r.releases.planner.Plan(ctx, site)
	*warnings = append(*warnings, notes...)
	return err
}

// seenAddresses are those that the run starts from.
func (r *run) seenAddresses() addons.Addresses {
	known := addons.Addresses{Ingress: cmp.Or(r.observed.IngressAddress(), addons.SampleAddress)}
	for _, server := range r.observed.Launched() {
		if server.Pool() == spec.ControlPlanePool {
			known.ControlPlanes = append(known.ControlPlanes, r.observed.Address(server))
		}
	}
	if slices.Sort(known.ControlPlanes); len(known.ControlPlanes) == 0 {
		known.ControlPlanes = []string{addons.SampleAddress}
	}
	return known
}

// finalAddresses are those that it ends with, for steps that follow infra.AfterAddresses.
func (r *run) finalAddresses() addons.Addresses {
	known := addons.Addresses{Ingress: r.layout.IngressAddress()}
	for _, node := range r.layout.ControlPlanes() {
		known.ControlPlanes = append(known.ControlPlanes, node.Address)
	}
	slices.Sort(known.ControlPlanes)
	return known
}

// firstAddresses are for a CNI that is applied before any control plane is replaced.
func (r *run) firstAddresses() addons.Addresses {
	known := r.finalAddresses()
	if r.decision != nil {
		known.ControlPlanes = r.seenAddresses().ControlPlanes
	}
	return known
}

func (r *run) releaseChanges() (changes []addons.Change) {
	for _, w := range r.releases.work {
		changes = append(changes, w.Change)
	}
	return changes
}

// planReleases keeps to one rule: what makes nodes Ready waits only for the API.
// The CCM needs no pod network, and the CNIs tolerate the CCM's taint, so neither
// waits for the other, while the roll of the nodes waits for both to take effect.
func (r *run) planReleases() error {
	if r.releases.postponed {
		r.planPostponed()
	}
	// Add-ons come last, as one that fails would cancel the work on the nodes.
	before := []graph.Key{steps.API, stepCCM, stepCCMFollows, steps.Nodes, stepPodNetwork, stepCSI}
	if r.Spec.CNI.Name == spec.CNINone {
		before = []graph.Key{steps.API} // One of them may be the CNI.
	}
	for _, w := range r.releases.work {
		step := graph.Step{ID: stepAddon.For(w.Name), Action: w.Action, Kind: "add-on", Name: w.Name, Detail: w.Detail, Disruptive: w.Disruptive, Losses: w.Losses, After: slices.Clone(before)}
		switch {
		case w.CNI:
			r.planCNI(w)
			continue
		case w.Action == graph.Delete:
			// They go one by one, and first: a successor may need the names of their objects.
			step.ID, step.Run = stepRemoveAddons.For(w.Namespace+"/"+w.Name), r.steps().WithKube(w.Remove)
			before = append(before, step.ID)
		default:
			for _, name := range w.DependsOn {
				step.After = append(step.After, stepAddon.For(name))
			}
			step.Run = r.steps().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
				if err := w.Apply(ctx, task, kubeClient, r.finalAddresses()); err != nil {
					return err
				}
				return w.Await(ctx, task, kubeClient)
			})
		}
		r.graph.Add(step)
	}
	return r.planOVNMembers()
}

func (r *run) planCNI(w *addons.Work) {
	step := graph.Step{ID: stepCNI, Action: w.Action, Kind: "CNI", Name: w.Name, Detail: w.Detail, Disruptive: w.Disruptive, Losses: w.Losses, After: []graph.Key{steps.API}}
	working := w.Ready && !slices.ContainsFunc(r.observed.Launched(), func(server infra.Server) bool { return !kube.NodeReady(r.found.nodes[server.NodeName()]) })
	if w.Disruptive && working {
		// The roll does not need this, and its drains should not meet restarting agents.
		step.After = append(step.After, roll.Step)
	}
	step.Run = r.steps().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
		return w.Apply(ctx, task, kubeClient, r.firstAddresses())
	})
	r.graph.Add(step)
	r.graph.Add(graph.Step{
		ID: stepPodNetwork, Action: graph.Wait, Kind: "pod network", After: []graph.Key{stepCCM, steps.Nodes, stepCNI, stepCNIFollows},
		Run: r.steps().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
			return awaitPodNetwork(ctx, task, kubeClient, w)
		}),
	})
}

// planPostponed keeps the plan from looking empty. A CNI that is missing cannot wait for the second pass.
func (r *run) planPostponed() {
	r.graph.Add(graph.Step{
		ID: stepCNI, Action: graph.Update, Kind: "CNI and add-ons", Detail: "if need be, once the cluster answers", After: []graph.Key{steps.API},
		Run: r.steps().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
			w, err := r.releases.planner.PlanCNI(ctx, addons.Site{Cluster: kubeClient, Addresses: r.firstAddresses()})
			if err != nil || w == nil || w.Disruptive {
				return err
			}
			return w.Apply(ctx, task, kubeClient, r.firstAddresses())
		}),
	})
}

// planOVNMembers covers Kube-OVN's databases, which live on the control planes and know each other by address.
func (r *run) planOVNMembers() error {
	if r.Spec.CNI.Name != spec.CNIKubeOVN || r.decision == nil {
		return nil
	}
	leaving := slices.DeleteFunc(slices.Clone(r.layout.Leaving), func(node *infra.Node) bool { return !node.Pool.ControlPlane })
	if len(leaving) > 1 {
		return problem.New("%s: %d control planes would go in one run, and Kube-OVN's databases with them", r.Spec.Locate("controlPlane"), len(leaving)).
			Next("Replace them one at a time with `talosctl openstack node replace`, as docs/addons.md#kube-ovn describes.")
	}
	if len(leaving) == 0 && !slices.ContainsFunc(r.layout.ControlPlanes(), func(node *infra.Node) bool { return node.ServerID == "" }) {
		return nil
	}
	if len(leaving) == 1 && !slices.ContainsFunc(r.layout.ControlPlanes(), func(node *infra.Node) bool { return node.ServerID != "" }) {
		r.graph.Add(graph.Step{
			Action: graph.Delete, Kind: "databases of Kube-OVN", Detail: "their only copy is on " + leaving[0].Name, Disruptive: true,
			Losses: loss.Of("removing "+leaving[0].Name, loss.Destroys, "Kube-OVN database", []string{"northbound", "southbound"}),
			After:  []graph.Key{roll.Step}, Run: func(context.Context, *progress.Task) error { return nil }, // They go with the node.
		})
	}
	r.layout.Warnings = append(r.layout.Warnings, "the control planes change, and Kube-OVN keeps one that is gone among its databases' members until you remove it; see docs/addons.md#kube-ovn")
	// Also in `node replace`, as `up` is refused while several control planes are outdated.
	if r.opts.Until <= Provisioned && !r.Spec.GitOps.Managed {
		r.graph.Add(graph.Step{
			ID: stepCNIFollows, Action: graph.Update, Kind: "CNI", Name: "for the new control planes", Disruptive: true, After: []graph.Key{stepCNI, steps.Nodes},
			Run: r.steps().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
				w, err := r.releases.planner.PlanCNI(ctx, addons.Site{Cluster: kubeClient, Addresses: r.finalAddresses()})
				if err != nil || w == nil {
					return err
				}
				if err := w.Apply(ctx, task, kubeClient, r.finalAddresses()); err != nil {
					return err
				}
				return w.Await(ctx, task, kubeClient)
			}),
		})
	}
	return nil
}

// awaitPodNetwork waits for the Nodes too, as an operator's chart does not hold the agents.
func awaitPodNetwork(ctx context.Context, task *progress.Task, kubeClient *kube.Client, cni *addons.Work) error {
	if err := cni.Await(ctx, task, kubeClient); err != nil {
		return err
	}
	err := wait.For(ctx, "the nodes to be Ready", podNetworkTimeout, func(ctx context.Context) (string, error) {
		nodes, err := cluster.ListNodes(ctx, kubeClient)
		if kube.Transient(err) || errors.Is(err, context.DeadlineExceeded) {
			return err.Error(), nil
		}
		for name, node := range nodes {
			for _, condition := range node.Status.Conditions {
				// Unknown is a node that is gone, which no CNI can help.
				if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionFalse {
					task.Status("%s is not Ready", name)
					return name + ": " + condition.Message, nil
				}
			}
		}
		return "", err
	})
	if wait.IsTimeout(err) {
		return problem.New("%w", err).Next("Look at the CNI's pods with `kubectl get pods -A`.")
	}
	return err
}
