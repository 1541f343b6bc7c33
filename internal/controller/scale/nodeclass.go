package scale

import (
	"slices"

	"github.com/awslabs/operatorpkg/status"
	"github.com/siderolabs/gen/xslices"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/openstack-talos/openstack-talos/internal/cluster/controllerconfig"
)

// nodeClass is an OpenStackNodeClass. nodeclass.yaml describes its fields.
// It needs no finalizer, as a claim's server is found and deleted without it.
type nodeClass struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   classSpec   `json:"spec"`
	Status classStatus `json:"status,omitzero"`
}

type classSpec struct {
	Pool    string   `json:"pool"`
	Flavors []string `json:"flavors,omitempty"`
}

type classStatus struct {
	// TemplateHash makes Karpenter look for drift at once, as it watches classes and not templates.
	TemplateHash string                      `json:"templateHash,omitempty"`
	Shortages    []controllerconfig.Shortage `json:"shortages,omitempty"`
	Conditions   []status.Condition          `json:"conditions,omitempty"`
}

type nodeClassList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []nodeClass `json:"items"`
}

func addNodeClass(scheme *runtime.Scheme) {
	version := schema.GroupVersion{Group: controllerconfig.NodeClassGroup, Version: controllerconfig.NodeClassVersion}
	scheme.AddKnownTypeWithName(version.WithKind(controllerconfig.NodeClassKind), &nodeClass{})
	scheme.AddKnownTypeWithName(version.WithKind(controllerconfig.NodeClassKind+"List"), &nodeClassList{})
	metav1.AddToGroupVersion(scheme, version)
}

func (c *nodeClass) GetConditions() []status.Condition { return c.Status.Conditions }

func (c *nodeClass) SetConditions(conditions []status.Condition) { c.Status.Conditions = conditions }

func (c *nodeClass) StatusConditions(options ...status.ForOption) status.ConditionSet {
	return status.NewReadyConditions().For(c, options...)
}

func (c *nodeClass) deepCopy() *nodeClass {
	copied := *c
	c.DeepCopyInto(&copied.ObjectMeta)
	copied.Spec.Flavors = slices.Clone(c.Spec.Flavors)
	copied.Status.Shortages = slices.Clone(c.Status.Shortages)
	copied.Status.Conditions = slices.Clone(c.Status.Conditions)
	return &copied
}

func (c *nodeClass) DeepCopyObject() runtime.Object { return c.deepCopy() }

func (l *nodeClassList) DeepCopyObject() runtime.Object {
	copied := *l
	l.DeepCopyInto(&copied.ListMeta)
	copied.Items = xslices.Map(l.Items, func(class nodeClass) nodeClass { return *class.deepCopy() })
	return &copied
}
