package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/openstack-talos/openstack-talos/hack/lab/fault"
)

const (
	controlPlaneRole = "node-role.kubernetes.io/control-plane"
	uninitialized    = "node.cloudprovider.kubernetes.io/uninitialized"
	providedNodeIP   = "alpha.kubernetes.io/provided-node-ip"
)

// now has whole seconds, as a time has after a trip through the API.
func now() metav1.Time { return metav1.Now().Rfc3339Copy() }

// register creates the Node. One that exists keeps its taints and ProviderID.
func (k *Kubelet) register(ctx context.Context, m *Machine) error {
	taints, err := m.registrationTaints()
	if err != nil {
		return err
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:        m.Name,
			Labels:      map[string]string{corev1.LabelHostname: m.Name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64"},
			Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
		},
		Spec: corev1.NodeSpec{Taints: taints, ProviderID: m.arg("provider-id")},
	}
	for label := range strings.SplitSeq(m.arg("node-labels"), ",") {
		if key, value, ok := strings.Cut(label, "="); ok {
			node.Labels[key] = value
		}
	}
	if args, ok := k.plane.opts.Faults.Get(fault.WrongProviderID); ok && strings.Contains(m.Name, args[0]) {
		node.Spec.ProviderID = cmp.Or(args[1], "openstack:///"+uuid.NewString())
	}
	m.describe(node, k.hasCNI(m))
	_, err = k.client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	} else if err == nil {
		k.plane.opts.Logf("%s: registered with taints %v", m.Name, taints)
	}
	return err
}

func (m *Machine) registrationTaints() ([]corev1.Taint, error) {
	var taints []corev1.Taint
	text, err := json.Marshal(m.Config.Machine().Kubelet().ExtraConfig()["registerWithTaints"])
	if err == nil {
		err = json.Unmarshal(text, &taints)
	}
	if err != nil {
		return nil, fmt.Errorf("registerWithTaints: %w", err)
	}
	if flag := m.arg("register-with-taints"); flag != "" {
		taints = nil // the flag replaces the file's list
		for taint := range strings.SplitSeq(flag, ",") {
			pair, effect, _ := strings.Cut(taint, ":")
			key, value, _ := strings.Cut(pair, "=")
			taints = append(taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
		}
	} else if m.dedicated() && !slices.ContainsFunc(taints, func(t corev1.Taint) bool { return t.Key == controlPlaneRole }) {
		taints = append(taints, corev1.Taint{Key: controlPlaneRole, Effect: corev1.TaintEffectNoSchedule})
	}
	if m.external() {
		taints = append(taints, corev1.Taint{Key: uninitialized, Value: "true", Effect: corev1.TaintEffectNoSchedule})
	}
	return taints, nil
}

func (m *Machine) dedicated() bool {
	return m.Config.Machine().Type().IsControlPlane() && !m.Config.Cluster().ScheduleOnControlPlanes()
}

// describe fills in the part of a Node that its kubelet reports.
func (m *Machine) describe(node *corev1.Node, hasCNI bool) {
	status := &node.Status
	if m.external() {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, providedNodeIP, m.IP.String())
	} else {
		delete(node.Annotations, providedNodeIP)
	}
	if !m.external() || len(status.Addresses) == 0 { // else they are the cloud controller manager's
		status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: m.IP.String()}, {Type: corev1.NodeHostName, Address: m.Name}}
	}
	status.Capacity, status.Allocatable = m.resources()
	status.DaemonEndpoints.KubeletEndpoint.Port = KubeletPort
	status.NodeInfo = corev1.NodeSystemInfo{
		SystemUUID: m.Server.ID, OSImage: "Talos (" + m.TalosVersion + ")", OperatingSystem: "linux", Architecture: "amd64",
		KubeletVersion: ImageTag(m.Config.Machine().Kubelet().Image()), ContainerRuntimeVersion: labRuntime, BootID: m.BootID,
	}

	ready := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", Message: "kubelet is posting ready status"}
	if !hasCNI {
		ready.Status, ready.Reason, ready.Message = corev1.ConditionFalse, "KubeletNotReady", "container runtime network not ready: cni plugin not initialized"
	}
	for _, want := range []corev1.NodeCondition{
		{Type: corev1.NodeMemoryPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasSufficientMemory"},
		{Type: corev1.NodeDiskPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasNoDiskPressure"},
		{Type: corev1.NodePIDPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasSufficientPID"},
		ready,
	} {
		want.LastHeartbeatTime, want.LastTransitionTime = now(), now()
		if i := slices.IndexFunc(status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == want.Type }); i < 0 {
			status.Conditions = append(status.Conditions, want)
		} else if status.Conditions[i].Status != want.Status {
			status.Conditions[i] = want
		}
	}
}

// ImageTag returns the tag of an image reference, or "".
func ImageTag(image string) string {
	_, tag := splitImage(image)
	return tag
}

// splitImage returns the last element of an image's repository, and its tag.
func splitImage(image string) (name, tag string) {
	image, _, _ = strings.Cut(image, "@")
	name, tag, _ = strings.Cut(image[strings.LastIndex(image, "/")+1:], ":")
	return name, tag
}

// report writes the Node's status and renews its lease. Conditions that someone else has written stand until the next heartbeat.
func (k *Kubelet) report(ctx context.Context, m *Machine, cached *corev1.Node) error {
	heartbeat := k.heartbeatDue()
	node := cached.DeepCopy()
	node.Status.VolumesInUse = k.volumesInUse()
	m.describe(node, k.hasCNI(m))
	if !heartbeat {
		node.Status.Conditions = cached.Status.Conditions
	}
	if !equality.Semantic.DeepEqual(node, cached) {
		if _, err := k.client.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	if !heartbeat {
		return nil
	}
	return k.renewLease(ctx, node)
}

func (k *Kubelet) renewLease(ctx context.Context, node *corev1.Node) (err error) {
	leases := k.client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease := k.lease
	k.lease = nil
	if lease == nil || lease.Name != node.Name {
		lease, err = leases.Get(ctx, node.Name, metav1.GetOptions{})
	}
	spec := coordinationv1.LeaseSpec{HolderIdentity: new(node.Name), LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NowMicro())}
	if apierrors.IsNotFound(err) {
		owner := metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: node.Name, OwnerReferences: []metav1.OwnerReference{owner}}, Spec: spec}
		lease, err = leases.Create(ctx, lease, metav1.CreateOptions{})
	} else if err == nil {
		lease.Spec = spec
		lease, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	if err == nil {
		k.lease, k.renewed = lease, time.Now()
	}
	return err
}

