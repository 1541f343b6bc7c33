package reconcile

import (
	"context"
	"fmt"
	"os"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/openstack/image"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/preflight"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
)

var (
	stepCCM        = graph.NewKey("ccm")
	stepCCMFollows = graph.NewKey("ccm follows")
)

// prepareCCM fills in the options that the file and the preflight settle.
func (r *run) prepareCCM() (err error) {
	desired, wanted := r.resolved.Desired, r.Spec.CCM
	r.ccm = ccm.Options{
		Provider: r.resolved.Provider, NoLoadBalancers: r.resolved.Provider == "", InternalOnly: !desired.Endpoint.Floating(),
		AllowPassword: wanted.AllowPassword, Values: wanted.Values, Secrets: r.Spec.Secrets(), KubernetesVersion: desired.Versions.Kubernetes,
	}
	r.ccm.NewCredential = r.restored != nil && r.restored.NewCredential
	r.ccm.SecretOnly, r.ccm.Volumes = r.Spec.GitOps.Managed, r.resolved.Storage != nil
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
		r.ccm.Kustomize = r.Spec.Resolve(wanted.Kustomize)
	}
	if r.ccm.Chart = wanted.Chart; wanted.Chart != "" && exists(r.Spec.Resolve(wanted.Chart)) {
		r.ccm.Chart = r.Spec.Resolve(wanted.Chart)
	}
	if wanted.CredentialCloud != "" {
		if r.ccm.Credential, err = r.LoadLogin(wanted.CredentialCloud, r.observed.Region); err != nil {
			return fmt.Errorf("%s: %w", r.Spec.Locate("ccm.credentialCloud"), err)
		}
	}
	return nil
}

// ccmOptions adds what only exists once the cluster does.
func (r *run) ccmOptions() ccm.Options {
	options := r.ccm
	options.ClusterName, options.SubnetID = r.observed.Owner.CloudName(), r.observed.SubnetID()
	if r.observed.SerialOctavia() {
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

func (r *run) checkCCM(ctx context.Context, warnings *[]string) error {
	if err := r.prepareCCM(); err != nil || r.observed.Bootstrap().Done {
		return err // A running cluster may hold a credential already, and is asked itself.
	}
	options := r.ccmOptions()
	options.Report = func(event progress.Event) { *warnings = append(*warnings, event.Detail) }
	return ccm.Check(ctx, r.observed.Session, options)
}

// rehearseCCM comes before the first step, so that a login which cannot give the cluster a fitting credential builds nothing.
func (r *run) rehearseCCM(ctx context.Context) error {
	var kubeClient *kube.Client
	switch {
	case r.recovery != nil:
	case r.opts.Until > Installed:
		return nil
	case r.found.ccmChange != "":
		var err error
		if kubeClient, err = r.Via(cluster.Route{Secrets: r.secrets, Public: r.observed.PublicAddress()}).Kube(ctx); err != nil {
			return err
		}
	case r.observed.Bootstrap().Done:
		return nil
	}
	return ccm.Rehearse(ctx, kubeClient, r.observed.Session, r.ccmOptions())
}

func (r *run) planCCM() {
	step := graph.Step{ID: stepCCM, Action: graph.Update, Kind: "cloud controller manager", Detail: r.found.ccmChange, After: []graph.Key{steps.API}}
	switch {
	case r.found.unreachable != nil:
		step.Detail = "if need be, once the cluster answers"
	case !r.found.answered:
		step.Action = graph.Create
		step.Detail, _ = ccm.Image(r.resolved.Desired.Versions.Kubernetes)
	case r.found.ccmChange == "":
		// Install then only sees it running. With a change it does not wait, as new nodes need the CCM.
		step.Action, step.After = graph.Wait, append(step.After, roll.Step)
	}
	running := r.ccm.KubernetesVersion
	step.Run = r.installCCM(running)
	r.graph.Add(step)
	if r.decision == nil || r.ccm.SecretOnly {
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

func (r *run) installCCM(version string) func(context.Context, *progress.Task) error {
	return r.steps().WithKube(func(ctx context.Context, task *progress.Task, kubeClient *kube.Client) error {
		options := r.ccmOptions()
		options.SubnetID, options.KubernetesVersion = r.layout.SubnetID, version
		if r.layout.SerialOctavia() {
			options.Values = withSerialCalls(options.Values)
		}
		return ccm.Install(ctx, kubeClient, r.observed.Session, options, task)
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
func (c *Cluster) resolved(ctx context.Context) (*run, error) {
	folder, observed, err := c.Existing(ctx)
	if err != nil {
		return nil, err
	}
	r := &run{Cluster: c, folder: folder, observed: observed}
	// Findings about machines do not concern the releases.
	if r.resolved, err = preflight.Resolve(ctx, observed, infra.Membership{}, c.Spec, image.FactoryURL(c.Options.Getenv)); r.resolved.Desired == nil {
		return nil, err
	}
	return r, r.prepareCCM()
}

// ExpectedNodes maps each Node's name to its server.
func ExpectedNodes(servers []infra.Server) map[string]string {
	expected := map[string]string{}
	for _, server := range servers {
		expected[server.NodeName()] = server.ID
	}
	return expected
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
