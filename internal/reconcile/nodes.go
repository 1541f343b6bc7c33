package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// DefaultDrainTimeout is how long the pods of one node may take to leave.
const DefaultDrainTimeout = 10 * time.Minute

const checkAllowList = "Check that endpoint.allow holds this machine's address. `doctor` looks for other causes."

// nodes changes, replaces and removes the nodes of a running cluster. Package roll does the work.
type nodes struct {
	authorities *authorities
}

// decideNodes reads a running cluster, and settles which of its nodes stay. A decision may come with refusals.
func decideNodes(ctx context.Context, b *basis, outdated map[string]string) (_ *roll.Decision, err error) {
	in := roll.Input{
		File: b.file, Observed: b.Observed, Live: b.State, Secrets: b.Secrets, Settings: map[string]map[string]string{},
		Request: b.Intent.Request, Only: b.only, Outdated: outdated, MayStrand: b.Intent.DeleteLocalData,
	}
	if in.Live == nil {
		askKube := b.Intent.reaches(api.Provisioned) && b.Observed.PublicAddress() != ""
		scope := cluster.Scope{Cloud: b.Observed, Talos: true, Kube: askKube, Changes: true, Controller: true}
		in.Live = cluster.Observe(ctx, b.observedCluster(), scope)
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
	if b.reader() {
		in.Live = assumed(in.Live)
	}
	in.Live = in.Live.ForChanges()
	if err := health.CheckAuthorities(in.Live, in.Request.Action == api.NodeReplace); err != nil {
		return nil, err
	}
	for _, pool := range b.file.Pools() {
		in.Settings[pool.Name] = b.settings(pool)
	}
	var warnings []string
	if in.Schematics, warnings, err = schematics(ctx, b, in); err != nil {
		return nil, err
	}
	decision, refusals := roll.Decide(in)
	decision.Warnings = append(decision.Warnings, warnings...)
	return decision, refusals
}

// Diff compares each node's config with the file's.
func (n nodes) Diff(ctx context.Context, b *basis, _ warn) error {
	decision := b.decision
	if decision.Live.TalosErr != nil {
		return nil
	}
	// The user's own image may have told its version.
	decision.Membership.Versions.Talos = b.resolved.Desired.Versions.Talos
	target := b.observedCluster()
	talosClient, err := target.DialTalos(ctx)
	if err != nil {
		return err
	}
	defer talosClient.Close()
	if err := decision.Compare(ctx, talosClient, n.authorities.configure(b, b.observedAddresses)); err != nil {
		return err
	}
	if decision.Postponed != "" && decision.NeedsKubernetes && errors.Is(decision.Live.KubeErr, cluster.ErrNotAsked) {
		return problem.Usage("running nodes are to change, which takes the Kubernetes API").Next("Leave out --wait=cloud.")
	}
	if decision.Live.KubeErr != nil {
		return nil
	}
	kubeClient, err := target.Kube(ctx)
	if err != nil {
		return err
	}
	return errors.Join(decision.CheckRemoved(ctx, talosClient, kubeClient), checkInstallers(ctx, b))
}

func (n nodes) Steps(p *pass) (refusals error) {
	p.nodeChanges, refusals = p.decision.Plan(p.graph, p.layout, n.tools(p))
	if p.decision.Postponed == "" {
		return refusals
	}
	// This keeps the plan from looking empty. The work is that of the second pass.
	p.graph.Add(graph.Step{
		Action: graph.Update, Resource: api.ResourceNode, Operation: api.OperationCompare,
		Kind: "second look at the nodes", Detail: "once the cluster answers", After: infra.AfterEndpoint(),
		Run: p.awaitTalos,
	})
	return refusals
}

func (n nodes) tools(p *pass) roll.Tools {
	return roll.Tools{
		Cluster:         p.connect(),
		CloudOnly:       !p.Intent.reaches(api.Provisioned),
		DeleteLocalData: p.Intent.DeleteLocalData,
		DrainTimeout:    cmp.Or(p.Intent.DrainTimeout, DefaultDrainTimeout),
		Configure:       n.authorities.configure(p.basis, p.layout.Addresses),
		Installer: func(ctx context.Context, pool spec.NodePool, version string) (image.Installer, error) {
			return image.InstallerOf(ctx, imageSource(p.basis, pool, version))
		},
		Label: func(ctx context.Context, kubeClient *kube.Client, node *infra.Node, object corev1.Node) error {
			if kube.LabelPatch(object, machineconfig.RestrictedLabels(node.Pool.NodePool)) == nil {
				return nil
			}
			return labelNode(ctx, kubeClient, node, p.registered()[node.Name])
		},
		Snapshot: func(ctx context.Context, _ *progress.Task, node talos.Node) error {
			_, err := backup.BeforeChange(ctx, node, p.Store.Path(state.Snapshots), p.file.State.AgeRecipients)
			return err
		},
	}
}

// awaitTalos gives a repaired route to the cluster the time to take effect.
func (p *pass) awaitTalos(ctx context.Context, task *progress.Task) error {
	controlPlanes := slices.DeleteFunc(slices.Concat(p.layout.Nodes, p.layout.Leaving), func(node *infra.Node) bool {
		return !node.Pool.ControlPlane || node.IsNew()
	})
	task.Status("waiting for the Talos API")
	talosClient, err := p.connect().Via(controlPlanes).DialTalos(ctx)
	if err != nil {
		return err
	}
	defer talosClient.Close()
	err = wait.For(ctx, "the Talos API", runningAPITimeout, func(ctx context.Context) (pending string, _ error) {
		for _, node := range controlPlanes {
			_, err := talosClient.Node(node.Address).Version(ctx)
			if err == nil {
				task.Result("the cluster answers")
				return "", nil
			}
			pending = node.Name + ": " + talos.Reason(err)
		}
		return pending, nil
	})
	return wait.Advise(err, checkAllowList)
}
