package helm

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/action"
	helmkube "helm.sh/helm/v3/pkg/kube"
	helmrelease "helm.sh/helm/v3/pkg/release"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/cli-runtime/pkg/resource"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/pkg/api"
)

// plan is how the cluster differs from a Release.
type plan struct {
	*rendering
	preApply []preApply
	edits    []edit
	change   string
}

// Comparison is what Apply would do.
type Comparison struct {
	// Change is a summary, or "" if there is nothing to do.
	Change string
	// Diff lists the differences from the newest revision. It shows no secret.
	Diff []string
	// First says that the release has no revision yet, and Removes that an object is deleted.
	First, Removes bool
	Losses         []api.Loss
}

// Compare returns what Apply would do. It writes nothing.
func (r *Release) Compare(ctx context.Context, kubeClient *kube.Client) (found Comparison, err error) {
	conn := r.connect(kubeClient)
	p, err := conn.plan(ctx)
	if err == nil && p.change != "" {
		found.Losses, err = conn.losses(ctx, p.manifest)
	}
	if err != nil {
		return found, r.redactError(err, nil)
	}
	found.Change = p.change
	found.First = conn.last == nil
	found.Removes = slices.ContainsFunc(p.edits, edit.removes)
	if len(p.edits) > 0 {
		found.Diff = describe(p.edits,
			r.secrets().With(slices.Concat(secretsIn(p.manifest+p.hooks, r.Values), secretsOf(conn.last))...))
	}
	return found, nil
}

// Objects lists what a first install would add, and asks no cluster.
func (r *Release) Objects(ctx context.Context, kubernetesVersion string) ([]string, error) {
	manifest, err := r.Render(ctx, kubernetesVersion)
	return summarize(edits("", manifest)), err
}

func (conn *connection) plan(ctx context.Context) (*plan, error) {
	discovery, err := conn.RESTClientGetter.ToDiscoveryClient()
	if err != nil {
		return nil, err
	}
	version, err := discovery.ServerVersion()
	if err != nil {
		return nil, err
	}
	apis, err := action.GetVersionSet(discovery)
	if err != nil {
		return nil, err
	}
	var p plan
	if err := conn.readOwnHistory(); err != nil {
		return nil, err
	}
	if p.rendering, err = conn.render(ctx, version.GitVersion, target{conn.RESTClientGetter, apis, conn.upgradable()}); err != nil {
		return nil, err
	}
	if p.preApply, err = conn.planNamespace(ctx); err != nil {
		return nil, err
	}
	crds, err := conn.planCRDs(p.crds)
	if err != nil {
		return nil, err
	}
	p.preApply = append(p.preApply, crds...)
	if conn.last == nil {
		p.change, p.edits = "install", edits("", p.crds+p.manifest+p.hooks)
		return &p, nil
	}
	last := conn.last
	var changes []string
	// A chart that generates passwords or certificates never renders the same twice.
	if last.Info.Description != p.description() {
		p.edits = edits(last.Manifest+hooksOf(last), p.manifest+p.hooks)
		changes = summarize(p.edits)
	}
	if last.Info.Status != helmrelease.StatusDeployed {
		p.change = fmt.Sprintf("repeat revision %d, which is %s", last.Version, last.Info.Status)
		return &p, nil
	}
	if len(changes) == 0 {
		if changes, err = conn.drift(); err != nil {
			return nil, conn.redactError(err, secretsOf(last))
		}
	}
	for _, work := range p.preApply {
		changes = append(changes, work.change)
	}
	// The record is what says, later, which version runs and whether the file was edited.
	if conn.Role != "" && len(changes) == 0 && (last.Chart.Metadata.Version != conn.Chart.Version || !sameValues(last.Config, conn.Values)) {
		changes = append(changes, "record the chart and values, which change no object")
	}
	if was := givenIn(last); was != nil && len(changes) == 0 && !slices.Equal(was, conn.Given) {
		changes = append(changes, "record the settings, which change no object")
	}
	p.change = problem.List(changes)
	return &p, nil
}

