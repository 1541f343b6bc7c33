package scale

import (
	"context"
	"flag"

	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// Options returns a function that puts Karpenter's options into a context, without which its controllers panic.
// They are Karpenter's defaults, which its environment variables change, such as BATCH_IDLE_DURATION.
func Options(featureGates string) (func(context.Context) context.Context, error) {
	chosen := &options.Options{}
	flags := &options.FlagSet{FlagSet: flag.NewFlagSet("karpenter", flag.ContinueOnError)}
	chosen.AddFlags(flags)
	if err := chosen.Parse(flags, "--feature-gates="+featureGates); err != nil {
		return nil, problem.New("Karpenter refuses its options: %v", err).Next("Write --feature-gates as NAME=true,NAME=false.")
	}
	if chosen.FeatureGates.NodeRepair {
		return nil, problem.New("the feature gate NodeRepair would delete nodes with local data").Next("Set repair.enabled in cluster.yaml.")
	}
	// These metrics keep dozens of series for each pod, node and claim, which would take most of the memory.
	chosen.DisableClusterStateObservability = true
	return chosen.ToContext, nil
}
