// Package managed owns the controller's way to the cluster that it manages: the settings and templates that `up` has
// written, the login to OpenStack, and the status that the plugins read.
package managed

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/openstack-talos/openstack-talos/internal/base/buildinfo"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

// Cluster is shared by all parts of the controller. It is safe for concurrent use.
type Cluster struct {
	// Cache reads from the manager's cache, which holds Secrets and ConfigMaps only of the controller's namespace.
	Cache client.Client
	// Kube asks the API server itself.
	Kube   kubernetes.Interface
	Events record.EventRecorder
	Log    *slog.Logger
	// TalosEndpoints take the place of the control planes' own addresses, for a controller outside their network.
	TalosEndpoints []string

	removal removalCheck

	mu sync.Mutex
	// fleet is logged in with login, which is the data of the Secret.
	fleet *infra.Fleet
	login map[string][]byte
	// failure is that of the last attempt with login, and stands until retryAt.
	failure error
	retryAt time.Time
}

// loginPause follows a login that has failed, but was not refused.
const loginPause = 5 * time.Second

// Secret returns a Secret of the controller's namespace.
func (c *Cluster) Secret(ctx context.Context, name string) (*corev1.Secret, error) {
	secret := &corev1.Secret{}
	return secret, c.Cache.Get(ctx, client.ObjectKey{Namespace: controllerconfig.Namespace, Name: name}, secret)
}

// Settings returns what the controller is to do now.
func (c *Cluster) Settings(ctx context.Context) (*controllerconfig.Settings, error) {
	secret, err := c.Secret(ctx, controllerconfig.SettingsSecret)
	if err != nil {
		return nil, err
	}
	return controllerconfig.Decode[controllerconfig.Settings](secret)
}

// Template returns that of a worker pool. For a pool that has none, the error is Kubernetes' NotFound.
func (c *Cluster) Template(ctx context.Context, pool string) (*controllerconfig.Template, error) {
	secret, err := c.Secret(ctx, controllerconfig.TemplateSecret(pool))
	if err != nil {
		return nil, err
	}
	return controllerconfig.Decode[controllerconfig.Template](secret)
}

// Fleet returns the way to the cluster's servers, and with it the session. It logs in again when the login changes,
// so callers do not keep it.
func (c *Cluster) Fleet(ctx context.Context) (*infra.Fleet, error) {
	settings, err := c.Settings(ctx)
	if err != nil {
		return nil, err
	}
	secret, err := c.Secret(ctx, controllerconfig.LoginSecret)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if maps.EqualFunc(c.login, secret.Data, bytes.Equal) {
		if c.fleet != nil && c.fleet.Owner == settings.Owner {
			return c.fleet, nil
		}
		if time.Now().Before(c.retryAt) {
			return nil, c.failure
		}
	}
	session, err := c.logIn(ctx, secret, settings.ProjectID)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	c.fleet, c.login, c.failure, c.retryAt = nil, secret.Data, err, time.Time{}
	switch {
	case err == nil:
		c.fleet = infra.NewFleet(infra.Project{Session: session, Owner: settings.Owner})
	case openstack.Status(err) == http.StatusUnauthorized:
		c.retryAt = time.Now().Add(openstack.RefusalPause)
	default:
		c.retryAt = time.Now().Add(loginPause)
	}
	return c.fleet, err
}

func (c *Cluster) logIn(ctx context.Context, secret *corev1.Secret, projectID string) (*openstack.Session, error) {
	login, err := controllerconfig.ReadLogin(secret)
	if err != nil {
		return nil, err
	}
	session, err := openstack.Connect(ctx, login, openstack.Options{UserAgent: "openstack-talos-controller/" + buildinfo.Version(), Log: c.Log})
	if err != nil {
		return nil, err
	}
	// In another project every server would seem to be gone.
	if session.ProjectID != projectID {
		return nil, problem.New("the login is to the project %s, and the cluster is in %s", session.ProjectID, projectID).Next("Run `up`.")
	}
	return session, session.Require(openstack.Compute, openstack.Network)
}

// Status returns the status ConfigMap, or nil if nothing was reported yet.
func (c *Cluster) Status(ctx context.Context) (*corev1.ConfigMap, error) {
	status := &corev1.ConfigMap{}
	if err := c.Cache.Get(ctx, client.ObjectKey{Namespace: controllerconfig.Namespace, Name: controllerconfig.StatusConfigMap}, status); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return status, nil
}

// Report stores one part's report under its key of the status ConfigMap. One that has not changed costs no call.
func (c *Cluster) Report(ctx context.Context, key string, report any) error {
	text, err := json.Marshal(report)
	if err != nil {
		return err
	}
	if status, _ := c.Status(ctx); status != nil && status.Data[key] == string(text) {
		return nil
	}
	status := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: controllerconfig.StatusConfigMap}, Data: map[string]string{key: string(text)}}
	patch, err := json.Marshal(status)
	if err != nil {
		return err
	}
	configMaps := c.Kube.CoreV1().ConfigMaps(controllerconfig.Namespace)
	if _, err = configMaps.Create(ctx, status, metav1.CreateOptions{}); apierrors.IsAlreadyExists(err) {
		_, err = configMaps.Patch(ctx, status.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if err != nil {
		return fmt.Errorf("writing the status: %w", err)
	}
	return nil
}
