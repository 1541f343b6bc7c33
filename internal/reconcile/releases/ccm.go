package releases

import (
	"context"
	"fmt"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/roll"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/steps"
	"github.com/openstack-talos/openstack-talos/internal/talos/machineconfig"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

var (
	// CCMStep is done once the CCM runs.
	CCMStep        = graph.NewKey("ccm")
	stepCCMFollows = graph.NewKey("ccm follows")
)

// CCMOptions returns what the file, the cloud and the preflight settle. With an error they are as far as they go.
func (in Input) CCMOptions() (ccm.Options, error) {
	file, desired := in.Target.Spec, in.Resolved.Desired
	o := ccm.FromFile(file, desired.Versions.Kubernetes)
	o.ClusterName, o.VolumeOwner = in.Observed.CCMName(), in.Observed.Owner.CloudName()
	o.SubnetID = in.Observed.SubnetID()
	o.Provider = in.Resolved.Provider
	o.NoLoadBalancers = o.Provider == ""
	o.InternalOnly = !desired.Endpoint.Floating()
	o.Volumes = in.Resolved.Storage != nil
	o.NewCredential = in.Restore != nil && in.Restore.NewCredential
	if !o.InternalOnly {
		o.FloatingNetworkID = desired.External.ID
	}
	if in.Observed.SerialOctavia() {
		o = o.WithSerialCalls()
	}
	trial, err := in.Resolved.TrialInput(file)
	if err != nil {
		return o, err
	}
	host, err := machineconfig.ControlPlaneHost(trial)
	if err != nil {
		return o, err
	}
	o.KubePrism, o.Env = host.KubePrism, host.Proxy
	if entry := file.CCM.CredentialCloud; entry != "" {
		if o.Credential, err = in.Target.LoadLogin(entry, in.Observed.Region); err != nil {
			return o, fmt.Errorf("%s: %w", file.Locate("ccm.credentialCloud"), err)
		}
	}
	return o, nil
}

// external reports whether another tool runs the CCM.
func (s *Set) external() bool { return s.Target.Spec.CCM.External }

func (s *Set) checkCCM(ctx context.Context, warn func(...string)) (err error) {
	s.options, err = s.CCMOptions()
	if err == nil && s.external() && !s.Observed.Bootstrap().Done {
		warn("no CCM is installed for you, and the nodes stay tainted until one runs. Bring it under addons or in a patch")
	}
	if err != nil || s.external() || s.Observed.Bootstrap().Done {
		return err // A running cluster may hold a credential already, and is asked itself.
	}
	options := s.options
	options.Report = func(event api.Event) { warn(event.Detail) }
	return ccm.Check(ctx, s.Observed.Session, options)
}

// Rehearse comes before the first step, so that a login which cannot give the cluster a fitting credential builds nothing.
func (s *Set) Rehearse(ctx context.Context) error {
	changes := s.Install && !s.external() && (s.ccm.Action != "" || !s.Observed.Bootstrap().Done)
	if !changes && s.Restore == nil {
		return nil
	}
	return cloudconfig.Rehearse(ctx, s.client, s.Observed.Session, s.options.Desired)
}

func (s *Set) addCCM(g *graph.Graph, to steps.Cluster) {
	if s.external() {
		return
	}
	image, _ := ccm.Image(s.options.KubernetesVersion)
	step := s.ccm.Step(CCMStep, api.ResourceCCM, steps.API)
	step.Kind, step.Action, step.Run = "cloud controller manager", graph.Update, s.InstallCCM(to)
	switch {
	case s.unreachable:
		step.Detail = ifNeedBe
	case s.client == nil:
		step.Action, step.Detail = graph.Create, image
	case s.ccm.Action == "":
		// Install then only sees it running. With a change it does not wait, as new nodes need the CCM.
		step.Action, step.After = graph.Wait, append(step.After, roll.Step)
	}
	g.Add(step)
	if s.Decision == nil || s.options.SecretOnly {
		return
	}
	version := s.Decision.KubernetesVersion()
	if next, _ := ccm.Image(version); next != image {
		g.Add(graph.Step{
			ID: stepCCMFollows, Action: graph.Update, Resource: api.ResourceCCM, Operation: api.OperationUpgrade,
			Kind: step.Kind, Name: "for Kubernetes " + version, Subject: new(""),
			Detail: next, After: []graph.Key{CCMStep, roll.Step}, Run: s.installCCM(to, version),
		})
	}
}

// InstallCCM returns the work of CCMStep, which a restore adds by itself.
func (s *Set) InstallCCM(to steps.Cluster) steps.Run {
	return s.installCCM(to, s.options.KubernetesVersion)
}

func (s *Set) installCCM(to steps.Cluster, version string) steps.Run {
	return to.WithKube(func(ctx context.Context, task *progress.Task, client *kube.Client) error {
		options := s.options
		options.SubnetID, options.KubernetesVersion = to.Layout.SubnetID, version
		if to.Layout.SerialOctavia() {
			options = options.WithSerialCalls()
		}
		return ccm.Install(ctx, client, s.Observed.Session, options, task)
	})
}
