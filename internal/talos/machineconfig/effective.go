package machineconfig

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

// checkEffective finds settings of a valid config that a node on OpenStack would ignore, or fail on as it boots.
func (n node) checkEffective(cfg config.Provider) violation {
	return cmp.Or(n.checkInstall(cfg), checkFiles(cfg), n.checkUnusedSettings(cfg))
}

// checkInstall finds fields of machine.install that have no effect on a disk image. The boot loader's fields are
// allowed, since an upgrade reads them.
//
//nolint:staticcheck // Patches still use the deprecated fields.
func (n node) checkInstall(cfg config.Provider) violation {
	install := cfg.RawV1Alpha1().MachineConfig.MachineInstall
	if install == nil {
		return violation{}
	}
	if len(install.InstallExtraKernelArgs) > 0 {
		return violation{
			"machine.install.extraKernelArgs reaches a node only with an upgrade in place, so new servers would run without them",
			"Have the Image Factory build an image with them, and name it in talos.image or talos.imageFile.",
		}
	}
	disk := "Take it out of the patch. The system disk is the server's root disk, whose size is " + n.pool.Field + ".disk."
	for _, field := range []struct {
		name string
		set  bool
		next string
	}{
		{"extensions", len(install.InstallExtensions) > 0, "Name them in talos.extensions, or in a pool's extensions."},
		{"image", install.InstallImage != "", "Set talos.version and talos.extensions, or name an image of your own in talos.image or talos.imageFile."},
		{"disk", install.InstallDisk != "", disk},
		{"diskSelector", install.InstallDiskSelector != nil, disk},
		{"wipe", install.Zero(), "Take it out of the patch. Each server starts with a new disk."},
	} {
		if field.set {
			return violation{"machine.install." + field.name + " has no effect, as the servers boot a disk image that is already installed", field.next}
		}
	}
	return violation{}
}

// checkFiles finds entries of machine.files that Talos validates, and then fails to write as it boots.
func checkFiles(cfg config.Provider) violation {
	files, _ := cfg.Machine().Files() // It never fails for the main document.
	for i, file := range files {
		if !slices.Contains([]string{"create", "overwrite", "append"}, file.Op()) {
			return violation{fmt.Sprintf("machine.files[%d] has no valid op, so the node would not finish its boot", i), "Set op to create, overwrite or append."}
		}
		writable := strings.HasPrefix(strings.TrimLeft(file.Path(), "/"), "var/") || path.Dir(file.Path()) == constants.ManifestsDirectory ||
			file.Path() == path.Join("/etc", constants.CRICustomizationConfigPart)
		if file.Op() == "create" && !writable {
			return violation{
				fmt.Sprintf("machine.files creates %s outside /var, so the node would not finish its boot", file.Path()),
				"Put the file under /var, or overwrite one that exists.",
			}
		}
	}
	return violation{}
}

func (n node) checkUnusedSettings(cfg config.Provider) violation {
	if !n.pool.ControlPlane {
		return violation{}
	}
	if _, set := cfg.Cluster().APIServer().ExtraArgs()["cloud-provider"]; set && catalog.Minor(ComponentsOf(cfg)[APIServer]) >= 33 {
		return violation{
			"sets cluster.apiServer.extraArgs.cloud-provider, with which the API server does not start from Kubernetes 1.33 on", "Take it out of the patch.",
		}
	}
	proxy := cfg.RawV1Alpha1().ClusterConfig.ProxyConfig
	if n.Cluster.CNI.ReplaceKubeProxy && proxy != nil && (proxy.ModeConfig != "" || len(proxy.ExtraArgs()) > 0) {
		return violation{"cluster.proxy has no effect, as cni.replaceKubeProxy leaves kube-proxy out", "Take it out of the patch."}
	}
	return violation{}
}

