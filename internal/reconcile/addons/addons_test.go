package addons

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/base/graph"
	"github.com/openstack-talos/openstack-talos/internal/base/progress"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/kube/workload"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

const minimal = "apiVersion: openstack-talos/v1\nkind: Cluster\nname: demo\ncontrolPlane: {flavor: m1.medium}\n"

// load returns a cluster's file with those sections, beside a chart in the folder shop.
func load(t *testing.T, sections string) *spec.Cluster {
	t.Helper()
	dir := t.TempDir()
	must.Succeed(t, os.CopyFS(dir, fstest.MapFS{
		"cluster.yaml":          {Data: []byte(minimal + sections)},
		"shop/Chart.yaml":       {Data: []byte("{apiVersion: v2, name: shop, version: 1.0.0}")},
		"shop/values.yaml":      {Data: []byte("data: {colour: red, size: small}")},
		"shop/templates/a.yaml": {Data: []byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {{ toJson .Values.data }}}")},
	}))
	return must.Get(spec.Load(filepath.Join(dir, "cluster.yaml")))(t)
}

func TestMetricsServerChecksKubeletsUnlessTheySignForThemselves(t *testing.T) {
	const addon = "addons: [{preset: metrics-server}]\n"
	if values := Resolve(load(t, addon), Addresses{})[0].Values; len(values) > 0 {
		t.Errorf("by default it has the values %v", values)
	}
	values := Resolve(load(t, addon+"kubernetes: {kubeletCertificates: false}"), Addresses{})[0].Values
	if diff := cmp.Diff(table{"args": list{"--kubelet-insecure-tls"}}, values); diff != "" {
		t.Error(diff)
	}
}

func TestValuesAreLaidOverAPreset(t *testing.T) {
	for written, want := range map[string]string{
		"{preset: cert-manager}":                                  "{crds: {enabled: true}}",
		"{preset: cert-manager, values: {crds: {keep: false}}}":   "{crds: {enabled: true, keep: false}}",
		"{preset: cert-manager, values: {crds: {enabled: null}}}": "{crds: {enabled: null}}",
		"{preset: cert-manager, values: {crds: null}}":            "{crds: null}",
		"{preset: cert-manager, values: {crds: none}}":            "{crds: none}",
		"{preset: metrics-server, values: {args: [--v=2]}}":       "{args: [--v=2]}",
		"{name: shop, chart: ./shop}":                             "{}",
	} {
		file := load(t, "addons: ["+written+"]")
		before := must.Get(yaml.Marshal(file.Addons[0].Values))(t)
		var values map[string]any
		must.Succeed(t, yaml.Unmarshal([]byte(want), &values))
		if diff := cmp.Diff(values, Resolve(file, Addresses{})[0].Values); diff != "" {
			t.Errorf("%s:\n%s", written, diff)
		}
		if after := must.Get(yaml.Marshal(file.Addons[0].Values))(t); string(before) != string(after) {
			t.Errorf("%s: the file's values became %s", written, after)
		}
	}
}

func TestNullRemovesADefaultOfTheChart(t *testing.T) {
	planner := &Planner{File: load(t, "addons: [{name: shop, chart: ./shop, values: {data: {colour: null}}}]")}
	work, _, err := planner.Plan(t.Context(), Environment{KubernetesVersion: "1.36.3"})
	must.Succeed(t, err)
	manifest := must.Get(work[0].Addon(Addresses{}).Render(t.Context(), "1.36.3"))(t)
	if strings.Contains(manifest, "colour") || !strings.Contains(manifest, "small") {
		t.Errorf("want only the size in:\n%s", manifest)
	}
}

func TestANewClusterGetsEachReleaseAfterAllThatItNeeds(t *testing.T) {
	planner := &Planner{File: load(t, `addons:
  - {name: c, chart: ./shop, dependsOn: [b]}
  - {name: b, chart: ./shop, dependsOn: [a], namespace: a}
  - {name: a, chart: ./shop}`)}
	work, warnings, err := planner.Plan(t.Context(), Environment{KubernetesVersion: "1.36.3"})
	must.Succeed(t, err)
	var got []string
	for _, w := range work {
		got = append(got, w.Name+": "+w.Detail+" after "+strings.Join(w.DependsOn, ","))
		if w.Action != graph.Create || w.Disruptive || !cmp.Equal(w.Diff, []string{"add ConfigMap a"}) {
			t.Errorf("got %+v", w.Plan)
		}
	}
	want := []string{"a: shop 1.0.0 in a after ", "b: shop 1.0.0 in a after a", "c: shop 1.0.0 in c after a,b"}
	if diff := cmp.Diff(want, got); diff != "" || len(warnings) > 0 {
		t.Errorf("with the warnings %q:\n%s", warnings, diff)
	}
}

func TestCheck(t *testing.T) {
	for written, want := range map[string]string{
		"{name: a, chart: ./gone}":                                                  "addons[0].chart",
		"{name: a, chart: ./shop, kustomize: ./gone}":                               "addons[0].kustomize",
		"{name: a, chart: ./shop, namespace: kube-system, podSecurity: privileged}": "Talos exempts kube-system",
		"{name: a, chart: ./shop, podSecurity: privileged}, {name: b, chart: ./shop, namespace: a, podSecurity: baseline}": "a makes namespace a privileged",
	} {
		must.Fail(t, Check(load(t, "addons: ["+written+"]")), want)
	}
	must.Succeed(t, Check(load(t, "addons: [{name: a, chart: ./shop, podSecurity: privileged}]")))
}

func TestHowLongHelmIsTriedAgain(t *testing.T) {
	exists := apierrors.NewAlreadyExists(schema.GroupResource{Resource: "jobs"}, "a")
	for name, test := range map[string]struct {
		role string
		err  error
		want time.Duration
	}{
		"success":               {roleAddon, nil, 0},
		"bad values":            {roleAddon, errors.New("field is immutable"), 0},
		"a restarting API":      {roleAddon, apierrors.NewServiceUnavailable("starting"), apiTimeout},
		"a webhook":             {roleAddon, apierrors.NewInternalError(errors.New("failed calling webhook")), webhookTimeout},
		"a hook's leftover":     {roleAddon, exists, 0},
		"a race for our object": {"", exists, apiTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			a := &Addon{Release: &helm.Release{Role: test.role}}
			err := a.retryHelm(t.Context(), progress.Reporter(nil).Task("", ""), func(context.Context) error { return test.err })
			if took := time.Since(start).Truncate(time.Minute); !errors.Is(err, test.err) || took != test.want {
				t.Errorf("%s: got %v after %s", name, err, took)
			}
		})
	}
}

func TestHooksRunWithoutAChart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls []string
		a := &Addon{Release: &helm.Release{}}
		a.Before = func(context.Context, *kube.Client) error {
			calls = append(calls, "before")
			if len(calls) == 1 {
				return apierrors.NewServiceUnavailable("starting")
			}
			return nil
		}
		a.Ready = func(_ context.Context, _ *progress.Task, _ *kube.Client, restartCrashed bool) (workload.Progress, error) {
			if restartCrashed {
				calls = append(calls, "restart")
				return workload.Progress{Pending: "starting"}, nil
			}
			calls = append(calls, "ready")
			return workload.Progress{}, nil
		}
		must.Succeed(t, a.Install(t.Context(), progress.Reporter(nil).Task("", ""), nil))
		if got := strings.Join(calls, " "); got != "before before restart ready" {
			t.Errorf("the calls were %s", got)
		}
	})
}
