package roll

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/base/wait"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
	"github.com/openstack-talos/openstack-talos/pkg/api"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// Talos creates the objects of its manifests once, and never updates them. So a patch that changes
// one is applied by us. Only the objects that differ are, since others may have been edited by hand.

// renderTimeout is how long Talos gets to render or download a changed manifest.
const renderTimeout = 30 * time.Second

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
	patched := xslices.Filter(r.existing, func(m *existingNode) bool { return m.ControlPlane && m.changesManifests })
	changing := slices.ContainsFunc(patched, func(m *existingNode) bool { return !r.unchosen(m) })
	// The objects serve the whole cluster, so a bounded roll applies them with the last control plane.
	unfinished := slices.ContainsFunc(patched, r.unchosen) || r.Only != nil && !r.Only.Covers(spec.ControlPlanePool)
	noUpdate := func(after []graph.Key) []graph.Key { return after }
	if before == nil && !changing || r.Postponed != "" || r.Request.Node != "" || r.Live.KubeErr != nil {
		return after, noUpdate
	}
	if before == nil {
		record := func(j job, ctx context.Context) error {
			objects, err := j.readManifests(ctx)
			if err != nil {
				return err
			}
			before = r.digestsOf(objects)
			return j.recordManifests(ctx, before)
		}
		after = r.add(graph.Step{
			Action: graph.Update, Resource: api.ResourceRecord, Subject: new("manifests"),
			Kind: "record of manifests", Detail: "as they are before the patches", Run: r.run(record),
		}, after...)
	}
	if unfinished {
		return after, noUpdate
	}
	return after, func(after []graph.Key) []graph.Key {
		return r.add(graph.Step{
			Action: graph.Update, Resource: api.ResourceManifests, Kind: "patched manifests", Detail: "the objects that the patches change; none is deleted",
			Run: func(ctx context.Context, task *progress.Task) error {
				return job{r, task}.updateManifests(ctx, before, changing)
			},
		}, after...)
	}
}

func (j job) readManifests(ctx context.Context) (objects []map[string]any, err error) {
	readable := slices.DeleteFunc(j.controlPlanes(), func(n *node) bool { return n.action() == api.NodeUnknown })
	err = j.retry(ctx, "the manifests", func(ctx context.Context, p poll) (err error) {
		objects, err = p.machine(readable[0]).Manifests(ctx)
		return err
	})
	return objects, err
}

// recordManifests removes the record if before is nil.
func (j job) recordManifests(ctx context.Context, before digests) error {
	text, err := json.Marshal(before)
	if err != nil {
		return err
	}
	return j.retry(ctx, "the record of the manifests", func(ctx context.Context, p poll) error {
		for _, n := range j.controlPlanes() {
			_, err := p.edit(ctx, n.Name, func(object *corev1.Node) bool {
				metav1.SetMetaDataAnnotation(&object.ObjectMeta, keys.ManifestsBefore, string(text))
				if before == nil {
					delete(object.Annotations, keys.ManifestsBefore)
				}
				return true
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (j job) updateManifests(ctx context.Context, before digests, justPatched bool) error {
	var objects []map[string]any
	var now digests
	err := wait.For(ctx, "the new manifests", renderTimeout, func(ctx context.Context) (_ string, err error) {
		objects, err = j.readManifests(ctx)
		now = j.digestsOf(objects)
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
	if err := j.recordManifests(ctx, before); err != nil {
		return err
	}
	if err := j.applyManifests(ctx, changed); err != nil {
		return err
	}
	if left := slices.DeleteFunc(slices.Sorted(maps.Keys(before)), func(title string) bool { return now[title] != "" }); len(left) > 0 {
		j.task.Warn("Talos's manifests no longer have %s. They stay in the cluster until you delete them", problem.List(left))
	}
	return j.result(fmt.Sprintf("%d objects", len(changed)), j.recordManifests(ctx, nil))
}

// syncManifests applies the objects that Talos creates once and never updates, and waits
// for their pods. It removes none.
func (j job) syncManifests(ctx context.Context) error {
	objects, err := j.readManifests(ctx)
	if err != nil {
		return err
	}
	return j.result(fmt.Sprintf("%d objects", len(objects)), j.applyManifests(ctx, objects))
}

// applyManifests applies objects, and waits for their pods.
func (j job) applyManifests(ctx context.Context, objects []map[string]any) error {
	err := j.retry(ctx, "Kubernetes to take the manifests", func(ctx context.Context, p poll) error {
		mapper, err := p.kubernetes.Getter.ToRESTMapper()
		if err != nil {
			return err
		}
		client, err := dynamic.NewForConfig(p.kubernetes.Config)
		if err != nil {
			return err
		}
		for _, content := range objects {
			if err := apply(ctx, client, mapper, &unstructured.Unstructured{Object: content}); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	// A DaemonSet goes through the nodes one at a time.
	timeout := returnTimeout + time.Duration(len(j.nodes))*time.Minute
	return j.await(ctx, "the manifests' pods", timeout, func(ctx context.Context, p poll) (string, error) {
		for ; len(objects) > 0; objects = objects[1:] {
			object := unstructured.Unstructured{Object: objects[0]}
			if object.GetAPIVersion() != "apps/v1" {
				continue
			}
			rollout, err := workload.Rollout(ctx, p.kubernetes, object.GetKind(), cmp.Or(object.GetNamespace(), metav1.NamespaceDefault), object.GetName())
			if err != nil {
				return pendingOr(err)
			} else if rollout.Pending != "" {
				return rollout.Pending, rollout.Err()
			}
		}
		return "", nil
	})
}

func apply(ctx context.Context, client dynamic.Interface, mapper meta.RESTMapper, object *unstructured.Unstructured) error {
	kind := object.GroupVersionKind()
	mapping, err := mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return err
	}
	namespace := ""
	if mapping.Scope.Name() == meta.RESTScopeNameNamespace {
		namespace = cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)
	}
	// Talos and talosctl apply them under this manager too, so leaving out their annotation would remove it.
	annotations := map[string]string{"config.k8s.io/owning-inventory": constants.KubernetesBootstrapManifestsInventoryName}
	maps.Copy(annotations, object.GetAnnotations())
	object.SetAnnotations(annotations)
	options := metav1.ApplyOptions{FieldManager: constants.KubernetesFieldManagerName, Force: true}
	_, err = client.Resource(mapping.Resource).Namespace(namespace).Apply(ctx, object.GetName(), object, options)
	if err != nil {
		return fmt.Errorf("%s %s: %w", kind.Kind, object.GetName(), err)
	}
	return nil
}
