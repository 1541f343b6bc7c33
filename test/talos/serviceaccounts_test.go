//go:build linux

package talos

import (
	"context"
	"io"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/test/must"
)

const accessPatch = "machine: {features: {kubernetesTalosAPIAccess: {enabled: true, allowedRoles: [os:etcd:backup], allowedKubernetesNamespaces: [default]}}}"

// serviceAccounts is how the controller comes by the role that takes snapshots, and what that role may do.
func serviceAccounts(c *cluster) {
	ctx := c.Context()
	config := must.Get(clientcmd.BuildConfigFromFlags("", c.Path(".openstack-talos/demo/kubeconfig")))(c)
	accounts := dynamic.NewForConfigOrDie(config).Resource(schema.GroupVersionResource{Group: "talos.dev", Version: "v1alpha1", Resource: "serviceaccounts"})
	// apply returns why Talos refuses the account, if it has.
	apply := func(namespace, name, role string) func(context.Context) (string, error) {
		return func(ctx context.Context) (string, error) {
			account, err := accounts.Namespace(namespace).Apply(ctx, name, &unstructured.Unstructured{Object: map[string]any{
				"apiVersion": "talos.dev/v1alpha1", "kind": "ServiceAccount", "metadata": map[string]any{"name": name}, "spec": map[string]any{"roles": []any{role}},
			}}, metav1.ApplyOptions{FieldManager: "contract"})
			if err != nil {
				return "", err
			}
			reason, _, err := unstructured.NestedString(account.Object, "status", "failureReason")
			return reason, err
		}
	}
	is := func(want string) func(string) bool { return func(got string) bool { return got == want } }
	err := errorOf(apply("default", "backup", "os:etcd:backup")(ctx))
	c.expect(apierrors.IsNotFound(err), "a ServiceAccount without the feature: got %v, want NotFound", err)

	c.Must(c.plane.ApplyConfig(ctx, c.patched(c.plane, accessPatch)))
	await(c, "the kind", apply("default", "backup", "os:etcd:backup"), is(""))
	await(c, "a refused role", apply("default", "admin", "os:admin"), is("Roles not allowed: [os:admin]"))
	await(c, "a refused namespace", apply("kube-public", "backup", "os:etcd:backup"), is("Namespace is not allowed: kube-public"))
	secrets := clientset.NewForConfigOrDie(config).CoreV1().Secrets("default")
	secret := await(c, "the Secret", func(ctx context.Context) (*corev1.Secret, error) {
		return secrets.Get(ctx, "backup", metav1.GetOptions{})
	},
		func(*corev1.Secret) bool { return true })
	c.expect(apierrors.IsNotFound(errorOf(secrets.Get(ctx, "admin", metav1.GetOptions{}))), "a refused account has a Secret")

	options := talos.Options{Talosconfig: secret.Data["config"], Endpoints: c.talosClient.Raw().GetEndpoints(), ServerName: "talos.default"}
	limited := must.Get(talos.Connect(ctx, options))(c)
	defer limited.Close()
	await(c, "the members", limited.EtcdMembers, func(members []*machine.EtcdMember) bool { return len(members) == 1 })
	as := *c
	as.plane.Node = limited.Node(c.plane.address)
	c.expect(must.Get(as.plane.EtcdStatus(ctx))(c).GetLeader() != 0, "etcd has no leader")
	download(&as, func(ctx context.Context, api *client.Client) (io.ReadCloser, error) {
		return api.EtcdSnapshot(ctx, &machine.EtcdSnapshotRequest{})
	})
	c.refused(errorOf(as.plane.Version(ctx)), codes.PermissionDenied, "not authorized")
	c.refused(errorOf(as.plane.Services(ctx)), codes.PermissionDenied, "not authorized")
	c.refused(errorOf(as.plane.Config(ctx)), codes.PermissionDenied, "not authorized")
}
