package backups

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/role"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/release"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/talos"
)

const (
	// issueTimeout is how long Talos gets to fill the Secret of a new ServiceAccount.
	issueTimeout = time.Minute
	// serverName is in the certificate of every control plane that allows ServiceAccounts, whatever address leads to it.
	serverName = constants.KubernetesTalosAPIServiceName + "." + constants.KubernetesTalosAPIServiceNamespace
)

func talosAccounts(objects dynamic.Interface) dynamic.ResourceInterface {
	return objects.Resource(schema.GroupVersionResource{
		Group: constants.ServiceAccountResourceGroup, Version: constants.ServiceAccountResourceVersion, Resource: constants.ServiceAccountResourcePlural,
	}).Namespace(controllerconfig.Namespace)
}

// connectTalos returns a client with the role os:etcd:backup. Its certificate lasts some hours, so no client is kept.
func (s *scheduler) connectTalos(ctx context.Context) (*talos.Client, error) {
	options := talos.Options{ServerName: serverName, Endpoints: s.cluster.TalosEndpoints}
	err := wait.For(ctx, "Talos to issue a certificate", issueTimeout, func(ctx context.Context) (pending string, err error) {
		options.Talosconfig, pending, err = s.talosconfig(ctx)
		return pending, err
	})
	if err == nil && len(options.Endpoints) == 0 {
		options.Endpoints, err = s.controlPlaneAddresses(ctx)
	}
	if err != nil {
		return nil, err
	}
	return talos.Connect(ctx, options)
}

// talosconfig applies the ServiceAccount, and returns what Talos has issued for it, or else why there is nothing yet.
func (s *scheduler) talosconfig(ctx context.Context) (text []byte, pending string, err error) {
	account, err := s.accounts.Apply(ctx, controllerconfig.TalosSecret, &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": constants.ServiceAccountResourceGroup + "/" + constants.ServiceAccountResourceVersion,
		"kind":       constants.ServiceAccountResourceKind,
		"metadata":   map[string]any{"name": controllerconfig.TalosSecret},
		"spec":       map[string]any{"roles": []any{string(role.EtcdBackup)}},
	}}, metav1.ApplyOptions{FieldManager: release.Controller, Force: true})
	if apierrors.IsNotFound(err) {
		return nil, "no control plane has machine.features.kubernetesTalosAPIAccess, which `up` sets", nil
	} else if err != nil {
		pending, err = kube.Pending(fmt.Errorf("applying Talos's ServiceAccount: %w", err))
		return nil, pending, err
	}
	if reason, _, _ := unstructured.NestedString(account.Object, "status", "failureReason"); reason != "" {
		return nil, "Talos refuses the ServiceAccount: " + reason, nil
	}
	secret, err := s.cluster.Secret(ctx, controllerconfig.TalosSecret)
	if apierrors.IsNotFound(err) {
		return nil, "the ServiceAccount has no Secret", nil
	}
	return secret.Data[constants.TalosconfigFilename], "", err
}

// controlPlaneAddresses take the place of Talos's Service, whose name only the cluster's DNS knows.
func (s *scheduler) controlPlaneAddresses(ctx context.Context) (addresses []string, _ error) {
	nodes, err := s.cluster.Kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: constants.LabelNodeRoleControlPlane})
	if err != nil {
		return nil, fmt.Errorf("listing the control planes: %w", err)
	}
	for _, node := range nodes.Items {
		if own := kube.InternalIPs(node); len(own) > 0 {
			addresses = append(addresses, own[0])
		}
	}
	if len(addresses) == 0 {
		return nil, errors.New("no Node of a control plane has an address")
	}
	return addresses, nil
}
