package ops

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/export"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/csi"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/releases"
)

// ExportGitOps describes the running cluster's releases for Flux or Argo CD. It changes nothing.
func (c *Cluster) ExportGitOps(ctx context.Context, opts export.GitOpsOptions) (*export.Tree, error) {
	installed, err := c.installed(ctx)
	if err != nil {
		return nil, err
	}
	opts.Fetch = helm.Fetch
	return export.GitOps(ctx, c.Spec, installed, opts)
}

// installed returns what Up gives the releases of a running cluster, also once another engine has them.
func (c *Cluster) installed(ctx context.Context) (installed export.Installed, err error) {
	if c.Spec.CCM.External {
		return installed, problem.Usage("%s: the export would hand the engine a second CCM", c.Spec.Locate("ccm.external")).
			Next("Uninstall the other one, remove the field and run `up` first.")
	}
	if err := addons.Check(c.Spec); err != nil {
		return installed, err
	}
	in, options, err := c.resolveReleases(ctx)
	if err != nil {
		return installed, err
	}
	installed = export.Installed{
		CCM: options, Addresses: releases.ObservedAddresses(in.Observed), Versions: map[string]string{}, Values: map[string]map[string]any{},
	}
	installed.Addresses.Ingress = in.Observed.IngressAddress()
	kubeClient, err := in.Target.Kube(ctx)
	if err != nil {
		return installed, err
	}
	for _, wanted := range append(addons.Resolve(c.Spec, installed.Addresses), addons.Release{Name: ccm.ReleaseName, Namespace: ccm.Namespace}) {
		found, err := helm.Find(kubeClient, wanted.Namespace, wanted.Name)
		if err != nil {
			return installed, problem.New("%w", err).Next("The export takes the versions that run, so the cluster must answer. `doctor` says why it does not.")
		}
		if found != nil {
			installed.Versions[wanted.Name] = found.ChartVersion
			installed.Values[wanted.Name] = found.Values()
			installed.ValuesInSecrets = append(installed.ValuesInSecrets, found.ValuesInSecrets()...)
		}
	}
	if storage := in.Resolved.Storage; storage != nil {
		installed.CSI, err = csi.Fit(ctx, kubeClient, csi.FromFile(c.Spec, options, storage.Zones))
	}
	return installed, err
}

// ExportCAPI describes a new cluster like the file's for Cluster API. It asks no cloud.
func (c *Cluster) ExportCAPI(ctx context.Context, opts export.CAPIOptions) (*export.Tree, error) {
	opts.Fetch = helm.Fetch
	return export.CAPI(ctx, c.Spec, opts)
}

// ExportKamaji is ExportCAPI with a control plane hosted by Kamaji.
func (c *Cluster) ExportKamaji(ctx context.Context, opts export.KamajiOptions) (*export.Tree, error) {
	opts.Fetch = helm.Fetch
	return export.Kamaji(ctx, c.Spec, opts)
}