func (r *rendering) description() string { return "Applied by openstack-talos from inputs " + r.inputs }

func hooksOf(release *helmrelease.Release) string {
	var text strings.Builder
	for _, hook := range release.Hooks {
		if !slices.Contains(hook.Events, helmrelease.HookTest) {
			text.WriteString("---\n" + strings.TrimSpace(hook.Manifest) + "\n")
		}
	}
	return text.String()
}

// drift lists the objects that were deleted or edited outside Helm.
func (conn *connection) drift() ([]string, error) {
	objects, err := conn.KubeClient.Build(strings.NewReader(conn.last.Manifest), false)
	if err != nil {
		return nil, err
	}
	var changes []string
	if len(objects) < len(slices.DeleteFunc(split(conn.last.Manifest), func(o object) bool { return strings.HasSuffix(o.Kind, "List") })) {
		changes = append(changes, "restore objects whose kind is no longer served")
	}
	for _, info := range objects {
		kind := info.Mapping.GroupVersionKind.Kind
		if kind == "Job" || kind == "Pod" {
			continue // They end, and are cleared away.
		}
		name := kind + " " + info.Name
		switch changed, err := edited(info); {
		case apierrors.IsNotFound(err):
			changes = append(changes, "restore deleted "+name)
		case err != nil:
			return nil, fmt.Errorf("reading %s: %w", name, err)
		case changed:
			changes = append(changes, "restore edited "+name)
		}
	}
	return changes, nil
}

// edited reports whether the patch that Helm would send has any effect. Only the
// API server can tell, by a dry run, as it fills in defaults and rewrites quantities.
func edited(info *resource.Info) (bool, error) {
	helper := resource.NewHelper(info.Client, info.Mapping).DryRun(true)
	live, err := helper.Get(info.Namespace, info.Name)
	if err != nil {
		return false, err
	}
	typed := helmkube.AsVersioned(info)
	if _, custom := typed.(runtime.Unstructured); custom || info.Mapping.GroupVersionKind.Kind == kindCRD {
		// Their controllers fill in lists that a patch would replace, so they would always look edited.
		return false, nil
	}
	if role, ok := typed.(*rbacv1.ClusterRole); ok && role.AggregationRule != nil {
		return false, nil
	}
	desired, err := json.Marshal(withoutNulls(info.Object.(runtime.Unstructured).UnstructuredContent()))
	if err != nil {
		return false, err
	}
	current, err := json.Marshal(live)
	if err != nil {
		return false, err
	}
	schema, err := strategicpatch.NewPatchMetaFromStruct(typed)
	if err != nil {
		return false, err
	}
	patch, err := strategicpatch.CreateThreeWayMergePatch(desired, desired, current, schema, true)
	if err != nil || string(patch) == "{}" {
		return false, err
	}
	patched, err := helper.Patch(info.Namespace, info.Name, types.StrategicMergePatchType, patch, nil)
	if err != nil {
		return false, err
	}
	return !equality.Semantic.DeepEqual(withoutVolatileFields(live), withoutVolatileFields(patched)), nil
}

// withoutNulls drops the fields that a template left empty. In a patch they would
// delete what others have put there, such as Helm's own annotations.
func withoutNulls(value any) any {
	switch value := value.(type) {
	case map[string]any:
		maps.DeleteFunc(value, func(_ string, entry any) bool { return withoutNulls(entry) == nil })
	case []any:
		for _, entry := range value {
			withoutNulls(entry)
		}
	}
	return value
}

// withoutVolatileFields drops what controllers and the API server keep changing.
func withoutVolatileFields(object runtime.Object) map[string]any {
	fields := object.(runtime.Unstructured).UnstructuredContent()
	delete(fields, "status")
	for _, field := range []string{"managedFields", "resourceVersion", "generation"} {
		unstructured.RemoveNestedField(fields, "metadata", field)
	}
	return fields
}
