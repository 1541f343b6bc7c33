package addons

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/parallel"
	"github.com/openstack-talos/openstack-talos/internal/base/pick"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// The roles that a release's record bears. They are a stored format.
const (
	roleCNI   = "cni"
	roleAddon = "addon"
)

const (
	fetchTimeout  = 2 * time.Minute
	plannedAtOnce = 4
	deployed      = "deployed"
	// SampleAddress stands in a plan for an address that the run has yet to get.
	SampleAddress = "192.0.2.254"
)

// Plan is what a run does to one release. It has no action if the release is as it should be.
type Plan struct {
	api.ReleaseChange
	Detail string
	// Disruptive says that it removes a release, gives it another version, or changes the CNI.
	Disruptive bool
	// Losses are what it does to data.
	Losses []api.Loss
}

// Step returns the plan's step, without its work. One that changes nothing waits.
func (p Plan) Step(id graph.Key, resource api.Resource, after ...graph.Key) graph.Step {
	return graph.Step{
		ID: id, Action: cmp.Or(p.Action, graph.Wait), Resource: resource, Detail: p.Detail,
		Disruptive: p.Disruptive, Losses: p.Losses, After: slices.Clone(after),
	}
}

// Work is the Plan for the CNI or an add-on, with the chart that was shown.
type Work struct {
	Plan
	// Ready says that the revision before was seen rolled out.
	Ready bool
	CNI   bool
	// DependsOn names all the releases that it depends on, directly or not.
	DependsOn []string

	planner *Planner
	// chart is nil if there is only the rollout to wait for.
	chart *helm.Chart
}

// Addon returns what carries out the work, with the addresses that are known by then.
func (w *Work) Addon(known Addresses) *Addon {
	release := &helm.Release{Name: w.Name, Namespace: w.Namespace, Role: roleAddon}
	for _, r := range Resolve(w.planner.File, known) {
		if r.Name == w.Name && w.Action != graph.Delete {
			release = r.helm(w.chart)
		}
	}
	release.DeleteData = w.planner.DeleteData
	return &Addon{Release: release}
}

// Planner compares a file with a cluster. It fetches each chart once, so that
// what is applied is what was shown.
type Planner struct {
	File *spec.Cluster
	// DeleteData allows work that has losses.
	DeleteData bool
	charts     sync.Map
}

// Environment is what a plan is made against.
type Environment struct {
	// Cluster is nil while there is none.
	Cluster           *kube.Client
	KubernetesVersion string
	Addresses
}

// Plan returns the removals, newest first, and then the other work in the order
// of Resolve. It writes nothing.
func (p *Planner) Plan(ctx context.Context, env Environment) (work []*Work, warnings []string, err error) {
	releases := Resolve(p.File, env.Addresses)
	if work, err = p.removals(ctx, env.Cluster, releases); err != nil {
		return nil, nil, err
	}
	planned, notes, errs := make([]*Work, len(releases)), make([]string, len(releases)), make([]error, len(releases))
	parallel.Each(releases, plannedAtOnce, func(i int, r Release) { planned[i], notes[i], errs[i] = p.plan(ctx, env, r) })
	needs := map[string][]string{}
	for i, r := range releases {
		for _, name := range r.DependsOn {
			needs[r.Name] = slices.Concat(needs[r.Name], needs[name], []string{name})
		}
		needs[r.Name] = pick.Distinct(needs[r.Name])
		if errs[i] != nil {
			errs[i] = fmt.Errorf("%s: %w", p.File.Locate(r.Field), errs[i])
		} else if planned[i] != nil {
			planned[i].DependsOn, work = needs[r.Name], append(work, planned[i])
		}
		if notes[i] != "" {
			warnings = append(warnings, notes[i])
		}
	}
	return work, warnings, cmp.Or(ctx.Err(), errors.Join(errs...))
}

// PlanCNI is Plan for the CNI alone. The work is nil if there is none.
func (p *Planner) PlanCNI(ctx context.Context, env Environment) (*Work, error) {
	if !p.File.CNI.HasChart() {
		return nil, nil
	}
	work, _, err := p.plan(ctx, env, Resolve(p.File, env.Addresses)[0])
	return work, err
}

func (p *Planner) removals(ctx context.Context, kubeClient *kube.Client, wanted []Release) (work []*Work, err error) {
	if kubeClient == nil {
		return nil, nil
	}
	installed, err := helm.List(ctx, kubeClient, roleAddon)
	if err != nil {
		return nil, err
	}
	for _, found := range slices.Backward(installed) {
		if !slices.ContainsFunc(wanted, func(r Release) bool { return r.Name == found.Name && r.Namespace == found.Namespace }) {
			w := &Work{planner: p}
			w.ReleaseChange = api.ReleaseChange{Name: found.Name, Namespace: found.Namespace, Action: graph.Delete, Diff: found.Removal()}
			w.Detail, w.Disruptive = "the file no longer has it in "+found.Namespace, true
			if w.Losses, err = w.Addon(Addresses{}).RemovalLosses(ctx, kubeClient); err != nil {
				return nil, err
			}
			work = append(work, w)
		}
	}
	return work, nil
}

