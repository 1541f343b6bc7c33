package csi

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
)

// Present reports whether the cluster has a Cinder CSI driver, and whether that is our release.
func Present(ctx context.Context, kubeClient *kube.Client) (present, ours bool, err error) {
	driver, err := readDriver(ctx, kubeClient)
	if driver == nil {
		return false, false, err
	}
	release, err := helm.Find(kubeClient, Namespace, ReleaseName)
	return true, release != nil && release.Ours, err
}
