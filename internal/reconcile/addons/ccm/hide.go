package ccm

import (
	"context"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
)

// hide takes the secrets out of a rendered manifest. The login is only in the Secret, and is not
// looked for elsewhere: a password such as "openstack" would show by the names that it blanks.
func (s *setup) hide(ctx context.Context, c *credential, kubernetesVersion, manifest string) (string, error) {
	_, chart, err := s.build(c, kubernetesVersion)
	if err != nil {
		return "", err
	}
	byUser, err := chart.ByUser(ctx, kubernetesVersion, s.options.Values)
	if err != nil {
		return "", err
	}
	return helm.Hide(manifest, redact.New(redact.Find(s.options.Values)...).With(s.options.Secrets...), byUser)
}
