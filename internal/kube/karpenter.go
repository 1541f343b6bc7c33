package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The plugins do not link Karpenter, so this file declares the little that they read of its API.

const (
	// KarpenterPrefix starts Karpenter's labels, annotations and taints.
	KarpenterPrefix = "karpenter.sh/"
	// NodePoolLabel names the NodePool of a Node or a NodeClaim.
	NodePoolLabel = KarpenterPrefix + "nodepool"
	// DoNotDisrupt is the annotation that keeps a pod's node. Its value may be a duration from the pod's start.
	DoNotDisrupt = KarpenterPrefix + "do-not-disrupt"
	// InitializedLabel is "true" on a Node that Karpenter has seen Ready and without its startup taints.
	InitializedLabel = KarpenterPrefix + "initialized"
	// UnregisteredTaint is on a Node until Karpenter has matched it to its NodeClaim.
	UnregisteredTaint = KarpenterPrefix + "unregistered"
	// DisruptedTaint is on a Node that is to go.
	DisruptedTaint = KarpenterPrefix + "disrupted"

	karpenterAPI = "/apis/karpenter.sh/v1/"
)

// StartTime is how long a scaled node may take to start. Karpenter itself gives a node up after 15 minutes.
const StartTime = 10 * time.Minute

// Scaled reports whether a Node is Karpenter's.
func Scaled(node *corev1.Node) bool {
	return node.Labels[NodePoolLabel] != "" || hasTaint(node, UnregisteredTaint)
}

// Leaving reports whether Karpenter is about to remove a Node, or is at it.
func Leaving(node *corev1.Node) bool {
	return Scaled(node) && (node.DeletionTimestamp != nil || hasTaint(node, DisruptedTaint))
}

// ComesOrGoes reports whether a Node is Karpenter's, and is leaving or so young that its DaemonSets' pods may still be starting.
func ComesOrGoes(node *corev1.Node) bool {
	return Leaving(node) || Scaled(node) && time.Since(node.CreationTimestamp.Time) < StartTime
}

func hasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

// Conditions are those of a custom resource.
type Conditions []metav1.Condition

// Get returns the condition of that type, or the zero one.
func (c Conditions) Get(conditionType string) metav1.Condition {
	if found := meta.FindStatusCondition(c, conditionType); found != nil {
		return *found
	}
	return metav1.Condition{}
}

// True reports whether the condition of that type holds.
func (c Conditions) True(conditionType string) bool {
	return meta.IsStatusConditionTrue(c, conditionType)
}

// NodeClaim is Karpenter's request for one node.
type NodeClaim struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		NodeName   string     `json:"nodeName,omitempty"`
		Conditions Conditions `json:"conditions,omitempty"`
	} `json:"status"`
}

// NodePool says which nodes Karpenter may make.
type NodePool struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		// Template has the labels and the taints of its nodes.
		Template corev1.Node `json:"template"`
	} `json:"spec"`
	Status struct {
		Conditions Conditions `json:"conditions,omitempty"`
	} `json:"status"`
}

// NodeClaims lists the NodeClaims.
func (c *Client) NodeClaims(ctx context.Context) ([]NodeClaim, error) {
	return ListCustom[NodeClaim](ctx, c, karpenterAPI+"nodeclaims")
}

// NodePools lists the NodePools.
func (c *Client) NodePools(ctx context.Context) ([]NodePool, error) {
	return ListCustom[NodePool](ctx, c, karpenterAPI+"nodepools")
}

// HasNodeClaim reports whether a NodeClaim exists.
func (c *Client) HasNodeClaim(ctx context.Context, name string) (bool, error) {
	err := c.Discovery().RESTClient().Get().AbsPath(karpenterAPI, "nodeclaims", name).Do(ctx).Error()
	return err == nil, IgnoreNotFound(err)
}

// DeleteNodeClaim has Karpenter drain and delete a node. One that does not exist is no error.
func (c *Client) DeleteNodeClaim(ctx context.Context, name string) error {
	return IgnoreNotFound(c.Discovery().RESTClient().Delete().AbsPath(karpenterAPI, "nodeclaims", name).Do(ctx).Error())
}

// AnnotateNodeClaim sets one annotation. A NodeClaim that does not exist is no error.
func (c *Client) AnnotateNodeClaim(ctx context.Context, name, key, value string) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, key, value)
	return IgnoreNotFound(c.Discovery().RESTClient().Patch(types.MergePatchType).AbsPath(karpenterAPI, "nodeclaims", name).Body(patch).Do(ctx).Error())
}

// ListCustom lists the custom resources at a path of the API. A cluster that lacks their definition has none.
func ListCustom[T any](ctx context.Context, c *Client, path string) ([]T, error) {
	text, err := c.Discovery().RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	var list struct{ Items []T }
	if err == nil {
		err = json.Unmarshal(text, &list)
	}
	if err != nil {
		return nil, fmt.Errorf("listing %s: %w", path, err)
	}
	return list.Items, nil
}
