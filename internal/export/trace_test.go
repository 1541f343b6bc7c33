package export

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
	"github.com/openstack-talos/openstack-talos/test/must"
)

func emptyChart(ctx context.Context, _, _, _ string) (*helm.Chart, error) {
	return helm.Fetch(ctx, "", "", "")
}

func shopChart(context.Context, string, string, string) (*helm.Chart, error) {
	return helm.Embedded(fstest.MapFS{
		"Chart.yaml":         {Data: []byte("{apiVersion: v2, name: shop, version: 1.0.0}")},
		"templates/all.yaml": {Data: []byte(`{apiVersion: v1, kind: Secret, metadata: {name: shop}, data: {a: "{{ b64enc .Values.word }}"}}`)},
	})
}

func noChart(context.Context, string, string, string) (*helm.Chart, error) {
	return nil, errors.New("the repository is down")
}

func withShop() *spec.Cluster {
	file := load("minimal")
	file.Addons = []spec.Addon{{Name: "shop", Release: spec.Release{
		Repository: "https://charts.example.com", Chart: "shop", Version: "1.0.0", Values: object{"word": "CANARY-new", "title": "The shop"},
	}}}
	return file
}

func TestGitOpsWithholdsWhatAChartPutsIntoASecret(t *testing.T) {
	for name, c := range map[string]struct {
		running object
		secrecy Secrecy
		refused bool
	}{
		"not installed":          {secrecy: Secrecy{Fetch: shopChart}},
		"new in the file":        {running: object{"title": "The shop"}, secrecy: Secrecy{Fetch: shopChart}},
		"changed":                {running: object{"word": "CANARY-old"}, secrecy: Secrecy{Fetch: emptyChart}},
		"as it runs, no chart":   {running: object{"word": "CANARY-new", "title": "The shop"}, secrecy: Secrecy{Fetch: noChart}},
		"no chart":               {secrecy: Secrecy{Fetch: noChart}, refused: true},
		"no chart, but verdicts": {secrecy: Secrecy{Fetch: noChart, Secret: []string{"addons[0].values.word"}, NotSecret: []string{"addons[0].values"}}},
	} {
		file := withShop()
		installed := installedAs(file)
		if c.running != nil {
			installed.Versions["shop"], installed.Values, installed.ValuesInSecrets = "1.0.0", map[string]object{"shop": c.running}, textsOf(c.running["word"])
		}
		tree, err := GitOps(t.Context(), file, installed, GitOpsOptions{Secrecy: c.secrecy})
		if c.refused || err != nil {
			if !c.refused || err == nil || !strings.Contains(err.Error(), "--not-secret for addons[0].values") {
				t.Errorf("%s: got %v", name, err)
			}
			continue
		}
		if text := tree.Files["releases/shop.yaml"]; leaks(text) || !bytes.Contains(text, []byte("The shop")) || !leaks(tree.Secrets) {
			t.Errorf("%s: want only the word moved to the Secret:\n%s\n%s", name, text, tree.Secrets)
		}
	}
}

func TestANewClustersExportLeavesOutWhatMayGoIntoASecret(t *testing.T) {
	for reached, fetch := range map[bool]FetchChart{true: shopChart, false: noChart} {
		shared := ClusterOptions{Secrecy: Secrecy{Fetch: fetch}}
		for _, tree := range []*Tree{
			must.Value(CAPI(t.Context(), withShop(), CAPIOptions{ClusterOptions: shared})),
			must.Value(Kamaji(t.Context(), withShop(), KamajiOptions{ClusterOptions: shared})),
		} {
			if text := tree.Files["releases/shop.yaml"]; len(text) == 0 || leaks(text) || bytes.Contains(text, []byte("The shop")) != reached {
				t.Errorf("%s, with the chart %t:\n%s", tree.Target, reached, text)
			}
		}
	}
}
