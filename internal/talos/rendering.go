package talos

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Rendering is the kubelet's and the static pods' configuration, as Talos derived it from the machine config. Talos
// accepts a config that it cannot render, and keeps the last good rendering until it reboots.
type Rendering struct {
	// Versions holds, by component, a value that changes whenever Talos restarts it with other settings.
	Versions map[string]string
	// Kubelet is nil if none has been rendered.
	Kubelet *k8s.KubeletSpecSpec
	// Stale names the static pods that were made from older settings than the node has.
	Stale []string
}

// settingsKinds holds, for each pod of the control plane, the kind of resource from which it is made.
var settingsKinds = map[string]resource.Type{
	k8s.APIServerID: k8s.APIServerConfigType, k8s.ControllerManagerID: k8s.ControllerManagerConfigType, k8s.SchedulerID: k8s.SchedulerConfigType,
}

// Rendering returns what the kubelet and the control plane's pods are to run with.
func (n Node) Rendering(ctx context.Context) (Rendering, error) {
	found := Rendering{Versions: map[string]string{}}
	err := n.Call(ctx, func(ctx context.Context, c *client.Client) error {
		kubelet, err := safe.StateGetByID[*k8s.KubeletSpec](ctx, c.COSI, k8s.KubeletID)
		if err == nil {
			found.Kubelet = kubelet.TypedSpec()
			found.Versions[k8s.KubeletID] = kubelet.Metadata().Version().String()
		} else if !state.IsNotFoundError(err) {
			return err
		}
		pods, err := safe.StateListAll[*k8s.StaticPod](ctx, c.COSI)
		if err != nil {
			return err
		}
		for pod := range pods.All() {
			name := pod.Metadata().ID()
			if settingsKinds[name] == "" {
				continue
			}
			found.Versions[name] = pod.Metadata().Version().String()
			version, err := settingsVersion(ctx, c, name)
			if err != nil {
				return err
			}
			object := unstructured.Unstructured{Object: pod.TypedSpec().Pod}
			if object.GetAnnotations()[constants.AnnotationStaticPodConfigVersion] != version {
				found.Stale = append(found.Stale, name)
			}
		}
		return nil
	})
	return found, err
}

// settingsVersion returns the version of the resource from which a static pod is made.
// From 1.14 that is a second, final one. Their fields vary by release, so none is decoded.
func settingsVersion(ctx context.Context, c *client.Client, pod string) (string, error) {
	list, err := c.COSI.List(ctx, resource.NewMetadata(k8s.ControlPlaneNamespaceName, settingsKinds[pod], "", resource.VersionUndefined),
		state.WithListUnmarshalOptions(state.WithSkipProtobufUnmarshal()))
	versions := map[string]string{}
	for _, item := range list.Items {
		versions[item.Metadata().ID()] = item.Metadata().Version().String()
	}
	return cmp.Or(versions["final-"+pod], versions[pod]), err
}

// RenderFailure is one failed attempt at a Rendering. Talos tries again at least every 90 seconds.
type RenderFailure struct {
	// Time is the node's, and tells one attempt from another.
	Time  string
	Cause string
}

// RenderFailures returns the recent failures, the oldest first. Only the controllers' log has them.
func (n Node) RenderFailures(ctx context.Context) ([]RenderFailure, error) {
	renderers := []string{
		"k8s.KubeletSpecController", "k8s.ControlPlaneStaticPodController", "k8s.RenderConfigsStaticPodController",
		"k8s.ControlPlaneAPIServerFinalController", "k8s.ControlPlaneControllerManagerFinalController", "k8s.ControlPlaneSchedulerFinalController",
	}
	lines, err := n.tailLog(ctx, "controller-runtime")
	var failures []RenderFailure
	for _, line := range lines {
		head, fields, _ := strings.Cut(line, " controller failed ")
		var entry struct{ Controller, Error string }
		if json.Unmarshal([]byte(fields), &entry) == nil && slices.Contains(renderers, entry.Controller) {
			at, _, _ := strings.Cut(head, " ")
			failures = append(failures, RenderFailure{Time: at, Cause: strings.Join(strings.Fields(entry.Error), " ")})
		}
	}
	return failures, err
}

// StaticPods returns the control plane's pods as the node wants them to run.
func (n Node) StaticPods(ctx context.Context) ([]map[string]any, error) {
	found, err := listResources[*k8s.StaticPod](ctx, n)
	var pods []map[string]any
	for pod := range found.All() {
		if settingsKinds[pod.Metadata().ID()] != "" {
			pods = append(pods, pod.TypedSpec().Pod)
		}
	}
	return pods, err
}

// Manifests returns the objects that Talos creates at the bootstrap and never updates.
func (n Node) Manifests(ctx context.Context) ([]map[string]any, error) {
	found, err := listResources[*k8s.Manifest](ctx, n)
	var objects []map[string]any
	for manifest := range found.All() {
		for _, item := range manifest.TypedSpec().Items {
			objects = append(objects, item.Object)
		}
	}
	return objects, err
}
