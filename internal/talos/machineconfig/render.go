package machineconfig

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	document "github.com/siderolabs/talos/pkg/machinery/config/config"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	schedulerv1 "k8s.io/kube-scheduler/config/v1"
	kubeletv1 "k8s.io/kubelet/config/v1"
	kubeletv1beta1 "k8s.io/kubelet/config/v1beta1"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/base/yamlfile"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
)

// Talos validates and stores some settings that its controllers then fail to
// render. What runs keeps running with the old ones, and is missing after the next boot.

const notRendered = "A node would store it, and lack that part after its next boot."

// CheckUpgrade refuses to take a node to a Talos version that would not render the
// config it has now. The node boots that version before it is given another config.
func CheckUpgrade(running config.Provider, from, to string) error {
	found := checkArguments(running, to)
	if found == (violation{}) || catalog.Minor(to) == catalog.Minor(from) {
		return nil
	}
	return problem.New("%s, and the nodes have it now", found.cause).
		Next("Take it out of the patches and run `up` with talos.version at %s. Then upgrade.", from)
}

// checkRenderable finds settings of a valid config that a Talos version would fail to render.
func checkRenderable(cfg config.Provider, talos string) violation {
	kubelet := cfg.Machine().Kubelet()
	violations := []violation{
		checkArguments(cfg, talos),
		checkDecodes[kubeletv1beta1.KubeletConfiguration]("machine.kubelet.extraConfig", kubelet.ExtraConfig(), true),
		checkDecodes[kubeletv1.CredentialProviderConfig]("machine.kubelet.credentialProviderConfig", kubelet.CredentialProviderConfig(), false),
		checkPodNames(cfg.Machine().Pods()),
	}
	if !cfg.Machine().Type().IsControlPlane() {
		return cmp.Or(violations...)
	}
	cluster := cfg.Cluster()
	api := cluster.APIServer()
	violations = append(violations,
		checkDecodes[auditv1.Policy]("cluster.apiServer.auditPolicy", api.AuditPolicy(), true),
		// Talos hands unknown keys on, and the scheduler does not start with them.
		checkDecodes[schedulerv1.KubeSchedulerConfiguration]("cluster.scheduler.config", cluster.Scheduler().Config(), true),
		checkQuantities("cluster.apiServer", api.Resources()),
		checkQuantities("cluster.controllerManager", cluster.ControllerManager().Resources()),
		checkQuantities("cluster.scheduler", cluster.Scheduler().Resources()),
	)
	for i, authorizer := range api.AuthorizationConfig() {
		field := fmt.Sprintf("cluster.apiServer.authorizationConfig[%d].webhook", i)
		violations = append(violations, checkDecodes[apiserverv1.WebhookConfiguration](field, authorizer.Webhook(), false))
	}
	return cmp.Or(violations...)
}

func checkArguments(cfg config.Provider, talos string) violation {
	given := map[string]map[string][]string{"machine.kubelet": cfg.Machine().Kubelet().ExtraArgs()}
	if cluster := cfg.Cluster(); cfg.Machine().Type().IsControlPlane() {
		given["cluster.apiServer"] = cluster.APIServer().ExtraArgs()
		given["cluster.controllerManager"] = cluster.ControllerManager().ExtraArgs()
		given["cluster.scheduler"] = cluster.Scheduler().ExtraArgs()
		given["cluster.proxy"] = cluster.Proxy().ExtraArgs()
		given["cluster.etcd"] = cluster.Etcd().ExtraArgs()
	}
	for _, section := range slices.Sorted(maps.Keys(given)) {
		for _, name := range catalog.ForbiddenArguments(talos, section) {
			if _, set := given[section][name]; set {
				return violation{fmt.Sprintf("Talos %s forbids %s.extraArgs.%s", talos, section, name), "Take that argument out. " + notRendered}
			}
		}
	}
	return violation{}
}

// checkDecodes decodes a free-form section into Kubernetes' own type, as Talos does.
// It goes key by key, since the decoder does not say where a value is of the wrong type.
func checkDecodes[T any](field string, section map[string]any, strict bool) violation {
	for _, key := range slices.Sorted(maps.Keys(section)) {
		err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(map[string]any{key: section[key]}, new(T), strict)
		if err != nil {
			return violation{
				fmt.Sprintf("%s.%s cannot be rendered: %s", field, key, oneLine(err)),
				"Compare it with the Kubernetes configuration reference. " + notRendered,
			}
		}
	}
	return violation{}
}

func checkQuantities(section string, resources document.Resources) violation {
	for _, amount := range []string{resources.CPURequests(), resources.MemoryRequests(), resources.CPULimits(), resources.MemoryLimits()} {
		if _, err := resource.ParseQuantity(amount); amount != "" && err != nil {
			return violation{fmt.Sprintf("%s.resources cannot be rendered: %q is not a quantity", section, amount), "Write it as 500m or 2Gi. " + notRendered}
		}
	}
	return violation{}
}

func checkPodNames(pods []map[string]any) violation {
	for i, pod := range pods {
		name, _, _ := unstructured.NestedString(pod, "metadata", "name")
		_, _, err := unstructured.NestedString(pod, "metadata", "namespace")
		if name == "" || err != nil {
			return violation{fmt.Sprintf("machine.pods[%d] cannot be rendered: its name or namespace is not a string", i), "Set metadata.name. " + notRendered}
		}
	}
	return violation{}
}

var listIndex = regexp.MustCompile(`\[\d+]`)

// checkTalosVersion finds documents and fields that our machinery accepts and an older Talos refuses. Such a node
// would never come up, and would give the reason only on its console.
func checkTalosVersion(cfg config.Provider, talos string) violation {
	for _, d := range cfg.Documents() {
		if since := catalog.DocumentSince(d.Kind()); since > catalog.Minor(talos) {
			return violation{
				fmt.Sprintf("Talos %s does not know %s, which came with 1.%d", talos, d.Kind(), since),
				"Use the v1alpha1 field for it, or a newer talos.version.",
			}
		}
	}
	text, _ := encode(cfg) // ForNode reports a config that does not encode.
	for _, document := range documentsOf(text) {
		for _, entry := range yamlfile.Entries(document, yamlfile.Text(document, "kind")) {
			path := listIndex.ReplaceAllString(entry.Field, "[]")
			since := catalog.Needed(talos, path, entry.Value.Value)
			if since == "" {
				continue
			}
			what := strings.TrimSuffix(path, "[]")
			if strings.Contains(path, ".extraArgs.") {
				what = "a list as the value of " + what
			} else if strings.HasSuffix(path, ".maxSize") {
				what = entry.Value.Value + " as the value of " + what
			}
			return violation{
				fmt.Sprintf("Talos %s does not know %s, which came with %s", talos, what, since),
				"Take it out of the patch, or use a newer talos.version.",
			}
		}
	}
	return violation{}
}
