package export

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// The targets.
const (
	targetFlux   = "flux"
	targetArgo   = "argocd"
	targetCAPI   = "capi"
	targetKamaji = "kamaji"
)

// What becomes of a field. Any other text says why it has no counterpart.
const (
	// mapped is a field that is exported, or whose code adds a note of its own.
	mapped = "mapped"
	// unaffected is a field that the export does not concern: it describes the file itself, or `up` still handles it.
	unaffected = "stays"

	notExported      = "It has no counterpart."
	notTalos         = "The workers run kubeadm on an image of yours, and not Talos."
	noServers        = "The control plane is pods of the hosting cluster, and has no servers."
	hostLoadBalancer = "The hosting cluster makes the endpoint's load balancer, by its own CCM's settings."
	noServerGroups   = "The OpenStack provider makes no server group. Make one, and name it as serverGroup in the OpenStackMachineTemplate."
	noInPlaceUpgrade = "Cluster API replaces machines, and upgrades none in place."
	unordered        = "HelmChartProxies have no order. One that comes too early tries again."
	noController     = "The new cluster has no openstack-talos-controller."
	providerInstalls = "The Helm add-on provider installs the releases. Leave releases/ out if another engine should."
)

type fieldMapping struct{ capi, kamaji, gitOps string }

func forNewClusters(text string) fieldMapping { return fieldMapping{text, text, unaffected} }

// sectionFields are the fields that the exports know of in each section that they map.
// A field that is added to such a section counts as not exported until it stands here.
func sectionFields() map[string]string {
	const machines = "flavor disk volumeType zones labels taints patches extensions networks securityGroups"
	const release = "chart repository version values kustomize"
	return map[string]string{
		"talos": "version architecture extensions image imageFile patches registryMirrors discovery allowMetadataService " +
			"proxy.http proxy.https proxy.noProxy",
		"kubernetes": "version podCIDR serviceCIDR",
		"network": "cidr existing subnet external nameservers allocationPools.start allocationPools.end " +
			"rules.protocol rules.ports rules.from",
		"endpoint":     "mode allow allowKubernetes dnsName extraSANs provider",
		"controlPlane": "schedulable " + machines,
		"workers":      "name count maxSurge maxUnavailable " + machines,
		"ccm":          "chart values kustomize",
		"csi":          "enabled defaultVolumeType volumeTypes zone values kustomize",
		"cni":          "name replaceKubeProxy " + release,
		"addons":       "name preset namespace podSecurity " + release,
		"gitops":       "managed",
	}
}

// fieldMappings says what each export does with the file's fields. An entry also covers the fields below it that have
// none of their own.
func fieldMappings() map[string]fieldMapping {
	always, whenNew := fieldMapping{mapped, mapped, mapped}, forNewClusters(mapped)
	return map[string]fieldMapping{
		"apiVersion": forNewClusters(unaffected), "kind": forNewClusters(unaffected), "name": always,
		"cloud": whenNew, "region": whenNew,
		"deletionProtection": forNewClusters("Deleting the Cluster deletes its servers. Guard it with RBAC or an admission policy."),
		"adopted":            forNewClusters(unaffected),
		"state":              forNewClusters("The cluster's secrets are Secrets of the management cluster."),
		"state.s3":           forNewClusters(notExported),

		"talos":               {mapped, notTalos, unaffected},
		"talos.imageFormat":   {"The export uploads no image. `talosctl openstack image upload` does, in this format.", notTalos, unaffected},
		"talos.nodePatches":   forNewClusters(unaffected),
		"talos.ntpServers":    whenNew,
		"talos.vpnBeforeJoin": {"The bootstrap provider puts the whole config into user data.", notTalos, unaffected},
		"talos.tailscale":     {"The auth key is secret, and the bootstrap provider reads no Secret. The image has the extension.", notTalos, unaffected},

		"kubernetes":              whenNew,
		"kubernetes.projectLabel": forNewClusters("The project's ID is not known here. Write the label into each pool's labels."),
		"network":                 whenNew,

		"endpoint":            whenNew,
		"endpoint.allowTalos": {mapped, "There is no Talos API.", unaffected},
		"endpoint.floatingIP": {
			"The new cluster would take it from the one that has it. Once it is free, set apiServerFloatingIP in the OpenStackCluster.",
			"The hosting cluster gives the load balancer a floating IP of its own.", unaffected,
		},
		"endpoint.flavor": {mapped, hostLoadBalancer, unaffected},
		"endpoint.zone":   {mapped, hostLoadBalancer, unaffected},
		"endpoint.socks5": forNewClusters("The management cluster must reach the new one directly."),

		"controlPlane":              {mapped, noServers, unaffected},
		"controlPlane.count":        whenNew,
		"controlPlane.antiAffinity": {noServerGroups, unaffected, unaffected},
		"controlPlane.upgrade":      {noInPlaceUpgrade, unaffected, unaffected},
		"workers":                   whenNew,
		"workers.antiAffinity":      forNewClusters(noServerGroups),
		"workers.upgrade":           forNewClusters(noInPlaceUpgrade),
		"workers.patches":           {mapped, notTalos, unaffected},
		"workers.extensions":        {mapped, notTalos, unaffected},

		"workers.autoscale":              forNewClusters("Cluster-autoscaler has one flavor for each MachineDeployment, and a setting of its own for idle nodes."),
		"workers.autoscale.max":          whenNew,
		"repair":                         forNewClusters(noController + " The exported MachineHealthChecks replace failed workers, by limits of their own."),
		"backup":                         forNewClusters(noController + " Nothing backs its etcd up."),
		"backup.s3":                      forNewClusters(notExported),
		"controller":                     forNewClusters(notExported),
		"kubernetes.kubeletCertificates": forNewClusters(noController + " Its kubelets sign their own certificates."),

		"ccm":                 always,
		"ccm.credentialCloud": whenNew,
		"ccm.allowPassword":   forNewClusters("The cluster gets whatever login the clouds.yaml in its Secret holds."),
		"csi":                 always,
		"cni":                 always,
		"addons":              always,
		"ingress":             forNewClusters("No address is reserved. The gateway's Service gets a floating IP of its own."),
		"gitops":              {providerInstalls, providerInstalls, mapped},
		"addons.dependsOn":    {unordered, unordered, mapped},
	}
}

