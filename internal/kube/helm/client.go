package helm

import (
	"bytes"
	"io"
	"strings"

	"helm.sh/helm/v3/pkg/action"
	helmkube "helm.sh/helm/v3/pkg/kube"
	"helm.sh/helm/v3/pkg/storage"
	"helm.sh/helm/v3/pkg/storage/driver"
	"k8s.io/cli-runtime/pkg/resource"

	"github.com/openstack-talos/openstack-talos/internal/kube"
)

func connect(kubeClient *kube.Client, namespace string) *action.Configuration {
	helm := helmkube.New(kubeClient.Getter)
	helm.Namespace, helm.Log = namespace, discardLog
	return &action.Configuration{
		RESTClientGetter: kubeClient.Getter,
		KubeClient:       client{helm},
		Releases:         storage.Init(driver.NewSecrets(kubeClient.Clientset.CoreV1().Secrets(namespace))),
		Log:              discardLog,
		HookOutputFunc:   func(_, _, _ string) io.Writer { return io.Discard },
	}
}

// client is Helm's, without two habits that would keep a release from converging.
type client struct{ *helmkube.Client }

// Update looks at a custom resource before it patches it. Helm compares only the
// two manifests, and so misses what a failed revision wrote.
func (c client) Update(original, target helmkube.ResourceList, force bool) (*helmkube.Result, error) {
	return c.UpdateThreeWayMerge(original, target, force)
}

// Build leaves out the kinds that the cluster no longer serves when it reads an
// old revision, which Helm does not validate. It could neither be upgraded nor removed.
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

// locate returns where an object lives, or nil if the cluster does not serve its kind.
func locate(config *action.Configuration, o object) (*resource.Info, error) {
	found, err := config.KubeClient.Build(strings.NewReader(o.text), false)
	if len(found) == 0 {
		return nil, err
	}
	return found[0], nil
}
