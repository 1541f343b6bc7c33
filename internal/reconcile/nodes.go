package reconcile

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/store/state"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/backup"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// DefaultDrainTimeout is how long the pods of one node may take to leave.
const DefaultDrainTimeout = 10 * time.Minute

// decide settles which nodes stay, which the preflight must know.
func (r *run) decide(ctx context.Context) (err error) {
	if r.decision = nil; r.recovery != nil {
		return r.decideRestore(ctx)
	}
	if err := r.observed.UnfinishedRestore(); err != nil {
		return err
	}
	if !r.observed.Bootstrap().Done {
		if r.opts.request.Node != "" {
			return problem.New("the cluster %s does not run yet", r.Spec.Name).Next("Finish it with `up`.")
		}
		return nil
	}
	in := roll.Input{File: r.Spec, Observed: r.observed, Request: r.opts.request, Secrets: r.secrets, Outdated: r.outdated, Settings: map[string]map[string]string{}}
	in.MayStrand = r.opts.DeleteLocalData
	scope := cluster.Scope{Cloud: r.observed, Talos: true, Kube: r.opts.Until <= Provisioned && r.observed.PublicAddress() != "", Changes: true}
	in.Live = cluster.Observe(ctx, r.Via(cluster.RouteOf(r.secrets, r.observed)), scope)
	if err := ctx.Err(); err != nil {
		return err
	}
	r.known.dropsCAs.Store(false)
	if err := checkAuthorities(r.secrets, in.Live, r.opts.request.Action == roll.Replace); err != nil {
		return err
	}
	for _, pool := range r.Spec.Pools() {
		in.Settings[pool.Name] = settings(r.Spec, pool, r.secrets)
	}
	var warnings []string
	if in.Schematics, warnings, err = r.schematics(ctx, in); err != nil {
		return err
	}
	r.decision, err = roll.Decide(in)
	r.decision.Warnings = append(r.decision.Warnings, warnings...)
	r.membership = r.decision.Membership
	return err
}

// compareNodes follows the preflight, as a config holds the subnet.
func (r *run) compareNodes(ctx context.Context) error {
	if r.decision == nil || r.decision.Live.TalosErr != nil {
		return nil
	}
	// The user's own image may have told its version.
	r.decision.Membership.Versions.Talos = r.resolved.Desired.Versions.Talos
	endpoints, _ := r.observed.TalosAccess()
	talosClient, err := r.Via(cluster.Route{Secrets: r.secrets, TalosEndpoints: endpoints, Private: r.observed.PrivateAddress()}).DialTalos(ctx)
	if err != nil {
		return err
	}
	defer talosClient.Close()
	addresses := infra.Addresses{Subnet: r.resolved.Desired.Subnet()}
	addresses.Private, _ = netip.ParseAddr(r.observed.PrivateAddress())
	addresses.Public, _ = netip.ParseAddr(r.observed.PublicAddress())
	if err := r.decision.Compare(ctx, talosClient, r.guarded(func(subject roll.Subject) ([]byte, error) { return r.configure(subject, addresses) })); err != nil {
		return err
	}
	if r.decision.Postponed != "" && errors.Is(r.decision.Live.KubeErr, cluster.ErrNotAsked) && r.decision.NeedsKubernetes {
		return problem.Usage("running nodes are to change, which takes the Kubernetes API").Next("Leave out --wait=cloud.")
	}
	if r.decision.Live.KubeErr != nil {
		return nil
	}
	kubeClient, err := r.Via(cluster.Route{Secrets: r.secrets, Public: r.observed.PublicAddress()}).Kube(ctx)
	if err != nil {
		return err
	}
	return errors.Join(r.decision.CheckRemoved(ctx, talosClient, kubeClient), r.checkInstallers(ctx))
}

// configure makes the machine config of one node, new or running.
func (r *run) configure(subject roll.Subject, addresses infra.Addresses) (_ []byte, err error) {
	desired := r.resolved.Desired
	in := machineconfig.Input{
		Cluster: r.Spec, Secrets: r.secrets, Components: subject.Components,
		Contract: desired.Versions.Contract, TalosVersion: subject.Talos, KubernetesVersion: desired.Versions.Kubernetes,
		Endpoint: addresses.Private, NodeSubnet: addresses.Subnet, SANs: []string{addresses.Public.String(), subject.FloatingIP},
		SharedVIP: desired.Endpoint.Backend == infra.BackendSharedIP, ProjectID: r.observed.ProjectID, StaticNetworks: r.resolved.StaticNetworks,
	}
	// A node needs its auth key only to join, and keys expire.
	if in.TailscaleKey = cmp.Or(machineconfig.TailscaleKeyOf(subject.Running), r.tailscaleKey); in.TailscaleKey == "" {
		if in.TailscaleKey, err = machineconfig.TailscaleKey(r.Spec, r.Options.Getenv); err != nil {
			return nil, err
		}
	}
	text, err := machineconfig.ForNode(in, subject.Pool, subject.Name)
	if err != nil {
		return nil, err
	}
	return machineconfig.Sign(text, r.secrets)
}

