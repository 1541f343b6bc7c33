package roll

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/talos"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// Talos creates the objects of its manifests once, and never updates them. So a patch that changes
// one is applied by us. Only the objects that differ are, since others may have been edited by hand.

const (
	// renderTimeout is how long Talos gets to render or download a changed manifest.
	renderTimeout = 30 * time.Second
)

// digests holds a keyed hash of each object of the manifests, by its kind and name.
type digests map[string]string

// changesManifests reports whether the edit holds something of which Talos makes a manifest.
func (e edit) changesManifests() bool {
	return e.touches("cluster.proxy", "cluster.coreDNS", "cluster.network.cni", "cluster.inlineManifests", "cluster.extraManifests")
}

func titleOf(content map[string]any) string {
	object := unstructured.Unstructured{Object: content}
	if object.GetNamespace() == "" {
		return object.GetKind() + " " + object.GetName()
	}
	return object.GetKind() + " " + object.GetNamespace() + "/" + object.GetName()
}

// digestsOf keys the hashes, as many may read a Node, and a manifest may hold a Secret.
func (r *roll) digestsOf(objects []map[string]any) digests {
	all := digests{}
	for _, object := range objects {
		mac := hmac.New(sha256.New, []byte(r.Secrets.Cluster.Secret))
		_ = json.NewEncoder(mac).Encode(object) // It was decoded from YAML for Kubernetes.
		all[titleOf(object)] = fmt.Sprintf("%x", mac.Sum(nil)[:8])
	}
	return all
}

// recordedManifests returns what an earlier run has left, or nil.
func (r *roll) recordedManifests() (before digests) {
	for _, n := range r.controlPlanes() {
		if json.Unmarshal([]byte(r.objects[n.Name].Annotations[keys.ManifestsBefore]), &before) == nil {
			return before
		}
	}
	return nil
}

// planManifests adds the step that notes the manifests as they are, and returns what to wait for. The function
// that it returns adds the step that applies what has changed since.
func (r *roll) planManifests(after []graph.Key) (noted []graph.Key, planUpdate func(after []graph.Key) []graph.Key) {
	before := r.recordedManifests()
	changing := slices.ContainsFunc(r.existing, func(m *existingNode) bool { return m.ControlPlane && m.changesManifests })
	if before == nil && !changing || r.Postponed != "" || r.Request.Node != "" || r.Live.KubeErr != nil {
		return after, func(after []graph.Key) []graph.Key { return after }
	}
	if before == nil {
		record := func(ctx context.Context, task *progress.Task) error {
			objects, err := r.readManifests(ctx, task)
			if err != nil {
				return err
			}
			before = r.digestsOf(objects)
			return r.recordManifests(ctx, task, before)
		}
		after = r.add(graph.Step{Action: graph.Update, Kind: "record of manifests", Detail: "as they are before the patches", Run: record}, after...)
	}
	return after, func(after []graph.Key) []graph.Key {
		return r.add(graph.Step{
			Action: graph.Update, Kind: "patched manifests", Detail: "the objects that the patches change; none is deleted",
			Run: func(ctx context.Context, task *progress.Task) error {
				return r.updateManifests(ctx, task, before, changing)
			},
		}, after...)
	}
}

func (r *roll) readManifests(ctx context.Context, task *progress.Task) (objects []map[string]any, err error) {
	planes := slices.DeleteFunc(r.controlPlanes(), func(n *node) bool { return n.action() == api.NodeUnknown })
	err = r.call(ctx, task, "the manifests", planes[0], func(ctx context.Context, machine talos.Node) (err error) {
		objects, err = machine.Manifests(ctx)
		return err
	})
	return objects, err
}

// recordManifests removes the record if before is nil.
func (r *roll) recordManifests(ctx context.Context, task *progress.Task, before digests) error {
	text, err := json.Marshal(before)
	if err != nil {
		return err
	}
	return r.await(ctx, task, "the record of the manifests", gateTimeout, func(ctx context.Context, p poll) (string, error) {
		for _, n := range r.controlPlanes() {
			_, err := p.edit(ctx, n.Name, func(object *corev1.Node) bool {
				metav1.SetMetaDataAnnotation(&object.ObjectMeta, keys.ManifestsBefore, string(text))
				if before == nil {
					delete(object.Annotations, keys.ManifestsBefore)
				}
				return true
			})
			if err != nil {
				return pendingOr(err)
			}
		}
		return "", nil
	})
}

func (r *roll) updateManifests(ctx context.Context, task *progress.Task, before digests, justPatched bool) error {
	var objects []map[string]any
	var now digests
	err := wait.For(ctx, "the new manifests", renderTimeout, func(ctx context.Context) (_ string, err error) {
		objects, err = r.readManifests(ctx, task)
		now = r.digestsOf(objects)
		if justPatched && maps.Equal(now, before) {
			return "they are as before", err
		}
		return "", err
	})
	// A patch may change nothing in the end, as one that only moves an object to another manifest.
	if err != nil && (!wait.IsTimeout(err) || !maps.Equal(now, before)) {
		return err
	}
	changed := slices.DeleteFunc(objects, func(object map[string]any) bool { return now[titleOf(object)] == before[titleOf(object)] })
	// If these fail and the patch is taken back, they must be applied again.
	for _, object := range changed {
		before[titleOf(object)] = ""
	}
	if err := r.recordManifests(ctx, task, before); err != nil {
		return err
	}
	if err := r.applyManifests(ctx, task, changed); err != nil {
		return err
	}
	if left := slices.DeleteFunc(slices.Sorted(maps.Keys(before)), func(title string) bool { return now[title] != "" }); len(left) > 0 {
		task.Warn("Talos's manifests no longer have %s. They stay in the cluster until you delete them", problem.List(left))
	}
	return result(task, fmt.Sprintf("%d objects", len(changed)), r.recordManifests(ctx, task, nil))
}
