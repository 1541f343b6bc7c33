package ops

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/export"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
)

// ExportGitOps describes the running cluster's releases for Flux or Argo CD. It changes nothing.
func (c *Cluster) ExportGitOps(ctx context.Context, opts export.GitOpsOptions) (*export.Tree, error) {
	installed, err := c.Installed(ctx)
	if err != nil {
		return nil, err
	}
	opts.Fetch = helm.Fetch
	return export.GitOps(ctx, c.Spec, installed, opts)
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
