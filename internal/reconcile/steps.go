package reconcile

import (
	"context"
	"errors"
	"slices"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/openstack/lease"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/bootstrap"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/restore"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/internal/talos/etcd"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

// buildGraph turns what was read into steps. It makes no call, so that `plan`
// prints the very graph that `up` runs.
func (r *run) buildGraph(newSuffix func() string) (refusals error) {
	desired := r.resolved.Desired
	desired.NewSuffix, desired.UserData = newSuffix, r.userData
	desired.KeepProtection = r.recovery != nil || r.opts.request.Node != ""
	for _, pool := range desired.Pools {
		pool.Settings = settings(r.Spec, pool.NodePool, r.secrets)
	}
	r.graph = &graph.Graph{}
	r.planImages()
	r.planAuthorities()
	r.layout, refusals = infra.Plan(r.graph, r.observed, desired)
	refusals = errors.Join(r.planEtcd(refusals), r.planNodes())
	r.planMembers()
	r.planAccess()
	r.graph.Add(graph.Step{
		Action: graph.Wait, Kind: "kubeconfig and talosconfig", After: append(infra.AfterAddresses(), roll.Step, stepAuthorities),
		Run: r.writeAccess,
	})
	if r.opts.Until <= Provisioned {
		r.planKubernetes()
		r.planJoins()
	}
	if r.opts.Until <= Installed {
		r.planCCM()
		r.planCSI()
	}
	if r.recovery != nil {
		refusals = errors.Join(refusals, r.planRestore())
	}
	refusals = errors.Join(refusals, r.planReleases())
	r.countLease()
	return refusals
}

// countLease charges the lease's quota to the first change, as a run without one takes no lease.
func (r *run) countLease() {
	if changes := r.graph.Changes(); len(changes) > 0 && !r.known.claimed {
		needs := map[string]int{infra.QuotaSecurityGroups: lease.Groups, infra.QuotaRules: lease.Rules}
		for quota, amount := range changes[0].Needs {
			needs[quota] += amount
		}
		changes[0].Needs = needs
	}
}

func (r *run) planImages() {
	for _, upload := range r.resolved.Uploads {
		detail := "from the Image Factory"
		if upload.Source.File != "" {
			detail = "from " + upload.Source.File
		}
		r.graph.Add(graph.Step{
			ID: upload.Image.Step, Action: graph.Create, Kind: "image", Name: image.Name(upload.Source), Detail: detail,
			Run: func(ctx context.Context, task *progress.Task) error {
				upload.Source.Uploader = r.observed.Owner.ClusterID
				stored, err := image.Upload(ctx, r.observed.Session, upload.Source, task)
				if err == nil {
					upload.Image.ID = stored.ID
				}
				return err
			},
		})
	}
}

// planEtcd adds to refusals.
func (r *run) planEtcd(refusals error) error {
	record, planes := r.observed.Bootstrap(), r.layout.ControlPlanes()
	existing := slices.DeleteFunc(slices.Clone(planes), func(node *infra.Node) bool { return node.ServerID == "" })
	if !record.Done && r.recovery == nil && r.opts.Until <= Provisioned {
		for _, node := range existing {
			if !node.MayAnswer() {
				refusals = errors.Join(refusals, problem.New("the control plane %s is %s, and etcd is not bootstrapped until all of them can be asked", node.Name, node.Status).
					Next("Start that server or delete it, then run `up` again."))
			}
		}
		r.graph.Add(graph.Step{
			ID: steps.Etcd, Action: graph.Create, Resource: etcd.Resource, Detail: "bootstrapped on one control plane", After: append(infra.AfterEndpoint(), infra.StepControlPlanes),
			Run: r.steps().WithTalos(planes, func(ctx context.Context, task *progress.Task, talosClient *talos.Client) error {
				return bootstrap.Etcd(ctx, task, talosClient, bootstrap.ControlPlanesOf(planes), record.Chosen, r.layout)
			}),
		})
	}
	return refusals
}

func (r *run) steps() steps.Cluster {
	return steps.Cluster{Target: r.Target, Secrets: r.secrets, Layout: r.layout}
}

func (r *run) planRestore() error {
	trial, trialErr := r.trialInput()
	refusals := r.restored.Steps(r.graph, restore.Tools{
		Cluster: r.steps(), Store: r.folder, Desired: r.resolved.Desired,
		Trial:   func() (machineconfig.Input, error) { return trial, trialErr },
		CCMStep: stepCCM, InstallCCM: r.installCCM(r.ccm.KubernetesVersion),
	})
	if r.restored.RemovedCSI() && r.resolved.Storage != nil {
		r.planCSI()
	}
	return refusals
}
