package ccm

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/cluster"
	"github.com/openstack-talos/openstack-talos/internal/kube"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/openstack"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/cloudconfig"
	manifests "github.com/openstack-talos/openstack-talos/manifests/ccm"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

var discoveredName = regexp.MustCompile(`^talos-[0-9a-f]{12}$`)

// UniqueName reports whether a CCM's cluster name is one that Discover made from a cluster's UID.
func UniqueName(name string) bool { return discoveredName.MatchString(name) }

// Existing is the CCM of a cluster that is being adopted.
type Existing struct {
	// Runs is false if the cluster has none.
	Runs bool
	// ClusterName is the name that its load balancers bear, or "" if that is unknown or there never was one.
	ClusterName string
	// Section keeps it as it is.
	Section spec.CCM
	// WhyExternal says why the file cannot describe it, if Section.External is set.
	WhyExternal string
}

// Describe works out how a cluster's file keeps the CCM that is there. It writes nothing.
func Describe(ctx context.Context, kubeClient *kube.Client, session *openstack.Session) (e Existing, err error) {
	found, err := survey(ctx, kubeClient)
	if err != nil {
		return e, err
	}
	e.Runs, e.ClusterName = len(found.workloads) > 0, found.clusterName()
	if e.ClusterName == "" {
		if e.ClusterName, err = earlierName(ctx, kubeClient, session); err != nil {
			return e, err
		}
	}
	switch other := found.foreign(); {
	case other != nil:
		e.WhyExternal = other.String() + " was installed another way"
	case found.installed():
		e.Section.Values, e.WhyExternal = found.givenValues(session)
	case !e.Runs:
		if e.Runs, err = cluster.CCMLeads(ctx, kubeClient, 0); e.Runs {
			e.WhyExternal = "it runs outside the cluster"
		}
	}
	e.Section.External = e.WhyExternal != ""
	return e, err
}

// givenValues returns the values that install our release as it is, or why a file cannot hold them.
func (s *installation) givenValues(session *openstack.Session) (_ map[string]any, whyNot string) {
	embedded, err := helm.Embedded(manifests.Chart)
	if err != nil {
		return nil, err.Error()
	}
	given := s.release.Given()
	if s.release.ChartName != embedded.Name || slices.Contains(given, "--chart") || slices.Contains(given, "--kustomize") {
		return nil, "it was installed with a chart or an overlay whose files the cluster does not hold"
	}
	values, err := helm.CopyValues(s.release.Values())
	if err != nil {
		return nil, err.Error()
	}
	// These are what Install adds.
	delete(values, "cluster")
	delete(values, "secret")
	annotations, _ := values["podAnnotations"].(map[string]any)
	delete(annotations, keys.ConfigChecksum)
	fitting, _ := catalog.CloudProvider(s.version)
	if image, _ := values["image"].(map[string]any); image["tag"] == fitting || given != nil && !slices.Contains(given, "image.tag") {
		delete(image, "tag")
	}
	variables, _ := values["extraEnv"].([]any)
	values["extraEnv"] = slices.DeleteFunc(variables, func(entry any) bool {
		variable, _ := entry.(map[string]any)
		name, _ := variable["name"].(string)
		return strings.HasPrefix(name, "KUBERNETES_SERVICE_") && !slices.Contains(given, "extraEnv")
	})
	if s.Secret != nil {
		values["cloudConfig"] = cloudconfig.ValuesOf(s.Secret, session.Credentials)
	}
	maps.DeleteFunc(values, func(key string, value any) bool {
		table, isTable := value.(map[string]any)
		list, isList := value.([]any)
		return (isTable && len(table) == 0 || isList && len(list) == 0) && slices.Contains([]string{"podAnnotations", "image", "extraEnv", "cloudConfig"}, key)
	})
	inSecret := s.Secret != nil && slices.ContainsFunc(slices.Collect(maps.Keys(s.Secret.Data)), func(key string) bool {
		return strings.HasSuffix(strings.ToUpper(key), "_PROXY")
	})
	if inSecret || len(redact.Find(values)) > 0 {
		return nil, "its values hold a secret, which must not go into the file"
	}
	return values, ""
}
