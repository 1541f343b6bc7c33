package kube

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/siderolabs/talos/pkg/machinery/config/config"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/openstack-talos/openstack-talos/hack/lab/pki"
)

// talosAccountCRD has no status subresource, like Talos's.
const talosAccountCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: serviceaccounts.talos.dev}
spec:
  group: talos.dev
  scope: Namespaced
  names: {kind: ServiceAccount, plural: serviceaccounts}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {roles: {type: array, items: {type: string}}}}
            status: {type: object, properties: {failureReason: {type: string}}}`

// serveTalosAccounts is machine.features.kubernetesTalosAPIAccess: while that is on, there is a CRD, and each of its
// objects that the config allows has a Secret with a talosconfig. The lab has no Service talos.default.
func (c *ControlPlane) serveTalosAccounts() {
	transport := c.transport(c.open, pki.Subject{Name: "admin", Groups: []string{"system:masters"}})
	client := dynamic.NewForConfigOrDie(&rest.Config{Host: "https://localhost", QPS: -1, Transport: transport})
	crds := client.Resource(schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"})
	accounts := client.Resource(schema.GroupVersionResource{Group: "talos.dev", Version: "v1alpha1", Resource: "serviceaccounts"})
	// What fails in one round is done in the next.
	for sleep(c.ctx, 500*time.Millisecond) {
		machine := c.config().Machine()
		if !machine.Features().KubernetesTalosAPIAccess().Enabled() {
			continue
		}
		list, err := accounts.List(c.ctx, metav1.ListOptions{})
		if apierrors.IsNotFound(err) {
			_, _ = crds.Patch(c.ctx, "serviceaccounts.talos.dev", types.ApplyPatchType, []byte(talosAccountCRD), metav1.PatchOptions{FieldManager: "talos"})
		}
		if err != nil {
			continue
		}
		for _, account := range list.Items {
			refusal, err := c.serveTalosAccount(machine, &account)
			recorded, _, _ := unstructured.NestedString(account.Object, "status", "failureReason")
			if err == nil && refusal != recorded {
				account.Object["status"] = map[string]any{"failureReason": refusal}
				_, _ = accounts.Namespace(account.GetNamespace()).Update(c.ctx, &account, metav1.UpdateOptions{})
			}
		}
	}
}

// serveTalosAccount writes the account's Secret, or says why it gets none.
func (c *ControlPlane) serveTalosAccount(machine config.MachineConfig, account *unstructured.Unstructured) (refusal string, err error) {
	secrets := c.admin.CoreV1().Secrets(account.GetNamespace())
	secret, err := secrets.Get(c.ctx, account.GetName(), metav1.GetOptions{})
	exists := err == nil
	access, ca := machine.Features().KubernetesTalosAPIAccess(), machine.Security().IssuingCA()
	roles, hasRoles, _ := unstructured.NestedStringSlice(account.Object, "spec", "roles")
	forbidden := slices.DeleteFunc(slices.Clone(roles), func(role string) bool { return slices.Contains(access.AllowedRoles(), role) })
	switch {
	case !exists && !apierrors.IsNotFound(err):
		return "", err
	case exists && !metav1.IsControlledBy(secret, account):
		return fmt.Sprintf("Secret already exists and is not managed by controller: %s/%s", secret.Namespace, secret.Name), nil
	case !hasRoles:
		return "Roles not found", nil
	case !slices.Contains(access.AllowedKubernetesNamespaces(), account.GetNamespace()):
		return "Namespace is not allowed: " + account.GetNamespace(), nil
	case len(forbidden) > 0:
		return fmt.Sprintf("Roles not allowed: %v", forbidden), nil
	case exists && talosconfigIsCurrent(secret.Data["config"], ca, roles):
		return "", nil
	}
	pair, err := pki.Issue(ca, pki.Subject{Groups: roles, Life: 6 * time.Hour})
	if err != nil {
		return "", err
	}
	text, err := clientconfig.NewConfig("default", []string{"talos.default"}, ca.Crt, pair).Bytes()
	if err != nil {
		return "", err
	}
	secret = &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name: account.GetName(), OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(account, account.GroupVersionKind())},
		},
		Data: map[string][]byte{"config": text},
	}
	if exists {
		_, err = secrets.Update(c.ctx, secret, metav1.UpdateOptions{})
	} else {
		_, err = secrets.Create(c.ctx, secret, metav1.CreateOptions{})
	}
	return "", err
}

// talosconfigIsCurrent reports whether a talosconfig is of that CA, has those roles, and lasts another hour.
func talosconfigIsCurrent(text []byte, ca *pki.Pair, roles []string) bool {
	parsed, err := clientconfig.FromBytes(text)
	if err != nil || parsed.Contexts[parsed.Context] == nil {
		return false
	}
	trusted, caErr := base64.StdEncoding.DecodeString(parsed.Contexts[parsed.Context].CA)
	own, ownErr := base64.StdEncoding.DecodeString(parsed.Contexts[parsed.Context].Crt)
	block, _ := pem.Decode(own)
	if errors.Join(caErr, ownErr) != nil || block == nil || !bytes.Equal(trusted, ca.Crt) {
		return false
	}
	certificate, err := x509.ParseCertificate(block.Bytes)
	return err == nil && time.Until(certificate.NotAfter) > time.Hour &&
		slices.Equal(slices.Sorted(slices.Values(certificate.Subject.Organization)), slices.Sorted(slices.Values(roles)))
}
