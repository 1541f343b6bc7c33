package machineconfig

import (
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/openstack-talos/openstack-talos/internal/base/redact"
)

// checkManifests finds manifests that would install a second copy of the CCM, its Secret or the CSI driver.
func (n node) checkManifests(cfg config.Provider) violation {
	const (
		ownCCM = "Take that out of the patch: `up` installs the cloud controller manager and its Secret. Set it up with ccm.values."
		ownCSI = "Take that out of the patch, or set csi.enabled to false to keep a driver of your own."
	)
	cluster := cfg.Cluster()
	if len(cluster.ExternalCloudProvider().ManifestURLs()) > 0 {
		return violation{
			"cluster.externalCloudProvider.manifests installs a second cloud controller manager", ownCCM + " Other manifests belong in cluster.extraManifests.",
		}
	}
	sources := map[string][]any{}
	for _, pod := range cfg.Machine().Pods() {
		sources["machine.pods"] = append(sources["machine.pods"], pod)
	}
	for _, url := range cluster.ExtraManifestURLs() {
		sources["cluster.extraManifests"] = append(sources["cluster.extraManifests"], url)
	}
	for _, manifest := range cluster.InlineManifests() {
		sources["cluster.inlineManifests"] = append(sources["cluster.inlineManifests"], redact.Documents([]byte(manifest.Contents()))...)
	}
	for _, field := range []string{"cluster.extraManifests", "cluster.inlineManifests", "machine.pods"} {
		switch found := sources[field]; {
		case slices.ContainsFunc(found, runsProgram("openstack-cloud-controller-manager")):
			return violation{field + " installs a second cloud controller manager", ownCCM}
		case slices.ContainsFunc(found, isCloudConfig):
			return violation{field + " holds the Secret kube-system/cloud-config, which this plugin writes", ownCCM}
		case !n.Cluster.CSI.Off() && slices.ContainsFunc(found, runsProgram("cinder-csi-plugin")):
			return violation{field + " installs a second Cinder CSI driver", ownCSI}
		}
	}
	return violation{}
}

// runsProgram returns a predicate that matches an object with the program's image, or a URL with its name.
func runsProgram(program string) func(any) bool {
	return func(source any) (found bool) {
		redact.Walk(source, "", func(path string, _ redact.Place, value any) {
			text, _ := value.(string)
			found = found || (path == "" || strings.HasSuffix(path, ".image")) && strings.Contains(text, program)
		})
		return found
	}
}

func isCloudConfig(source any) bool {
	content, _ := source.(map[string]any)
	object := unstructured.Unstructured{Object: content}
	return object.GetKind() == "Secret" && object.GetNamespace() == "kube-system" && object.GetName() == "cloud-config"
}
