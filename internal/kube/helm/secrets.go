package helm

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	helmrelease "helm.sh/helm/v3/pkg/release"
	"sigs.k8s.io/yaml"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
)

// secrets returns what is known to be secret before the chart has been rendered.
func (r *Release) secrets() *redact.Redactor {
	return redact.New(slices.Concat(r.Secrets, redact.Find(r.Values))...)
}

// secretsIn returns what the Secrets of a manifest hold, and the values that went into them.
func secretsIn(manifest string, values map[string]any) []string {
	var secrets []any
	for _, o := range split(manifest) {
		if o.Kind == "Secret" {
			secrets = append(secrets, o.decoded())
		}
	}
	return slices.Concat(redact.Find(values, secrets), redact.Landed(values, redact.Sealed(secrets...)))
}

// secretsOf returns the secrets of revisions, which may be nil.
func secretsOf(revisions ...*helmrelease.Release) (secrets []string) {
	for _, revision := range revisions {
		if revision != nil {
			secrets = append(secrets, secretsIn(revision.Manifest+hooksOf(revision), revision.Config)...)
		}
	}
	return secrets
}

// ValuesInSecrets returns the values that went into the revision's Secrets.
func (i *Info) ValuesInSecrets() []string {
	return redact.Landed(i.last.Config, redact.Sealed(documentsOf(i.last.Manifest+hooksOf(i.last))...))
}

// Values returns what the revision was given.
func (i *Info) Values() map[string]any { return i.last.Config }

// ValuesInSecrets returns the values that the chart would put into Secrets. It asks no cluster.
func (r *Release) ValuesInSecrets(ctx context.Context, kubernetesVersion string) ([]string, error) {
	manifest, err := r.Render(ctx, kubernetesVersion)
	return redact.Landed(r.Values, redact.Sealed(documentsOf(manifest)...)), err
}

// redactError redacts the secrets in an error from Helm. An API server that refuses a patch quotes the whole object,
// with its environment and its arguments, and a template may quote any value.
func (r *Release) redactError(err error, secrets []string) error {
	if err == nil {
		return nil
	}
	return r.secrets().With(slices.Concat(secrets, redact.FindAll(r.Values))...).Error(err)
}

func (o object) decoded() any {
	if documents := redact.Documents([]byte(o.text)); len(documents) > 0 {
		return documents[0]
	}
	return nil
}

func documentsOf(manifest string) []any { return xslices.Map(split(manifest), object.decoded) }

// ByUser returns a predicate for the texts in the release's objects that are the user's, and not the chart's or ours:
// those that come from the overlay, or that contain one of the free-form written values.
func (r *Release) ByUser(ctx context.Context, kubernetesVersion string, written map[string]any) (func(text string) bool, error) {
	bare := *r
	bare.Overlay = ""
	manifest, err := bare.Render(ctx, kubernetesVersion)
	own, given := redact.Texts(documentsOf(manifest)), redact.New(redact.FindAll(written)...)
	return func(text string) bool { return !own[text] || given.Knows(text) }, err
}

// Hide redacts a manifest: the values that are secret, and those that the user put into free-form fields. Each becomes
// a list, so that an API server refuses the object instead of storing it.
func Hide(manifest string, secrets *redact.Redactor, byUser func(text string) bool) (string, error) {
	var documents []string
	for _, o := range split(manifest) {
		var whole any
		if err := yaml.Unmarshal([]byte(o.text), &whole); err != nil {
			return "", secrets.Error(err)
		}
		changed := false
		whole = redact.Replace(whole, func(at redact.Place, value any) any {
			if secrets.Secret(at, value) || at.Open(value) && byUser(fmt.Sprint(value)) {
				changed = true
				return redact.Hidden
			}
			return value
		})
		if changed && o.Kind != kindCRD {
			text, err := yaml.Marshal(whole)
			if err != nil {
				return "", err
			}
			o.text = strings.ReplaceAll(string(text), "'"+redact.Hidden+"'", redact.Hidden)
		}
		documents = append(documents, o.text)
	}
	return strings.Join(documents, "---\n"), nil
}
