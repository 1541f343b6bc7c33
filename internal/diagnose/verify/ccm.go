package verify

import (
	"context"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/cluster/health"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// ccmState is what the checks need to know of the cloud controller manager.
type ccmState struct {
	// fault is nil if it works.
	fault            *pendingFinding
	loadBalancingOff bool
}

func readCCM(ctx context.Context, kubeClient *kube.Client) (ccmState, error) {
	state, err := ccm.Status(ctx, kubeClient)
	if err != nil {
		return ccmState{}, err
	}
	facts := ccm.Facts(state)
	if !state.Installed {
		facts.Leading = cluster.Probe(cluster.CCMLeads(ctx, kubeClient, 0))
		if facts.Leading.Err != nil {
			return ccmState{}, facts.Leading.Err
		}
	}
	return ccmState{fault: analyzeCCM(facts), loadBalancingOff: state.LoadBalancing != nil && !state.LoadBalancing.Enabled}, nil
}

// analyzeCCM gives the health rule's finding the time in which it may mend itself.
func analyzeCCM(facts cluster.CCM) *pendingFinding {
	finding := health.CCM(facts)
	switch {
	case finding == nil:
		return nil
	case finding.Code == api.NoCCM:
		return &pendingFinding{*finding, noGrace}
	case facts.Pods == 0:
		return &pendingFinding{*finding, time.Minute}
	case facts.PodProblem != "":
		// On a young cluster a CCM may crash once or twice, until the API server and DNS answer.
		return &pendingFinding{*finding, 30 * time.Second}
	}
	return &pendingFinding{*finding, untilTimeout}
}

// CheckCCM returns nil only if a cloud controller manager is seen at work.
func CheckCCM(ctx context.Context, kubeClient *kube.Client) (*api.Finding, error) {
	state, err := ccm.Status(ctx, kubeClient)
	if err != nil {
		return nil, err
	}
	facts := ccm.Facts(state)
	facts.Leading = cluster.Probe(cluster.CCMLeads(ctx, kubeClient, 0))
	if facts.Leading.Err != nil {
		return nil, facts.Leading.Err
	}
	return health.CCM(facts), nil
}
