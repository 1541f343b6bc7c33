package scale

import (
	"context"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/test/must"
)

// labelled is an API server whose objects all have these labels.
type labelled struct {
	client.Reader
	labels map[string]string
}

func (l labelled) Get(_ context.Context, _ client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	object.SetLabels(l.labels)
	return nil
}

func TestCRDOfAnotherInstallationIsRefused(t *testing.T) {
	crd := &unstructured.Unstructured{}
	crd.SetName("nodepools.karpenter.sh")
	must.Succeed(t, checkCRDOwner(t.Context(), labelled{labels: map[string]string{keys.Managed: "true"}}, crd))
	must.Fail(t, checkCRDOwner(t.Context(), labelled{}, crd), "another installation", "kubectl label crd nodepools.karpenter.sh")
}
