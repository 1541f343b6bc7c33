package cluster

import (
	"context"
	"errors"
	"path"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"

	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/kube"
)

// leaderSilence covers a restart of the controller, and a new process's wait for the lease of the old.
const leaderSilence = time.Minute

// Controller is what the cluster holds of openstack-talos-controller, without any of its secrets. Its pod is among the workloads.
type Controller struct {
	// Settings is the checksum of those that `up` has written, or "" if it has written none.
	Settings string `json:"settings"`
	// Leading says that a controller renews the leader's lease, wherever it runs.
	Leading bool `json:"leading"`
	// Status holds its reports, or is nil. Applied and Repair are two of them, or nil.
	Status  *corev1.ConfigMap              `json:"status"`
	Applied *controllerconfig.Applied      `json:"-"`
	Repair  *controllerconfig.RepairReport `json:"-"`

	Classes   []NodeClass      `json:"nodeClasses"`
	NodePools []kube.NodePool  `json:"nodePools"`
	Claims    []kube.NodeClaim `json:"nodeClaims"`
}

// NodeClass is what is read of an OpenStackNodeClass.
type NodeClass struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Conditions kube.Conditions             `json:"conditions,omitempty"`
		Shortages  []controllerconfig.Shortage `json:"shortages,omitempty"`
	} `json:"status"`
}

// ReadController reads the controller's lease and reports, and Karpenter's objects.
func ReadController(ctx context.Context, kubeClient *kube.Client) (*Controller, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*wait.CallTimeout)
	defer cancel()
	c := &Controller{}
	var reads errgroup.Group
	var barred bool
	reads.Go(func() error {
		err := c.readSettings(ctx, kubeClient)
		if barred = apierrors.IsForbidden(err); barred {
			return nil
		}
		return err
	})
	reads.Go(func() error { return c.readLease(ctx, kubeClient) })
	reads.Go(func() error { return c.readReports(ctx, kubeClient) })
	reads.Go(func() (err error) {
		classes := path.Join("/apis", controllerconfig.NodeClassGroup, controllerconfig.NodeClassVersion, controllerconfig.NodeClassResource)
		c.Classes, err = kube.ListCustom[NodeClass](ctx, kubeClient, classes)
		return err
	})
	reads.Go(func() (err error) {
		c.NodePools, err = kubeClient.NodePools(ctx)
		return err
	})
	reads.Go(func() (err error) {
		c.Claims, err = kubeClient.NodeClaims(ctx)
		return err
	})
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	// Someone who may read no Secret takes the controller's word for its settings.
	if barred && c.Applied != nil {
		c.Settings = c.Applied.Checksum
	}
	return c, nil
}

// readSettings asks only for the Secret's metadata.
func (c *Controller) readSettings(ctx context.Context, kubeClient *kube.Client) error {
	client, err := metadata.NewForConfig(kubeClient.Config)
	if err != nil {
		return err
	}
	secrets := client.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(controllerconfig.Namespace)
	secret, err := secrets.Get(ctx, controllerconfig.SettingsSecret, metav1.GetOptions{})
	if err != nil {
		return kube.IgnoreNotFound(err)
	}
	c.Settings = controllerconfig.Checksum(&corev1.Secret{ObjectMeta: secret.ObjectMeta})
	return nil
}

// readLease watches a lease that looks stale for a renewal, as this machine's clock may be wrong.
func (c *Controller) readLease(ctx context.Context, kubeClient *kube.Client) (err error) {
	c.Leading, err = leads(ctx, kubeClient, controllerconfig.Namespace, controllerconfig.LeaderLease, leaderSilence)
	return err
}

func (c *Controller) readReports(ctx context.Context, kubeClient *kube.Client) error {
	status, err := kubeClient.CoreV1().ConfigMaps(controllerconfig.Namespace).Get(ctx, controllerconfig.StatusConfigMap, metav1.GetOptions{})
	if err != nil {
		return kube.IgnoreNotFound(err)
	}
	var appliedErr, repairErr error
	c.Status = status
	c.Applied, appliedErr = controllerconfig.ReadStatus[controllerconfig.Applied](status, controllerconfig.StatusApplied)
	c.Repair, repairErr = controllerconfig.ReadStatus[controllerconfig.RepairReport](status, controllerconfig.StatusRepair)
	return errors.Join(appliedErr, repairErr)
}
