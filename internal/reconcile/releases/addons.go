package releases

import (
	"cmp"
	"context"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

var (
	stepAddon       = graph.NewKey("add-on")
	stepRemoveAddon = graph.NewKey("remove add-ons")
)

// Render fetches and renders the charts of the CNI and the add-ons, and compares them with a cluster that Compare has reached.
func (s *Set) Render(ctx context.Context, warn func(...string)) error {
	file, bootstrapped := s.Target.Spec, s.Observed.Bootstrap().Done
	switch {
	case !s.Install, file.GitOps.Managed && bootstrapped:
		return nil
	case file.GitOps.Managed:
		return problem.Usage("%s: a new cluster runs no GitOps engine until it has its CCM and CNI", file.Locate("gitops.managed")).
			Next("Build it without this field, and set it once the engine has taken over.")
	}
	if err := addons.Check(file); err != nil {
		return err
	}
	if file.CNI.Name == spec.CNINone && !bootstrapped {
		warn("no CNI is installed for you, and `up` waits for one. Bring it under addons or in a patch, or install it while `up` waits")
	}
	if file.Ingress.ReserveAddress && s.Resolved.Provider == "" {
		warn("this cloud has no load balancers, so no Service can take the ingress address")
	}
	if bootstrapped && s.client == nil {
		s.Postponed = file.CNI.HasChart() || len(file.Addons) > 0
		return nil
	}
	env := addons.Environment{KubernetesVersion: s.Resolved.Desired.Versions.Kubernetes, Addresses: ObservedAddresses(s.Observed)}
	if bootstrapped {
		env.Cluster = s.client
	}
	work, warnings, err := s.Planner.Plan(ctx, env)
	s.work = work
	warn(warnings...)
	return err
}

// ObservedAddresses are those that a run starts from, with a sample for any that is yet to be made.
func ObservedAddresses(observed *infra.Observed) addons.Addresses {
	known := addons.Addresses{Ingress: cmp.Or(observed.IngressAddress(), addons.SampleAddress)}
	for _, server := range observed.Launched() {
		if server.Pool() == spec.ControlPlanePool {
			known.ControlPlanes = append(known.ControlPlanes, observed.Address(server))
		}
	}
	if len(known.ControlPlanes) == 0 {
		known.ControlPlanes = []string{addons.SampleAddress}
	}
	slices.Sort(known.ControlPlanes)
	return known
}

// finalAddresses are those that it ends with, for steps that follow infra.AfterAddresses.
func finalAddresses(layout *infra.Layout) addons.Addresses {
	known := addons.Addresses{Ingress: layout.IngressAddress()}
	for _, node := range layout.ControlPlanes() {
		known.ControlPlanes = append(known.ControlPlanes, node.Address)
	}
	slices.Sort(known.ControlPlanes)
	return known
}

// addAddons keeps to one rule: what makes nodes Ready waits only for the API.
// The CCM needs no pod network, and the CNIs tolerate the CCM's taint, so neither
// waits for the other, while the roll of the nodes waits for both to take effect.
func (s *Set) addAddons(g *graph.Graph, to steps.Cluster) {
	if s.Postponed {
		s.addPostponedCNI(g, to)
	}
	// Add-ons come last, as one that fails would cancel the work on the nodes.
	before := []graph.Key{steps.API, CCMStep, stepCCMFollows, steps.Nodes, stepPodNetwork, stepCSI, steps.Controller}
	if s.Target.Spec.CNI.Name == spec.CNINone {
		before = []graph.Key{steps.API} // One of them may be the CNI.
	}
	for _, w := range s.work {
		if w.CNI {
			s.addCNI(g, to, w)
			continue
		}
		step := w.Step(stepAddon.For(w.Name), api.ResourceAddon, before...)
		step.Kind, step.Name = "add-on", w.Name
		step.Run = to.WithKube(func(ctx context.Context, task *progress.Task, client *kube.Client) error {
			return w.Addon(finalAddresses(to.Layout)).Install(ctx, task, client)
		})
		for _, name := range w.DependsOn {
			step.After = append(step.After, stepAddon.For(name))
		}
		if w.Action == graph.Delete {
			// They go one by one, and first: a successor may need the names of their objects.
			step.ID = stepRemoveAddon.For(w.Namespace + "/" + w.Name)
			step.Run = to.WithKube(w.Addon(addons.Addresses{}).Remove)
			before = append(before, step.ID)
		}
		g.Add(step)
	}
}
