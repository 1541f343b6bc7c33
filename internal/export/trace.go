package export

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
)

// A value under a harmless key is secret if its chart puts it into a Secret, which only a rendering shows.

const fetchTimeout = time.Minute

// FetchChart is helm.Fetch.
type FetchChart func(ctx context.Context, repository, name, version string) (*helm.Chart, error)

// traceableValues returns, by field, the values that can be traced into a Secret.
func traceableValues(field string, values any) map[string]any {
	found := map[string]any{}
	redact.Walk(values, field, func(field string, _ redact.Place, value any) {
		if redact.Traceable(value) {
			found[field] = value
		}
	})
	return found
}

// markInSecrets marks each field as secret whose value is among those that went into a Secret.
func (s *secretScanner) markInSecrets(values map[string]any, landed []string) {
	for field, value := range values {
		if len(redact.Landed(value, landed)) > 0 {
			s.inSecrets[field] = true
		}
	}
}

// undecided returns, by field, the user's values of a release that are not yet known to be secret or public.
func (b *builder) undecided(r addons.Release) map[string]any {
	// The charts of the CCM and the CSI driver get their login from a Secret that is not theirs.
	if r.Field == "csi" || r.Field == "ccm" && b.file.CCM.Chart == "" {
		return nil
	}
	field := r.Field + ".values"
	decided := slices.Clone(b.scanner.NotSecret)
	for _, f := range b.scanner.inValues(field, r.Values) {
		decided = append(decided, f.field)
	}
	open, written := traceableValues(field, r.Values), traceableValues(field, b.scanner.written[field])
	maps.DeleteFunc(open, func(field string, _ any) bool {
		return written[field] == nil || slices.ContainsFunc(decided, func(above string) bool {
			return field == above || strings.HasPrefix(field, above+".") || strings.HasPrefix(field, above+"[")
		})
	})
	return open
}

// traceValues renders a release's chart, and marks those of the open values as secret that it puts into a Secret.
func (b *builder) traceValues(ctx context.Context, r addons.Release, open map[string]any, kubernetesVersion string) error {
	if len(open) == 0 {
		return nil
	}
	chart, err := b.chartOf(ctx, r)
	if err != nil {
		return err
	}
	rendered := helm.Release{Name: r.Name, Namespace: r.Namespace, Chart: chart, Values: r.Values, Secrets: b.file.Secrets()}
	landed, err := rendered.ValuesInSecrets(ctx, kubernetesVersion)
	b.scanner.markInSecrets(open, landed)
	return err
}

func (b *builder) chartOf(ctx context.Context, r addons.Release) (*helm.Chart, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	if r.Local {
		return helm.Locate(ctx, r.Chart)
	}
	return b.scanner.Fetch(ctx, r.Repository, r.Chart, r.Version)
}

// traceSecrets finds the values that go into a Secret: from the running revision, and from the chart unless that
// revision has the same version and values. It fails rather than guess, as the folder and --print-secrets come from
// two runs, which must agree.
func (g *gitOps) traceSecrets(ctx context.Context, r addons.Release, installed Installed) error {
	field := r.Field + ".values"
	g.scanner.markInSecrets(traceableValues(field, installed.Values[r.Name]), installed.ValuesInSecrets)
	if !r.Local && r.Version == installed.Versions[r.Name] && bytes.Equal(g.encode(r.Values), g.encode(installed.Values[r.Name])) {
		return nil
	}
	if err := g.traceValues(ctx, r, g.undecided(r), g.kubernetesVersion); err != nil {
		return fmt.Errorf("%w\n  Only the chart tells which values go into a Secret. To do without it, give --secret or --not-secret for %s", err, field)
	}
	return nil
}

// traceSecrets finds the values that go into a Secret. If the chart cannot be rendered, it treats all undecided values
// as secret, so that the export works offline.
func (c *newCluster) traceSecrets(ctx context.Context, r addons.Release) {
	open := c.undecided(r)
	if c.traceValues(ctx, r, open, c.talos.KubernetesVersion) == nil {
		return
	}
	c.note(r.Field+".values", "The chart could not be fetched or rendered, so any of them may go into a Secret.")
	for field := range open {
		c.scanner.inSecrets[field] = true
	}
}
