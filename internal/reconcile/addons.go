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

func (r *releases) keepsReleases() bool { return r.Intent.reaches(Installed) && !r.file.GitOps.Managed }

// probeReleases fetches and renders every chart, before the first write.
func (r *releases) probeReleases(ctx context.Context, warn warn) (err error) {
	bootstrapped := r.Observed.Bootstrap().Done
	if r.file.GitOps.Managed && !bootstrapped && r.Intent.reaches(Installed) {
		return problem.Usage("%s: a new cluster runs no GitOps engine until it has its CCM and CNI", r.file.Locate("gitops.managed")).
			Next("Build it without this field, and set it once the engine has taken over.")
	}
	if !r.keepsReleases() {
		return nil
	}
	if err := addons.Check(r.file); err != nil {
		return err
	}
	if r.file.CNI.Name == spec.CNINone && !bootstrapped {
		warn("no CNI is installed for you, and `up` waits for one. Bring it under addons or in a patch, or install it while `up` waits")
	}
	if r.file.Ingress.ReserveAddress && r.resolved.Provider == "" {
		warn("this cloud has no load balancers, so no Service can take the ingress address")
	}
	site := addons.Site{KubernetesVersion: r.resolved.Desired.Versions.Kubernetes, Addresses: r.seenAddresses()}
	switch {
	case bootstrapped && !r.answered:
		r.postponed = r.file.CNI.HasChart() || len(r.file.Addons) > 0
		return nil
	case bootstrapped:
		if site.Cluster, err = r.observedCluster().Kube(ctx); err != nil {
			return err
		}
	}
	var notes []string
	r.work, notes, err = r.planner.Plan(ctx, site)
	warn(notes...)
	return err
}

// seenAddresses are those that the run starts from.
func (r *releases) seenAddresses() addons.Addresses {
	known := addons.Addresses{Ingress: cmp.Or(r.Observed.IngressAddress(), addons.SampleAddress)}
	for _, server := range r.Observed.Launched() {
		if server.Pool() == spec.ControlPlanePool {
			known.ControlPlanes = append(known.ControlPlanes, r.Observed.Address(server))
		}
	}
	if slices.Sort(known.ControlPlanes); len(known.ControlPlanes) == 0 {
		known.ControlPlanes = []string{addons.SampleAddress}
	}
	return known
}

// finalAddresses are those that it ends with, for steps that follow infra.AfterAddresses.
func (r *releases) finalAddresses() addons.Addresses {
	known := addons.Addresses{Ingress: r.layout.IngressAddress()}
	for _, node := range r.layout.ControlPlanes() {
		known.ControlPlanes = append(known.ControlPlanes, node.Address)
	}
	slices.Sort(known.ControlPlanes)
	return known
}

// firstAddresses are for a CNI that is applied before any control plane is replaced.
func (r *releases) firstAddresses() addons.Addresses {
	known := r.finalAddresses()
	if r.running() {
		known.ControlPlanes = r.seenAddresses().ControlPlanes
	}
	return known
}

func (r *releases) releaseChanges() (changes []addons.Change) {
	for _, w := range r.work {
		changes = append(changes, w.Change)
	}
	return changes
}

// planReleases keeps to one rule: what makes nodes Ready waits only for the API.
// The CCM needs no pod network, and the CNIs tolerate the CCM's taint, so neither
// waits for the other, while the roll of the nodes waits for both to take effect.
func (r *releases) planReleases() error {
	if r.postponed {
		r.planPostponed()
	}
	// Add-ons come last, as one that fails would cancel the work on the nodes.
	before := []graph.Key{steps.API, stepCCM, stepCCMFollows, steps.Nodes, stepPodNetwork, stepCSI}
	if r.file.CNI.Name == spec.CNINone {
		before = []graph.Key{steps.API} // One of them may be the CNI.
	}
	for _, w := range r.work {
		step := graph.Step{ID: stepAddon.For(w.Name), Action: w.Action, Kind: "add-on", Name: w.Name, Detail: w.Detail, Disruptive: w.Disruptive, Losses: w.Losses, After: slices.Clone(before)}
		switch {
		case w.CNI:
			r.planCNI(w)
			continue
		case w.Action == graph.Delete:
			// They go one by one, and first: a successor may need the names of their objects.
			step.ID, step.Run = stepRemoveAddons.For(w.Namespace+"/"+w.Name), r.connect().WithKube(w.Remove)
			before = append(before, step.ID)
		default:
			for _, name := range w.DependsOn {
				step.After = append(step.After, stepAddon.For(name))
			}
			step.Run = r.connect().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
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

func (r *releases) planCNI(w *addons.Work) {
	step := graph.Step{ID: stepCNI, Action: w.Action, Kind: "CNI", Name: w.Name, Detail: w.Detail, Disruptive: w.Disruptive, Losses: w.Losses, After: []graph.Key{steps.API}}
	working := w.Ready && !slices.ContainsFunc(r.Observed.Launched(), func(server infra.Server) bool { return !kube.NodeReady(r.registered()[server.NodeName()]) })
	if w.Disruptive && working {
		// The roll does not need this, and its drains should not meet restarting agents.
		step.After = append(step.After, roll.Step)
	}
	step.Run = r.connect().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
		return w.Apply(ctx, task, kubeClient, r.firstAddresses())
	})
	r.graph.Add(step)
	r.graph.Add(graph.Step{
		ID: stepPodNetwork, Action: graph.Wait, Kind: "pod network", After: []graph.Key{stepCCM, steps.Nodes, stepCNI, stepCNIFollows},
		Run: r.connect().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
			return awaitPodNetwork(ctx, task, kubeClient, w)
		}),
	})
}

// planPostponed keeps the plan from looking empty. A CNI that is missing cannot wait for the second pass.
func (r *releases) planPostponed() {
	r.graph.Add(graph.Step{
		ID: stepCNI, Action: graph.Update, Kind: "CNI and add-ons", Detail: "if need be, once the cluster answers", After: []graph.Key{steps.API},
		Run: r.connect().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
			w, err := r.planner.PlanCNI(ctx, addons.Site{Cluster: kubeClient, Addresses: r.firstAddresses()})
			if err != nil || w == nil || w.Disruptive {
				return err
			}
			return w.Apply(ctx, task, kubeClient, r.firstAddresses())
		}),
	})
}

// planOVNMembers covers Kube-OVN's databases, which live on the control planes and know each other by address.
func (r *releases) planOVNMembers() error {
	if r.file.CNI.Name != spec.CNIKubeOVN || !r.running() {
		return nil
	}
	leaving := slices.DeleteFunc(slices.Clone(r.layout.Leaving), func(node *infra.Node) bool { return !node.Pool.ControlPlane })
	if len(leaving) > 1 {
		return problem.New("%s: %d control planes would go in one run, and Kube-OVN's databases with them", r.file.Locate("controlPlane"), len(leaving)).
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
	if r.Intent.reaches(Provisioned) && !r.file.GitOps.Managed {
		r.graph.Add(graph.Step{
			ID: stepCNIFollows, Action: graph.Update, Kind: "CNI", Name: "for the new control planes", Disruptive: true, After: []graph.Key{stepCNI, steps.Nodes},
			Run: r.connect().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
				w, err := r.planner.PlanCNI(ctx, addons.Site{Cluster: kubeClient, Addresses: r.finalAddresses()})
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
