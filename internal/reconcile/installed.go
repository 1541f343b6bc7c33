package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/export"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Installed returns what Up gives the releases of a running cluster, also once another engine has them. It writes nothing.
func (c *Cluster) Installed(ctx context.Context) (export.Installed, error) {
	if err := addons.Check(c.Spec); err != nil {
		return export.Installed{}, err
	}
	r, err := c.resolved(ctx)
	if err != nil {
		return export.Installed{}, err
	}
	installed := export.Installed{CCM: r.ccmOptions(), Addresses: r.seenAddresses(), Versions: map[string]string{}, Values: map[string]map[string]any{}}
	installed.Addresses.Ingress = r.Observed.IngressAddress()
	kubeClient, err := c.Via(cluster.Route{Secrets: r.Store.Secrets, Public: r.Observed.PublicAddress()}).Kube(ctx)
	if err != nil {
		return installed, err
	}
	for _, wanted := range append(addons.Resolve(c.Spec, installed.Addresses), addons.Release{Name: ccm.ReleaseName, Namespace: ccm.Namespace}) {
		found, err := helm.Find(kubeClient, wanted.Namespace, wanted.Name)
		if err != nil {
			return installed, problem.New("%w", err).Next("The export takes the versions that run, so the cluster must answer. `doctor` says why it does not.")
		} else if found != nil {
			installed.Versions[wanted.Name] = found.ChartVersion
			installed.Values[wanted.Name] = found.Values()
			installed.Landed = append(installed.Landed, found.Landed()...)
		}
	}
	if r.resolved.Storage != nil {
		installed.CSI, err = fitCSI(ctx, kubeClient, r.csiOptions())
	}
	return installed, err
}

// fitCSI returns nil if the cluster has another tool's driver, and leaves another default class its place.
func fitCSI(ctx context.Context, kubeClient *kube.Client, options csi.Options) (*csi.Options, error) {
	storage := kubeClient.Clientset.StorageV1()
	driver, err := storage.CSIDrivers().Get(ctx, csi.Driver, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		return nil, fmt.Errorf("reading CSIDriver %s: %w", csi.Driver, err)
	case driver.Annotations["meta.helm.sh/release-name"] != csi.ReleaseName && !strings.HasPrefix(driver.Annotations["argocd.argoproj.io/tracking-id"], csi.ReleaseName+":"):
		return nil, nil
	}
	classes, err := storage.StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing StorageClasses: %w", err)
	}
	options.NotDefault = slices.ContainsFunc(classes.Items, func(class storagev1.StorageClass) bool {
		return csi.IsDefault(class) && class.Name != spec.DefaultStorageClass
	})
	return &options, nil
}
