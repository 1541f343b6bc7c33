package helm

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/kube"
)

// Rollout says what a Deployment, DaemonSet or StatefulSet still lacks. It returns "" for any other kind.
func Rollout(ctx context.Context, kubeClient *kube.Client, kind, namespace, name string) (string, error) {
	o := object{Kind: kind}
	o.Metadata.Name = name
	return rollout(ctx, kubeClient, namespace, o)
}