// plan returns no work for a release that is as the file says, or that has to be left as it is.
func (p *Planner) plan(ctx context.Context, env Environment, r Release) (w *Work, warning string, err error) {
	var installed *helm.Info
	if env.Cluster != nil {
		if installed, err = helm.Find(env.Cluster, r.Namespace, r.Name); err != nil {
			return nil, "", err
		}
		if err := r.helm(nil).Owns(installed); err != nil {
			return nil, "", err
		}
	}
	w = &Work{CNI: r.CNI, planner: p}
	w.ReleaseChange = api.ReleaseChange{Name: r.Name, Namespace: r.Namespace, Action: graph.Create}
	sameChart := installed != nil && installed.ChartName == path.Base(r.Chart)
	if sameChart && r.DefaultVersion {
		r.Version = installed.ChartVersion
	}
	if installed != nil {
		w.Action, w.Ready = graph.Update, installed.Ready
	}
	if w.chart, err = p.fetch(ctx, r); err != nil {
		if r.Version == "" || !sameChart || !installed.HasVersion(r.Version) || !installed.HasValues(r.Values) || installed.Status != deployed {
			return nil, "", err
		}
		if !installed.HasOverlay(r.Kustomize) {
			return nil, "", fmt.Errorf("its overlay may have changed, and %w", err)
		}
		return w.ifUnready(), fmt.Sprintf("%s has the file's version and values, and is otherwise unchecked: %s", r.Name, firstLine(err)), nil
	}

	var found helm.Comparison
	if env.Cluster == nil {
		w.Diff, err = r.helm(w.chart).Objects(ctx, env.KubernetesVersion)
	} else {
		found, err = r.helm(w.chart).Compare(ctx, env.Cluster)
		w.Detail, w.Diff, w.Losses = found.Change, found.Diff, found.Losses
	}
	for i, line := range w.Diff {
		w.Diff[i] = strings.ReplaceAll(line, SampleAddress, "<new address>")
	}
	waitsForAddon := slices.ContainsFunc(r.DependsOn, func(name string) bool { return !p.File.CNI.HasChart() || name != p.File.CNI.Name })
	switch {
	case errors.Is(err, helm.ErrRender) && installed == nil && waitsForAddon:
		warning = fmt.Sprintf("%s is tried once its dependencies run; without them, %s", r.Name, firstLine(err))
	case problem.IsUsage(err):
		return nil, "", err
	case err != nil:
		// A webhook that is down must not keep the run from repairing the nodes that it runs on.
		w.Detail, warning = "if need be", fmt.Sprintf("%s cannot be compared with the file: %s", r.Name, firstLine(err))
	case installed != nil && w.Detail == "":
		return w.ifUnready(), "", nil
	}
	name, version := w.chart.Name, w.chart.Version
	switch {
	case installed == nil && r.Chart == "":
		w.Detail = "a kustomization in " + r.Namespace
	case installed == nil:
		w.Detail = name + " " + version + " in " + r.Namespace
	case installed.ChartName != name || !installed.HasVersion(version):
		w.Detail, w.Disruptive = fmt.Sprintf("%s %s → %s %s; %s", installed.ChartName, installed.ChartVersion, name, version, w.Detail), true
	default:
		w.Disruptive = found.Removes || len(w.Losses) > 0 || r.CNI && (len(w.Diff) > 0 && installed.Status == deployed || !installed.HasValues(r.Values))
	}
	return w, warning, nil
}

// ifUnready keeps a rollout that failed or was interrupted from passing for done.
func (w *Work) ifUnready() *Work {
	if w.Ready {
		return nil
	}
	w.Detail, w.chart = "wait for its pods, which have not been seen ready", nil
	return w
}

func (p *Planner) fetch(ctx context.Context, r Release) (*helm.Chart, error) {
	key := [3]string{r.Repository, r.Chart, r.Version}
	once, _ := p.charts.LoadOrStore(key, sync.OnceValues(func() (*helm.Chart, error) {
		limited, cancel := context.WithTimeout(ctx, fetchTimeout)
		defer cancel()
		chart, err := helm.Fetch(limited, r.Repository, r.Chart, r.Version)
		if err != nil && limited.Err() != nil && ctx.Err() == nil {
			err = problem.New("%s has not sent the chart within %s", cmp.Or(r.Repository, r.Chart), fetchTimeout).Next("Check that this machine reaches it.")
		}
		return chart, err
	}))
	return once.(func() (*helm.Chart, error))()
}

func (r Release) helm(chart *helm.Chart) *helm.Release {
	role := roleAddon
	if r.CNI {
		role = roleCNI
	}
	return &helm.Release{
		Name: r.Name, Namespace: r.Namespace, Chart: chart, Values: r.Values, Overlay: r.Kustomize,
		Role: role, PodSecurity: r.PodSecurity, Secrets: r.Secrets,
	}
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(err.Error(), "\n")
	return line
}
