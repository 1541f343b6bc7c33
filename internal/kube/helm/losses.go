package helm

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	helmrelease "helm.sh/helm/v3/pkg/release"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/base/loss"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// RemovalLosses returns the data that removing the release would destroy or strand.
func (r *Release) RemovalLosses(ctx context.Context, kubeClient *kube.Client) ([]api.Loss, error) {
	conn := r.connect(kubeClient)
	if err := conn.readOwnHistory(); err != nil {
		return nil, err
	}
	return conn.losses(ctx, "")
}

// refuseLosses returns an error if the change would lose data, unless DeleteData is set. It checks again at the time
// of the write, as a claim may be newer than the plan.
func (conn *connection) refuseLosses(ctx context.Context, manifest string) error {
	if conn.DeleteData {
		return nil
	}
	losses, err := conn.losses(ctx, manifest)
	if err != nil {
		return err
	}
	return loss.Refuse(losses)
}

// losses returns the data that a change to the manifest would destroy or strand. An empty manifest stands for removal.
// Helm keeps the retained objects, but Kubernetes still deletes those whose owners Helm removes. Releases without a
// role are our own, and hold no data.
func (conn *connection) losses(ctx context.Context, manifest string) ([]api.Loss, error) {
	if conn.Role == "" {
		return nil, nil
	}
	cause := "changing the release " + conn.Name
	if manifest == "" {
		cause = "removing the release " + conn.Name
	}
	var losses []api.Loss
	removed := map[types.UID]bool{}
	stays := idsIn(manifest, conn.Namespace)
	// The objects of the last deployed revision may be in the cluster, and those of the failed ones since.
	var manifests []string
	for _, revision := range conn.history {
		if revision.Info.Status == helmrelease.StatusDeployed {
			manifests = nil
		}
		manifests = append(manifests, revision.Manifest)
	}
	for _, e := range edits(strings.Join(manifests, "\n---\n"), manifest) {
		deleted := e.removes() && !stays[e.before.idIn(conn.Namespace)]
		if !deleted && (e.before.text == "" || e.after.Kind != "StatefulSet") {
			continue
		}
		info, live, err := conn.readLive(e.before)
		if err != nil {
			return nil, err
		}
		if live == nil {
			continue
		}
		if !deleted {
			claims, err := claimsScaledAway(ctx, conn.kube, info.Namespace, e.after)
			if err != nil {
				return nil, err
			}
			losses = append(losses, loss.Of(cause, api.Destroys, "PersistentVolumeClaim", claims)...)
			continue
		}
		removed[live.GetUID()] = true
		if e.before.Kind == "CSIDriver" {
			volumes, err := conn.kube.VolumesOf(ctx, live.GetName())
			if err != nil {
				return nil, err
			}
			losses = append(losses, loss.Of(cause, api.Strands, "PersistentVolume", volumes)...)
		}
	}
	if len(removed) == 0 {
		return losses, nil
	}
	client, err := metadata.NewForConfig(conn.kube.Config)
	if err != nil {
		return nil, err
	}
	mapper, err := conn.RESTClientGetter.ToRESTMapper()
	if err != nil {
		return nil, err
	}
	collector := &collector{client: client, mapper: mapper, deleted: removed}
	for _, kind := range RetainedKinds() {
		names, err := collector.collected(ctx, retainedResources[kind])
		if err != nil {
			return nil, fmt.Errorf("reading who owns each %s: %w", kind, err)
		}
		losses = append(losses, loss.Of(cause, api.Destroys, kind, names)...)
	}
	return losses, nil
}

// claimsScaledAway returns the claims that a StatefulSet would delete by scaling down to the object's replicas.
func claimsScaledAway(ctx context.Context, kubeClient *kube.Client, namespace string, o object) (names []string, err error) {
	var set appsv1.StatefulSet
	if err := yaml.Unmarshal([]byte(o.text), &set); err != nil {
		return nil, fmt.Errorf("reading %s: %w", o, err)
	}
	policy := set.Spec.PersistentVolumeClaimRetentionPolicy
	if policy == nil || policy.WhenScaled != appsv1.DeletePersistentVolumeClaimRetentionPolicyType {
		return nil, nil
	}
	first := int(ptr.Deref(set.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
	replicas := int(ptr.Deref(set.Spec.Replicas, 1))
	claims, err := kubeClient.CoreV1().PersistentVolumeClaims(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing the claims of %s: %w", o, err)
	}
	for _, claim := range claims.Items {
		for _, template := range set.Spec.VolumeClaimTemplates {
			suffix, fromTemplate := strings.CutPrefix(claim.Name, template.Name+"-"+set.Name+"-")
			ordinal, err := strconv.Atoi(suffix)
			if fromTemplate && err == nil && (ordinal < first || ordinal >= first+replicas) {
				names = append(names, namespace+"/"+claim.Name)
			}
		}
	}
	return names, nil
}

// collector predicts Kubernetes's garbage collection.
type collector struct {
	client metadata.Interface
	mapper meta.RESTMapper
	// deleted says, for each object that is known so far, whether it will be deleted.
	deleted map[types.UID]bool
}

// collected returns the names of a resource's objects that would be deleted with the removed ones.
func (c *collector) collected(ctx context.Context, resource schema.GroupVersionResource) (names []string, err error) {
	list, err := c.client.Resource(resource).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, item := range list.Items {
		// The claim of an ephemeral volume is meant to end with its pod.
		if slices.ContainsFunc(item.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "Pod" }) {
			continue
		}
		deleted, err := c.orphaned(ctx, item.ObjectMeta)
		if err != nil {
			return nil, err
		}
		if deleted || c.deleted[item.UID] {
			names = append(names, strings.TrimPrefix(item.Namespace+"/"+item.Name, "/"))
		}
	}
	return names, nil
}

// orphaned reports whether an object has owners, and all of them will be deleted.
func (c *collector) orphaned(ctx context.Context, object metav1.ObjectMeta) (bool, error) {
	for _, owner := range object.OwnerReferences {
		if _, known := c.deleted[owner.UID]; !known {
			c.deleted[owner.UID] = false // Owners may form a cycle.
			found, err := c.owner(ctx, object.Namespace, owner)
			if err != nil {
				return false, err
			}
			if c.deleted[owner.UID], err = c.orphaned(ctx, found); err != nil {
				return false, err
			}
		}
		if !c.deleted[owner.UID] {
			return false, nil
		}
	}
	return len(object.OwnerReferences) > 0, nil
}

// owner reads an owner's metadata. It returns the zero value for an owner that does not exist.
func (c *collector) owner(ctx context.Context, namespace string, owner metav1.OwnerReference) (none metav1.ObjectMeta, _ error) {
	mapping, err := c.mapper.RESTMapping(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind())
	if meta.IsNoMatchError(err) {
		return none, nil
	} else if err != nil {
		return none, err
	}
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		namespace = ""
	}
	found, err := c.client.Resource(mapping.Resource).Namespace(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	if err != nil {
		return none, kube.IgnoreNotFound(err)
	}
	return found.ObjectMeta, nil
}
