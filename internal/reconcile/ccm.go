package reconcile

import (
	"context"
	"fmt"
	"os"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

var (
	stepCCM        = graph.NewKey("ccm")
	stepCCMFollows = graph.NewKey("ccm follows")
)

// prepareCCM fills in the options that the file and the preflight settle.
func (r *releases) prepareCCM() (err error) {
	desired, wanted := r.resolved.Desired, r.file.CCM
	r.ccm = ccm.Options{
		Provider: r.resolved.Provider, NoLoadBalancers: r.resolved.Provider == "", InternalOnly: !desired.Endpoint.Floating(),
		AllowPassword: wanted.AllowPassword, Values: wanted.Values, Secrets: r.file.Secrets(), KubernetesVersion: desired.Versions.Kubernetes,
	}
	r.ccm.NewCredential = r.restore != nil && r.restore.NewCredential
	r.ccm.SecretOnly, r.ccm.Volumes = r.file.GitOps.Managed, r.resolved.Storage != nil
	if desired.Endpoint.Floating() {
		r.ccm.FloatingNetworkID = desired.External.ID
	}
	trial, err := r.trialInput()
	if err != nil {
		return err
	}
	host, err := machineconfig.ControlPlaneHost(trial)
	if err != nil {
		return err
	}
	r.ccm.KubePrism, r.ccm.Env = host.KubePrism, host.Proxy
	if wanted.Kustomize != "" {
		r.ccm.Kustomize = r.file.Resolve(wanted.Kustomize)
	}
	if r.ccm.Chart = wanted.Chart; wanted.Chart != "" && exists(r.file.Resolve(wanted.Chart)) {
		r.ccm.Chart = r.file.Resolve(wanted.Chart)
	}
	if wanted.CredentialCloud != "" {
		if r.ccm.Credential, err = r.Target.LoadLogin(wanted.CredentialCloud, r.Observed.Region); err != nil {
			return fmt.Errorf("%s: %w", r.file.Locate("ccm.credentialCloud"), err)
		}
	}
	return nil
}

// ccmOptions adds what only exists once the cluster does.
func (r *releases) ccmOptions() ccm.Options {
	options := r.ccm
	options.ClusterName, options.SubnetID = r.Observed.Owner.CloudName(), r.Observed.SubnetID()
	if r.Observed.SerialOctavia() {
		options.Values = withSerialCalls(options.Values)
	}
	return options
}

// withSerialCalls has the CCM build its load balancers piece by piece, unless
// the user says otherwise. Where Octavia leaves nested parts pending, it could
// never change their members.
func withSerialCalls(values map[string]any) map[string]any {
	serial := map[string]any{"cloudConfig": map[string]any{"loadBalancer": map[string]any{"provider-requires-serial-api-calls": true}}}
	return overlay(serial, values)
}

// overlay lays top over base, which it changes.
func overlay(base, top map[string]any) map[string]any {
	for key, value := range top {
		below, isTable := base[key].(map[string]any)
		if above, ok := value.(map[string]any); isTable && (ok || value == nil) {
			value = overlay(below, above)
		}
		base[key] = value
	}
	return base
}

func (r *releases) checkCCM(ctx context.Context, warn warn) error {
	if err := r.prepareCCM(); err != nil || r.Observed.Bootstrap().Done {
		return err // A running cluster may hold a credential already, and is asked itself.
	}
	options := r.ccmOptions()
	options.Report = func(event progress.Event) { warn(event.Detail) }
	return ccm.Check(ctx, r.Observed.Session, options)
}

// rehearseCCM comes before the first step, so that a login which cannot give the cluster a fitting credential builds nothing.
func (r *releases) rehearseCCM(ctx context.Context) error {
	var kubeClient *kube.Client
	switch {
	case r.restore != nil:
	case !r.Intent.reaches(Installed):
		return nil
	case r.ccmChange != "":
		var err error
		if kubeClient, err = r.observedCluster().Kube(ctx); err != nil {
			return err
		}
	case r.Observed.Bootstrap().Done:
		return nil
	}
	return ccm.Rehearse(ctx, kubeClient, r.Observed.Session, r.ccmOptions())
}

func (r *releases) planCCM() {
	step := graph.Step{ID: stepCCM, Action: graph.Update, Kind: "cloud controller manager", Detail: r.ccmChange, After: []graph.Key{steps.API}}
	switch {
	case r.kubernetesErr() != nil:
		step.Detail = "if need be, once the cluster answers"
	case !r.answered:
		step.Action = graph.Create
		step.Detail, _ = ccm.Image(r.resolved.Desired.Versions.Kubernetes)
	case r.ccmChange == "":
		// Install then only sees it running. With a change it does not wait, as new nodes need the CCM.
		step.Action, step.After = graph.Wait, append(step.After, roll.Step)
	}
	running := r.ccm.KubernetesVersion
	step.Run = r.installCCM(running)
	r.graph.Add(step)
	if !r.running() || r.ccm.SecretOnly {
		return
	}
	now, _ := ccm.Image(running)
	if next, _ := ccm.Image(r.decision.KubernetesVersion()); next != now {
		r.graph.Add(graph.Step{
			ID: stepCCMFollows, Action: graph.Update, Kind: "cloud controller manager", Name: "for Kubernetes " + r.decision.KubernetesVersion(),
			Detail: next, After: []graph.Key{step.ID, roll.Step}, Run: r.installCCM(r.decision.KubernetesVersion()),
		})
	}
}

func (r *releases) installCCM(version string) func(context.Context, *progress.Task) error {
	return r.connect().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
		options := r.ccmOptions()
		options.SubnetID, options.KubernetesVersion = r.layout.SubnetID, version
		if r.layout.SerialOctavia() {
			options.Values = withSerialCalls(options.Values)
		}
		return ccm.Install(ctx, kubeClient, r.Observed.Session, options, task)
	})
}

// CCMOptions returns what Up would install the CCM with.
func (c *Cluster) CCMOptions(ctx context.Context) (ccm.Options, error) {
	r, err := c.resolved(ctx)
	if err != nil {
		return ccm.Options{}, err
	}
	return r.ccmOptions(), nil
}

// resolved reads as much of a cluster that exists as its releases depend on.
func (c *Cluster) resolved(ctx context.Context) (*releases, error) {
	folder, observed, err := c.Existing(ctx)
	if err != nil {
		return nil, err
	}
	b := newBasis(Input{Target: c.Target, Identity: IdentityOf(folder, observed), Observed: observed})
	// Findings about machines do not concern the releases.
	if err := b.preflight(ctx, infra.Membership{}); b.resolved.Desired == nil {
		return nil, err
	}
	r := newReleases(b)
	return r, r.prepareCCM()
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