// applyTalos sets nodeLabels, nodeAnnotations and nodeTaints as Talos does: in
// one update, which on a worker has only the kubelet's rights. One forbidden
// label or taint therefore costs a worker all of them.
func (k *Kubelet) applyTalos(ctx context.Context, m *Machine, cached *corev1.Node) error {
	machine, client := m.Config.Machine(), k.client
	labels, taints := map[string]string{}, map[string]string{}
	if machine.Type().IsControlPlane() {
		labels[controlPlaneRole], client = "", k.plane.admin
	}
	if m.dedicated() {
		taints[controlPlaneRole] = ":NoSchedule"
	}
	maps.Copy(labels, machine.NodeLabels())
	for key, text := range machine.NodeTaints() {
		if !strings.Contains(text, ":") {
			text = ":" + text
		}
		taints[key] = text
	}

	node := cached.DeepCopy()
	node.Labels, node.Annotations = orEmpty(node.Labels), orEmpty(node.Annotations)
	own(node, "talos.dev/owned-labels", node.Labels, labels)
	own(node, "talos.dev/owned-annotations", node.Annotations, machine.NodeAnnotations())
	cordon(node, m.Cordoned)
	before := map[string]string{}
	for _, taint := range node.Spec.Taints {
		before[taint.Key] = taint.Value + ":" + string(taint.Effect)
	}
	after := maps.Clone(before)
	own(node, "talos.dev/owned-taints", after, taints)
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t corev1.Taint) bool { return after[t.Key] != before[t.Key] })
	for _, key := range slices.Sorted(maps.Keys(after)) {
		if value, effect, _ := strings.Cut(after[key], ":"); after[key] != before[key] {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
		}
	}
	if equality.Semantic.DeepEqual(node, cached) {
		return nil
	}
	_, err := client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
	return err
}

func orEmpty(m map[string]string) map[string]string {
	if m == nil {
		return map[string]string{}
	}
	return m
}

// own brings have in line with want, but leaves alone what others have set.
// The annotation records which keys are Talos's.
func own(node *corev1.Node, annotation string, have, want map[string]string) {
	var before, owned []string
	_ = json.Unmarshal([]byte(node.Annotations[annotation]), &before) // absent at first
	for _, key := range before {
		delete(have, key)
	}
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if value, taken := have[key]; !taken || value == want[key] {
			have[key], owned = want[key], append(owned, key)
		}
	}
	delete(node.Annotations, annotation)
	if text, err := json.Marshal(owned); err == nil && len(owned) > 0 {
		node.Annotations[annotation] = string(text)
	}
}