// controlPlaneFields are read by no worker.
var controlPlaneFields = []string{
	"cluster.apiServer", "cluster.controllerManager", "cluster.scheduler", "cluster.proxy", "cluster.coreDNS", "cluster.network.cni",
	"cluster.inlineManifests", "cluster.extraManifests", "cluster.extraManifestHeaders", "cluster.adminKubeconfig",
	"cluster.allowSchedulingOnControlPlanes", "cluster.allowSchedulingOnMasters", "machine.controlPlane",
}

// checkPatchEffective finds parts of one patch that the merge drops, or that this node never reads.
func (n node) checkPatchEffective(p LocatedPatch) violation {
	shared := slices.ContainsFunc(slices.Concat(n.Cluster.Talos.Patches, n.Cluster.ControlPlane.Patches), func(other spec.Patch) bool {
		return bytes.Equal(other.YAML, p.YAML)
	})
	for _, written := range p.documents() {
		if field := firstSet(written, controlPlaneFields...); field != "" && !shared {
			return violation{field + " has no effect on a worker", "It belongs in controlPlane.patches."}
		}
		if list, isList := valueAt(written, "cluster.apiServer.admissionControl").([]any); isList && len(list) == 0 {
			return violation{
				"cluster.apiServer.admissionControl is an empty list, which removes nothing", "To remove Talos's settings, write `admissionControl: {$patch: delete}`.",
			}
		}
	}
	return violation{}
}

// valueAt returns the value at a path such as machine.time, or nil.
func valueAt(document map[string]any, field string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(document, strings.Split(field, ".")...)
	return value
}

// firstSet returns the first of the fields that a patch's document has, or "".
func firstSet(document map[string]any, fields ...string) string {
	return cmp.Or(xslices.Filter(fields, func(field string) bool { return valueAt(document, field) != nil })...)
}

// mergeKeys tell which document, or which entry of a list, another one is merged with.
var mergeKeys = []string{"kind", "name", "interface", "vlanId"}

// checkNulls finds a null that a patch writes over a value of cfg. That removes a Helm value, but does nothing in a
// patch.
func checkNulls(cfg config.Provider, p LocatedPatch) violation {
	documents, _ := mappingsOf(cfg) // ForNode reports a config that does not encode.
	for _, existing := range documents {
		for _, written := range p.documents() {
			if !sameEntry(written, existing) {
				continue
			}
			field, how := findNullOverride(written, existing, ""), "write `{$patch: delete}` in place of null."
			if strings.Contains(field, "[") {
				// Talos deletes no single key within a list.
				how = "give the list's entry `$patch: delete` beside its name, and add it anew in a later patch."
			}
			if field != "" {
				return violation{field + " is null, which removes nothing", "Take it out of the patch. To remove what the config has there, " + how}
			}
		}
	}
	return violation{}
}

func sameEntry(written, existing map[string]any) bool {
	return !slices.ContainsFunc(mergeKeys, func(key string) bool { return fmt.Sprint(written[key]) != fmt.Sprint(existing[key]) })
}

// findNullOverride returns the first field that is null in written and has a value in existing, or "".
func findNullOverride(written, existing any, field string) string {
	switch written := written.(type) {
	case nil:
		if existing != nil {
			return strings.TrimPrefix(field, ".")
		}
	case map[string]any:
		below, _ := existing.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(written)) {
			if found := findNullOverride(written[key], below[key], field+"."+key); found != "" {
				return found
			}
		}
	case []any:
		for i, entry := range written {
			if found := findNullOverride(entry, mergeTarget(entry, existing), fmt.Sprintf("%s[%d]", field, i)); found != "" {
				return found
			}
		}
	}
	return ""
}

// mergeTarget returns the entry of a list that a patch's entry is merged with, or nil if it is appended.
func mergeTarget(entry, list any) any {
	written, _ := entry.(map[string]any)
	entries, _ := list.([]any)
	for _, other := range entries {
		if existing, _ := other.(map[string]any); firstSet(written, mergeKeys...) != "" && sameEntry(written, existing) {
			return existing
		}
	}
	return nil
}
