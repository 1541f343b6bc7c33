// Package helm owns the one way in which charts reach a cluster: rendered by
// Helm, passed through Kustomize, and installed as a Helm release.
package helm

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"helm.sh/helm/v3/pkg/action"
	"helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
)

// Release is a chart as it should be installed.
type Release struct {
	Name, Namespace string
	Chart           *Chart
	Values          map[string]any
	// Kustomization is the text of our own kustomization.yaml, if any.
	Kustomization []byte
	// Overlay is the user's Kustomize folder, if any. It is applied last.
	Overlay string
	// Secrets are kept out of errors, as is all that the chart puts into a Secret.
	Secrets []string
	// Role is recorded with a release that the user chose, so that List finds it.
	// Its objects of the RetainedKinds are kept when it is removed.
	Role string
	// Given, unless it is nil, names the settings that the user chose. It is recorded with the release.
	Given []string
	// PodSecurity is the level that the namespace enforces, or "" for the cluster's default.
	PodSecurity string
	// DeleteData allows a change or a removal that has losses.
	DeleteData bool
}

type rendering struct {
	manifest, hooks string
	// crds holds the crds folders of the chart and its enabled parts.
	crds string
	// inputs is a digest of all that went in.
	inputs string
	// overlay is a digest of the overlay's files alone, or "" without one.
	overlay string
}

// ErrRender is an error in a chart or its values, as opposed to its overlay.
var ErrRender = errors.New("does not render")

// target is what a chart can learn of a cluster.
type target struct {
	getter  action.RESTClientGetter
	apis    chartutil.VersionSet
	upgrade bool
}

// Render returns the release's objects, with its CRDs and hooks, and asks no cluster.
func (r *Release) Render(ctx context.Context, kubernetesVersion string) (string, error) {
	rendered, err := r.render(ctx, kubernetesVersion, target{})
	if err != nil {
		return "", r.redactError(err, nil)
	}
	return rendered.crds + rendered.manifest + rendered.hooks, nil
}

func (r *Release) render(ctx context.Context, kubernetesVersion string, in target) (*rendering, error) {
	parsed, values, err := r.chartAndValues()
	if err != nil {
		return nil, err
	}
	inputs, given := sha256.New(), []any{r.Chart.files, values, kubernetesVersion}
	if r.Role != "" {
		// Upgrading Kubernetes is no reason to let a chart generate new certificates.
		given = given[:2]
	}
	if err := json.NewEncoder(inputs).Encode(given); err != nil {
		return nil, err
	}
	install := action.NewInstall(&action.Configuration{RESTClientGetter: in.getter, Log: discardLog})
	install.ReleaseName, install.Namespace = r.Name, r.Namespace
	install.ClientOnly, install.DryRun, install.IsUpgrade = true, true, in.upgrade
	overlay := sha256.New()
	install.APIVersions, install.PostRenderer = in.apis, kustomizer{r, io.MultiWriter(inputs, overlay)}
	if in.getter != nil {
		install.DryRunOption = "server" // which lets the chart look objects up
	}
	if install.KubeVersion, err = chartutil.ParseKubeVersion(kubernetesVersion); err != nil {
		return nil, problem.Usage("%q is not a Kubernetes version", kubernetesVersion).Next("Write it as 1.36.3.")
	}
	result, err := install.RunWithContext(ctx, parsed, values)
	if overlay := (*problem.Error)(nil); errors.As(err, &overlay) {
		return nil, overlay
	} else if err != nil {
		return nil, problem.Usage("chart %s %w: %w", parsed.Name(), ErrRender, err).Next("Check the values that it is given.")
	}
	var crds strings.Builder
	for _, file := range parsed.CRDObjects() {
		crds.WriteString("---\n" + strings.TrimSpace(string(file.File.Data)) + "\n")
	}
	return &rendering{
		manifest: result.Manifest, hooks: hooksOf(result), crds: crds.String(),
		inputs: fmt.Sprintf("%x", inputs.Sum(nil)[:8]), overlay: r.overlayDigest(overlay),
	}, nil
}

// chartAndValues returns copies of the chart and the values, since Helm changes both.
func (r *Release) chartAndValues() (*chart.Chart, map[string]any, error) {
	parsed, err := r.Chart.parse()
	if err != nil {
		return nil, nil, err
	}
	if r.Given != nil {
		if parsed.Metadata.Annotations == nil {
			parsed.Metadata.Annotations = map[string]string{}
		}
		given, _ := json.Marshal(r.Given) // Strings always encode.
		parsed.Metadata.Annotations[keys.Given] = string(given)
	}
	text, err := json.Marshal(r.Values)
	if err != nil {
		return nil, nil, fmt.Errorf("the values of %s: %w", r.Name, err)
	}
	values, err := chartutil.ReadValues(text)
	if values == nil {
		values = map[string]any{}
	}
	return parsed, values, err
}

// sameValues compares values in the form in which Helm stores them, as JSON.
func sameValues(a, b map[string]any) bool {
	first, _ := json.Marshal(a) // chartAndValues reports values that do not encode.
	second, _ := json.Marshal(b)
	return len(a)+len(b) == 0 || string(first) == string(second)
}

func discardLog(string, ...any) {}
