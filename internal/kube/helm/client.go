package helm

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"helm.sh/helm/v3/pkg/action"
	helmkube "helm.sh/helm/v3/pkg/kube"
	helmrelease "helm.sh/helm/v3/pkg/release"
	"helm.sh/helm/v3/pkg/storage"
	"helm.sh/helm/v3/pkg/storage/driver"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/resource"

	"github.com/openstack-talos/openstack-talos/internal/kube"
)

// connection is Helm, set up for one release in a cluster.
type connection struct {
	*Release
	*action.Configuration
	kube *kube.Client
	// history is oldest first. It is empty until readHistory, and last is then its newest revision or nil.
	history []*helmrelease.Release
	last    *helmrelease.Release
}

func (r *Release) connect(kubeClient *kube.Client) *connection {
	helm := helmkube.New(kubeClient.Getter)
	helm.Namespace, helm.Log = r.Namespace, discardLog
	return &connection{Release: r, kube: kubeClient, Configuration: &action.Configuration{
		RESTClientGetter: kubeClient.Getter,
		KubeClient:       client{helm},
		Releases:         storage.Init(driver.NewSecrets(kubeClient.CoreV1().Secrets(r.Namespace))),
		Log:              discardLog,
		HookOutputFunc:   func(_, _, _ string) io.Writer { return io.Discard },
	}}
}

// client is Helm's Kubernetes client, with two overrides without which a release might never converge.
type client struct{ *helmkube.Client }

// Update patches with a three-way merge, custom resources too. Helm compares only the two manifests for those, and so
// misses what a failed revision wrote.
func (c client) Update(original, target helmkube.ResourceList, force bool) (*helmkube.Result, error) {
	return c.UpdateThreeWayMerge(original, target, force)
}

// Build parses a manifest. For an old revision, which Helm does not validate, it skips the kinds that the cluster no
// longer serves. The release could otherwise be neither upgraded nor removed.
func (c client) Build(manifest io.Reader, validate bool) (helmkube.ResourceList, error) {
	text, err := io.ReadAll(manifest)
	if err != nil {
		return nil, err
	}
	all, err := c.Client.Build(bytes.NewReader(text), validate)
	if validate || !isUnservedKind(err) {
		return all, err
	}
	all = nil
	for _, o := range split(string(text)) {
		one, err := c.Client.Build(strings.NewReader(o.text), false)
		if err != nil && !isUnservedKind(err) {
			return nil, err
		}
		all = append(all, one...)
	}
	return all, nil
}

func isUnservedKind(err error) bool {
	return err != nil && strings.Contains(err.Error(), "no matches for kind")
}

// readLive returns where an object lives, and its state in the cluster. The state is nil if the object does not
// exist, and both are nil if its kind is not served.
func (conn *connection) readLive(o object) (*resource.Info, *unstructured.Unstructured, error) {
	found, err := conn.KubeClient.Build(strings.NewReader(o.text), false)
	if len(found) == 0 {
		return nil, nil, err
	}
	info := found[0]
	live, err := resource.NewHelper(info.Client, info.Mapping).Get(info.Namespace, info.Name)
	if apierrors.IsNotFound(err) {
		return info, nil, nil
	} else if err != nil {
		return nil, nil, fmt.Errorf("reading %s: %w", o, err)
	}
	return info, live.(*unstructured.Unstructured), nil
}