var indexes = regexp.MustCompile(`\[\d+]`)

// mappingOf returns what a target does with a field.
func mappingOf(all map[string]fieldMapping, target, field string) string {
	field = indexes.ReplaceAllString(field, "")
	for entry := field; entry != ""; entry = entry[:max(strings.LastIndex(entry, "."), 0)] {
		f, known := all[entry]
		if !known {
			continue
		}
		result := cmp.Or(map[string]string{targetCAPI: f.capi, targetKamaji: f.kamaji}[target], f.gitOps)
		below, inherited := strings.CutPrefix(field, entry+".")
		if result == mapped && inherited && !slices.Contains(strings.Fields(sectionFields()[entry]), below) {
			return notExported
		}
		return result
	}
	return notExported
}

// noteFields lists each field that is set and has no counterpart.
func (b *builder) noteFields() {
	all := fieldMappings()
	walk("", reflect.ValueOf(b.file).Elem(), func(field string, value reflect.Value) {
		if value.IsZero() || isNoOp(field, value) {
			return
		}
		if why := mappingOf(all, b.Target, field); why != mapped && why != unaffected {
			b.note(field, "%s", why)
		}
	})
}

// isNoOp reports whether a field's value only states what the target does anyway.
func isNoOp(field string, value reflect.Value) bool {
	defaults := map[string]string{"antiAffinity": spec.AntiAffinityNone, "upgrade": spec.UpgradeReplace, "architecture": "amd64"}
	idle, known := defaults[field[strings.LastIndex(field, ".")+1:]]
	return known && value.String() == idle
}

// walk visits the leaf fields of the cluster file, by their YAML names.
func walk(field string, value reflect.Value, visit func(string, reflect.Value)) {
	hasFields := func(t reflect.Type) bool { return t.Kind() == reflect.Struct && t != reflect.TypeFor[spec.Patch]() }
	switch t := value.Type(); {
	case hasFields(t):
		for i := range t.NumField() {
			name, _, _ := strings.Cut(t.Field(i).Tag.Get("json"), ",")
			if t.Field(i).IsExported() {
				walk(strings.Trim(field+"."+name, "."), value.Field(i), visit)
			}
		}
	case t.Kind() == reflect.Pointer && hasFields(t.Elem()):
		if !value.IsNil() {
			walk(field, value.Elem(), visit)
		}
	case t.Kind() == reflect.Slice && hasFields(t.Elem()):
		for i := range value.Len() {
			walk(fmt.Sprintf("%s[%d]", field, i), value.Index(i), visit)
		}
	default:
		visit(field, value)
	}
}
