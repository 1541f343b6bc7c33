package verify

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

const ccmSubject = "cloud controller manager"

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
	if !state.Installed {
		if leading, err := leaseIsRenewed(ctx, kubeClient); leading || err != nil {
			return ccmState{}, err
		}
	}
	return ccmState{fault: analyzeCCM(state), loadBalancingOff: state.LoadBalancing != nil && !state.LoadBalancing.Enabled}, nil
}

func analyzeCCM(state *ccm.State) *pendingFinding {
	const look = "Run `kubectl openstack-talos ccm status`, mend the cause, and run `ccm install` again."
	switch {
	case !state.Installed:
		return pendingFor(noGrace, ccmSubject, api.NoCCM, "none is installed, so nothing sets ProviderIDs or makes load balancers").
			next("Run `kubectl openstack-talos ccm install`. Do not remove the nodes' uninitialized taint by hand.")
	case state.Ready > 0:
		return nil
	case len(state.Pods) == 0:
		return pendingFor(time.Minute, ccmSubject, api.CCMFailing, "%s has no pods", state.Workload).next(look)
	}
	for _, pod := range state.Pods {
		// On a young cluster a CCM may crash once or twice, until the API server and DNS answer.
		if pod.Problem != "" {
			return pendingFor(30*time.Second, ccmSubject, api.CCMFailing, "pod %s %s", pod.Name, pod.Problem).next(look)
		}
	}
	return pendingFor(untilTimeout, ccmSubject, api.CCMFailing, "no pod of %s is ready yet", state.Workload).next(look)
}

// leaseIsRenewed reports whether some CCM is leading, wherever it runs: a
// hosted control plane keeps it outside the cluster. A CCM logs in to the cloud
// before it takes the lease, and renews it every two seconds.
func leaseIsRenewed(ctx context.Context, kubeClient *kube.Client) (bool, error) {
	var first *metav1.MicroTime
	err := wait.For(ctx, "the lease", 6*time.Second, func(ctx context.Context) (string, error) {
		lease, err := kubeClient.Clientset.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, "cloud-controller-manager", metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		if first == nil {
			first = lease.Spec.RenewTime
		}
		if first.Equal(lease.Spec.RenewTime) {
			return "not renewed", nil
		}
		return "", nil
	})
	switch {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case apierrors.IsNotFound(err) || wait.IsTimeout(err):
		return false, nil
	case err != nil:
		return false, fmt.Errorf("reading the CCM's lease: %w", err)
	}
	return true, nil
}

// CheckCCM returns nil only if a cloud controller manager is seen at work. A
// ready pod is not enough: without a probe, one that cannot log in looks ready
// between its crashes.
func CheckCCM(ctx context.Context, kubeClient *kube.Client) (*api.Finding, error) {
	state, err := ccm.Status(ctx, kubeClient)
	if err != nil {
		return nil, err
	}
	if leading, err := leaseIsRenewed(ctx, kubeClient); leading || err != nil {
		return nil, err
	}
	fault := analyzeCCM(state)
	if fault == nil {
		fault = pendingFor(noGrace, ccmSubject, api.CCMFailing, "it runs, but does not renew the lease kube-system/cloud-controller-manager").
			next("Read its log, and see that leader election is on.")
	}
	return &fault.Finding, nil
}