func (r *run) userData(node *infra.Node, addresses infra.Addresses) ([]byte, error) {
	subject := roll.Subject{Name: node.Name, FloatingIP: node.FloatingIP, Pool: node.Pool.NodePool, Talos: r.resolved.Desired.Versions.Talos}
	if r.decision != nil {
		subject.Components = r.decision.Components
	}
	config, err := r.configure(subject, addresses)
	if err != nil {
		return nil, err
	}
	if config, err = machineconfig.First(r.Spec, r.secrets, node.Name, config); err != nil {
		return nil, err
	}
	return machineconfig.UserData(config)
}

// planNodes adds the steps that change running nodes.
func (r *run) planNodes() (err error) {
	if r.nodeChanges = nil; r.decision == nil {
		return nil
	}
	layout := r.layout
	tools := roll.Tools{
		DeleteLocalData: r.opts.DeleteLocalData, DrainTimeout: cmp.Or(r.opts.DrainTimeout, DefaultDrainTimeout),
		Talos: func(ctx context.Context, through []*infra.Node) (*talos.Client, error) {
			return r.Via(cluster.Route{Secrets: r.secrets, TalosEndpoints: layout.TalosEndpoints(through), Private: layout.Addresses().Private.String()}).DialTalos(ctx)
		},
		Configure: r.guarded(func(subject roll.Subject) ([]byte, error) { return r.configure(subject, layout.Addresses()) }),
		Installer: func(ctx context.Context, pool spec.NodePool, version string) (image.Installer, error) {
			return image.InstallerOf(ctx, r.imageSource(pool, version))
		},
		Label: func(ctx context.Context, kubeClient *kube.Client, node *infra.Node, object corev1.Node) error {
			labels := machineconfig.RestrictedLabels(node.Pool.NodePool)
			if labelPatch(object, labels) == nil || labelPatch(r.found.nodes[node.Name], labels) == nil {
				return nil
			}
			return r.labelNodes(ctx, kubeClient, []*infra.Node{node}, labels)
		},
		Snapshot: func(ctx context.Context, _ *progress.Task, node talos.Node) error {
			_, err := backup.BeforeChange(ctx, node, r.folder.Path(state.Snapshots), r.Spec.State.AgeRecipients)
			return err
		},
	}
	if r.opts.Until <= Provisioned {
		tools.Kube = sync.OnceValues(func() (*kube.Client, error) {
			return r.Via(cluster.Route{Secrets: r.secrets, Public: layout.Addresses().Public.String()}).Kube(context.Background())
		})
	}
	r.nodeChanges, err = r.decision.Plan(r.graph, layout, tools)
	if r.decision.Postponed != "" {
		// This keeps the plan from looking empty. The work is that of the second pass.
		r.graph.Add(graph.Step{
			Action: graph.Update, Kind: "second look at the nodes", Detail: "once the cluster answers",
			After: infra.AfterEndpoint(), Run: r.awaitTalos,
		})
	}
	return err
}

// awaitTalos gives a mended way to the cluster the time to take effect.
func (r *run) awaitTalos(ctx context.Context, task *progress.Task) error {
	controlPlanes := slices.DeleteFunc(slices.Concat(r.layout.Nodes, r.layout.Leaving), func(node *infra.Node) bool { return !node.Pool.ControlPlane || node.IsNew() })
	task.Status("waiting for the Talos API")
	err := r.steps().WithTalos(controlPlanes, func(ctx context.Context, _ *progress.Task, talosClient *talos.Client) error {
		return wait.For(ctx, "the Talos API", oldAPITimeout, func(ctx context.Context) (pending string, err error) {
			for _, node := range controlPlanes {
				if _, err = talosClient.Node(node.Address).Version(ctx); err == nil {
					task.Result("the cluster answers")
					return "", nil
				}
				pending = node.Name + ": " + talos.Reason(err)
			}
			return pending, nil
		})
	})(ctx, task)
	if wait.IsTimeout(err) {
		return problem.New("%w", err).Next("Check that endpoint.allow holds this machine's address. `doctor` looks for other causes.")
	}
	return err
}
