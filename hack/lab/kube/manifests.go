package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const proxyName = "kube-proxy"

// ProxyManifest returns the one workload among Talos's manifests that the lab has, or nils if the config turns it off.
func ProxyManifest(cfg config.Config) (*corev1.ServiceAccount, *appsv1.DaemonSet) {
	if !cfg.Cluster().Proxy().Enabled() {
		return nil, nil
	}
	var arguments []string
	for name, values := range cfg.Cluster().Proxy().ExtraArgs() {
		for _, value := range values {
			arguments = append(arguments, "--"+name+"="+value)
		}
	}
	slices.Sort(arguments)
	labels := map[string]string{"tier": "node", "k8s-app": proxyName}
	meta := metav1.ObjectMeta{Name: proxyName, Namespace: metav1.NamespaceSystem, Labels: labels}
	account := &corev1.ServiceAccount{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"}, ObjectMeta: meta}
	return account, &appsv1.DaemonSet{
		TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "DaemonSet"}, ObjectMeta: meta,
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
				HostNetwork: true, ServiceAccountName: proxyName, AutomountServiceAccountToken: new(false),
				Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
				Containers:  []corev1.Container{{Name: proxyName, Image: cfg.Cluster().Proxy().Image(), Args: arguments}},
			}},
		},
	}
}

// createManifests leaves alone what exists, and applies the rest with its inventory's annotation, as Talos does from 1.13.
func (c *ControlPlane) createManifests() error {
	if err := c.createInClusterKubeconfig(); err != nil {
		return err
	}
	account, daemons := ProxyManifest(c.config())
	if account == nil {
		return nil
	}
	return errors.Join(
		applyOnce(c.ctx, c.admin.CoreV1().ServiceAccounts(account.Namespace), account),
		applyOnce(c.ctx, c.admin.AppsV1().DaemonSets(daemons.Namespace), daemons))
}

// createInClusterKubeconfig has only the server of the kubeconfig that Talos gives to kube-proxy.
func (c *ControlPlane) createInClusterKubeconfig() error {
	server := c.config().Cluster().Endpoint().String()
	if prism := c.config().Machine().Features().KubePrism(); prism.Enabled() {
		server = fmt.Sprint("https://127.0.0.1:", prism.Port())
	}
	_, err := c.admin.CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(c.ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "kubeconfig-in-cluster"},
		Data:       map[string]string{"kubeconfig": "clusters:\n- name: local\n  cluster:\n    server: " + server + "\n"},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

type applier[T any] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)
}

func applyOnce[T metav1.Object](ctx context.Context, client applier[T], object T) error {
	if _, err := client.Get(ctx, object.GetName(), metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	object.SetAnnotations(map[string]string{"config.k8s.io/owning-inventory": "talos-bootstrap-manifests-inventory"})
	text, err := json.Marshal(object)
	if err == nil {
		_, err = client.Patch(ctx, object.GetName(), types.ApplyPatchType, text, metav1.PatchOptions{FieldManager: "talos"})
	}
	return err
}
