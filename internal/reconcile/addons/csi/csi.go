// Package csi owns the Cinder CSI driver in a cluster: its Helm release, its
// StorageClasses and the zones of its volumes.
package csi

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	"helm.sh/helm/v3/pkg/chartutil"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
	"github.com/openstack-talos/openstack-talos/internal/catalog"
	"github.com/openstack-talos/openstack-talos/internal/catalog/release"
	"github.com/openstack-talos/openstack-talos/internal/kube/helm"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons"
	"github.com/openstack-talos/openstack-talos/internal/reconcile/addons/ccm"
	manifests "github.com/openstack-talos/openstack-talos/manifests/csi"
	"github.com/openstack-talos/openstack-talos/pkg/spec"
)

const (
	// Driver is the name by which Kubernetes knows the driver.
	Driver = "cinder.csi.openstack.org"
	// Namespace is that of the CCM, whose Secret the driver reads.
	Namespace = ccm.Namespace
	// ReleaseName is the name of the Helm release.
	ReleaseName = release.CSI
)

// Options say how the driver is to be set up.
type Options struct {
	// CSI is the file's section, with Kustomize as a path from the working directory.
	spec.CSI
	// CCM gives the cluster's name, the Kubernetes version, the proxy and cloud.conf's settings.
	CCM ccm.Options
	// Zones is how Nova's and Cinder's zones relate. The zero value suits a cloud where they are the same.
	Zones Zones
	// NotDefault keeps our class from being the default, as the cluster has another.
	NotDefault bool
}

// FromFile returns the options of a cluster's file, beside that CCM.
func FromFile(file *spec.Cluster, manager ccm.Options, zones Zones) Options {
	o := Options{CSI: file.CSI, CCM: manager, Zones: zones}
	o.Kustomize = file.Resolve(o.Kustomize)
	o.CCM.ClusterName = cmp.Or(manager.VolumeOwner, manager.ClusterName)
	return o
}

// Zones is how Nova's and Cinder's zones relate.
type Zones struct {
	// Differ says that a node may be in a zone that Cinder lacks.
	Differ bool
	// Unfit says that the name of a node's zone may be no valid label value.
	Unfit bool
}

// imageTag is that of the CCM, as the two are released together.
func imageTag(kubernetesVersion string) string {
	if minor := catalog.Minor(kubernetesVersion); minor != 0 && minor < 34 {
		// Without topology, older drivers ignore a class's zone. The driver itself never calls Kubernetes.
		kubernetesVersion = "1.34.0"
	}
	tag, _ := catalog.CloudProvider(kubernetesVersion)
	return tag
}

// Release returns the driver's Helm release: its name, namespace, chart, values and overlay.
// It asks neither the cloud nor a cluster, and the values hold no secret of ours.
func Release(o Options) (*helm.Release, error) {
	chart, err := helm.Embedded(manifests.Chart)
	if err != nil {
		return nil, err
	}
	theirs, err := helm.CopyValues(o.Values)
	if err != nil {
		return nil, problem.Usage("csi.values: %w", err)
	}
	// An empty image means the default, as in the upstream chart.
	for _, key := range []string{"image", "sidecars"} {
		maps.DeleteFunc(table(theirs, key), func(name string, value any) bool {
			return table(chart.Defaults, key)[name] != nil && (value == nil || value == "")
		})
	}
	if err := checkValues(theirs, chart.Defaults); err != nil {
		return nil, err
	}
	ours, err := o.values()
	if err != nil {
		return nil, err
	}
	addons.ExtendLists(table(theirs, "controller"), table(ours, "controller"))
	return &helm.Release{
		Name: ReleaseName, Namespace: Namespace, Chart: chart, Values: chartutil.MergeTables(theirs, ours),
		Kustomization: manifests.Kustomization, Overlay: o.Kustomize, Secrets: o.CCM.Secrets,
	}, nil
}

// Summary words what a new cluster gets, for a plan.
func (o Options) Summary() string {
	return "StorageClass " + problem.List(slices.Sorted(maps.Keys(o.classes())))
}

func (o Options) values() (map[string]any, error) {
	controller, err := o.CCM.Reach()
	if err != nil {
		return nil, err
	}
	node := map[string]any{}
	if limit, err := strconv.Atoi(o.CCM.Setting("BlockStorage", "node-volume-attach-limit")); err == nil {
		node["volumeAttachLimit"] = limit
	}
	if o.CCM.Setting("BlockStorage", "rescan-on-resize") == "true" {
		node["rescanOnResize"] = true
	}
	if order := o.CCM.Setting("Metadata", "search-order"); order != "" {
		node["metadataSearchOrder"] = order
	}
	values := map[string]any{
		"cluster":        map[string]any{"name": o.CCM.ClusterName},
		"image":          map[string]any{"tag": imageTag(o.CCM.KubernetesVersion)},
		"topology":       map[string]any{"volumes": o.Zone == "" && o.Zones == Zones{}, "nodes": !o.Zones.Unfit},
		"storageClasses": o.classes(), "controller": controller, "node": node,
	}
	if secrets := o.CCM.Values["imagePullSecrets"]; secrets != nil {
		values["imagePullSecrets"] = secrets
	}
	return helm.CopyValues(values)
}

func (o Options) classes() map[string]map[string]any {
	classes := map[string]map[string]any{spec.DefaultStorageClass: {"default": !o.NotDefault}}
	if o.DefaultVolumeType != "" {
		classes[spec.DefaultStorageClass]["type"] = o.DefaultVolumeType
	}
	for _, volumeType := range o.VolumeTypes {
		classes[spec.StorageClassOf(volumeType)] = map[string]any{"type": volumeType}
	}
	theirs, _ := helm.CopyValues(o.Values)
	for name := range table(theirs, "storageClasses") {
		if classes[name] == nil {
			classes[name] = map[string]any{}
		}
		if name != spec.DefaultStorageClass && table(table(theirs, "storageClasses"), name)["default"] == true {
			classes[spec.DefaultStorageClass]["default"] = false
		}
	}
	for _, class := range classes {
		if o.Zone != "" {
			class["zone"] = o.Zone
		}
	}
	return classes
}

func table(values map[string]any, key string) map[string]any {
	found, _ := values[key].(map[string]any)
	return found
}
