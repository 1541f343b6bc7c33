package cluster

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/kube"
)

// leaseWatch is three of the periods at which a leader renews its lease.
const leaseWatch = 6 * time.Second

// CCM is what the health rules know of the cloud controller manager.
type CCM struct {
	// Workload names what runs it. It is "" if the cluster holds none.
	Workload    string
	Pods, Ready int
	// PodProblem says why one of its pods does not run, or is "".
	PodProblem string
	// Leading says that some CCM renews the lease.
	Leading Probed[bool]
}

// CCMLeads reports whether some CCM is leading, wherever it runs: a hosted control plane keeps it
// outside the cluster. A CCM logs in to the cloud before it takes the lease, and renews it every
// two seconds. A renewal within recent of this machine's clock counts without a wait for the next.
func CCMLeads(ctx context.Context, kubeClient *kube.Client, recent time.Duration) (bool, error) {
	leading, err := leads(ctx, kubeClient, metav1.NamespaceSystem, "cloud-controller-manager", recent)
	if err != nil && ctx.Err() == nil {
		err = fmt.Errorf("reading the CCM's lease: %w", err)
	}
	return leading, err
}

// leads reports whether a leader's lease was renewed within recent of this machine's clock, or is renewed while it is watched.
func leads(ctx context.Context, kubeClient *kube.Client, namespace, name string, recent time.Duration) (bool, error) {
	leases := kubeClient.CoordinationV1().Leases(namespace)
	var first *metav1.MicroTime
	err := wait.For(ctx, "the lease", leaseWatch, func(ctx context.Context) (string, error) {
		lease, err := leases.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		renewed := lease.Spec.RenewTime
		if first == nil {
			first = renewed
		}
		if !first.Equal(renewed) || renewed != nil && time.Since(renewed.Time).Abs() < recent {
			return "", nil
		}
		return "not renewed", nil
	})
	switch {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case apierrors.IsNotFound(err) || wait.IsTimeout(err):
		return false, nil
	}
	return err == nil, err
}
