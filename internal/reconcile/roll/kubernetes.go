package roll

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/siderolabs/go-kubernetes/kubernetes/upgrade"
	"golang.org/x/sync/errgroup"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// upgradeOrder is talosctl's.
var upgradeOrder = []machineconfig.Component{
	machineconfig.APIServer, machineconfig.ControllerManager, machineconfig.Scheduler, machineconfig.Proxy, machineconfig.Kubelet,
}

// CheckRemoved refuses an upgrade of Kubernetes while the cluster uses flags,
// feature gates or APIs that the new version lacks.
func (d *Decision) CheckRemoved(ctx context.Context, talosClient *talos.Client, kubeClient *kube.Client) error {
	if d.kubernetes == "" {
		return nil
	}
	var controlPlanes, workers []string
	for _, m := range d.existing {
		if m.Talos.Err == nil && m.ControlPlane {
			controlPlanes = append(controlPlanes, m.Address)
		} else if m.Talos.Err == nil {
			workers = append(workers, m.Address)
		}
	}
	path, err := upgrade.NewPath(d.newNodeVersions().Kubernetes, d.kubernetes)
	if err != nil {
		return err
	}
	if !path.IsSupported() {
		d.Warnings = append(d.Warnings, "unchecked: what Kubernetes "+d.kubernetes+" removes, which this release does not know; read its release notes")
		return nil
	}
	checks, err := upgrade.NewChecks(path, talosClient.Raw().COSI, kubeClient.Config, controlPlanes, workers, func(string, ...any) {})
	if err == nil {
		err = checks.Run(ctx)
	}
	if err != nil {
		return problem.New("%s: the cluster is not ready for %s:\n%s", d.File.Locate("kubernetes.version"), d.kubernetes, strings.TrimSpace(err.Error())).
			Next("Stop using what is listed, in a run of its own, and then upgrade.")
	}
	return nil
}

// checkKubernetes refuses to leave a node behind, as it could end up too old for its control plane.
func (r *roll) checkKubernetes() error {
	if unread := r.pick(func(n *node) bool { return n.action() == api.NodeUnknown }); r.kubernetes != "" && r.Postponed == "" && len(unread) > 0 {
		return problem.New("Kubernetes is upgraded only while every node answers, and %s does not: %s", unread[0].Name, unread[0].was.Reason).
			Next("Start its server, or run `talosctl openstack node replace %s`.", unread[0].Name)
	}
	return nil
}

// behind returns the staying nodes whose component is not upgraded yet, control planes first.
func (r *roll) behind(component machineconfig.Component) []*node {
	return r.pick(func(n *node) bool {
		version := n.subject.Components[component]
		return n.stays() && (n.Pool.ControlPlane || component == machineconfig.Kubelet) && version != "" && version != r.kubernetes &&
			r.mayUpgrade(n, component)
	})
}

func (r *roll) planKubernetes(after []graph.Key) []graph.Key {
	if r.kubernetes == "" || r.Postponed != "" {
		return after
	}
	after = r.add(graph.Step{Action: graph.Wait, Kind: "images of Kubernetes", Name: r.kubernetes, Run: r.run(job.pullImages)}, after...)
	save := r.run(func(j job, ctx context.Context) error { return j.result("saved", j.snapshot(ctx)) })
	after = r.add(graph.Step{Action: graph.Wait, Kind: "snapshot before Kubernetes", Name: r.kubernetes, Run: save}, after...)
	for _, component := range upgradeOrder {
		nodes := r.behind(component)
		if len(nodes) == 0 {
			continue
		}
		after = r.add(graph.Step{
			Action: graph.Update, Resource: api.ResourceKubernetesComponent, Operation: api.OperationUpgrade,
			Kind: string(component), Subject: new(string(component)), Disruptive: true,
			Detail: fmt.Sprintf("%s → %s on %d of the nodes, one at a time", r.Components[component], r.kubernetes, len(nodes)),
			Run: func(ctx context.Context, task *progress.Task) error {
				j := job{r, task}
				for _, n := range nodes {
					if err := j.upgradeComponent(ctx, n, component); err != nil {
						return fmt.Errorf("on %s: %w", n.Name, err)
					}
				}
				task.Result("%s", r.kubernetes)
				return nil
			},
		}, after...)
	}
	return after
}

func (j job) upgradeComponent(ctx context.Context, n *node, component machineconfig.Component) error {
	defer n.busy.Store(false)
	if err := j.awaitStoppable(ctx, n); err != nil {
		return err
	}
	n.subject.Components[component] = j.kubernetes
	return j.configure(ctx, n)
}

// pullImages finds a missing image or mirror while everything still runs.
func (j job) pullImages(ctx context.Context) error {
	for _, component := range upgradeOrder {
		j.task.Status("pulling %s", component)
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(nodesAtOnce)
		for _, n := range j.behind(component) {
			group.Go(func() error { return j.pullComponent(ctx, n, component) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	j.task.Result("pulled")
	return nil
}

func (r *roll) pullComponent(ctx context.Context, n *node, component machineconfig.Component) error {
	subject := n.subject
	subject.Components = maps.Clone(subject.Components)
	subject.Components[component] = r.kubernetes
	text, err := r.Configure(subject)
	if err != nil {
		return err
	}
	upgraded, err := machineconfig.Load(text)
	if err != nil {
		return err
	}
	// A task belongs to one goroutine, so this one tells nobody.
	return job{r, &progress.Task{}}.pull(ctx, n, machineconfig.ImageOf(upgraded, component), component == machineconfig.Kubelet,
		"Check the version, and the nodes' way to the registry. Kubernetes is as it was.")
}

// planRecord ends an upgrade, also one that an earlier run or talosctl made. The
// versions are recorded last, so that the manifests are never forgotten.
func (r *roll) planRecord(after []graph.Key) {
	recorded, final := r.Observed.RecordedVersions(), r.newNodeVersions()
	final.Kubernetes = r.KubernetesVersion()
	if r.Only != nil && r.Only.talosLeft {
		final.Talos = recorded.Talos
	}
	if recorded == final || r.Postponed != "" || r.Request.Node != "" || r.Live.KubeErr != nil {
		return
	}
	if recorded.Kubernetes != final.Kubernetes && recorded.Kubernetes != "" {
		after = r.add(graph.Step{
			Action: graph.Update, Resource: api.ResourceManifests, Operation: api.OperationUpgrade,
			Kind: "bootstrap manifests", Detail: "kube-proxy, CoreDNS and the CNI follow", Run: r.run(job.syncManifests),
		}, after...)
	}
	r.add(graph.Step{
		Action: graph.Update, Resource: api.ResourceRecord, Subject: new("versions"),
		Kind: "record of versions", Detail: "Talos " + final.Talos + ", Kubernetes " + final.Kubernetes,
		Run: func(ctx context.Context, _ *progress.Task) error { return r.layout.RecordVersions(ctx, final) },
	}, after...)
}
