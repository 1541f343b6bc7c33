package scale

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/gen/xslices"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	karpenter "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/openstack-talos/openstack-talos/internal/catalog/keys"
	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

// flavorLabel is what the CCM writes as a Node's instance type.
func flavorLabel(flavor infra.Flavor) string {
	if len(validation.IsValidLabelValue(flavor.Name)) == 0 {
		return flavor.Name
	}
	return flavor.ID
}

var notInLabels = regexp.MustCompile(`[^-a-zA-Z0-9_.]+`)

// zoneLabel is what the CCM writes as a Node's zone.
func zoneLabel(zone string) string {
	label := strings.Trim(notInLabels.ReplaceAllString(zone, "-"), "-_.")
	return label[:min(len(label), validation.LabelValueMaxLength)]
}

// devices returns how many devices of each kind Nova gives a server of that flavor. It does not say which are GPUs.
func devices(flavor infra.Flavor) (counts []int) {
	requests := strings.Split(flavor.ExtraSpecs["pci_passthrough:alias"], ",")
	for _, request := range append(requests, "vgpu:"+flavor.ExtraSpecs["resources:VGPU"]) {
		_, number, _ := strings.Cut(request, ":")
		count, _ := strconv.Atoi(strings.TrimSpace(number))
		if count > 0 {
			counts = append(counts, count)
		}
	}
	return counts
}

// price stands in for what OpenStack does not tell. A vCPU counts as 4 GiB of memory or 400 GiB of disk,
// and a device as more than any flavor without one.
func (o *offer) price(flavor infra.Flavor) float64 {
	price := float64(flavor.VCPUs) + float64(flavor.RAM)/4096 + float64(o.template.Server.SystemDiskGiB(flavor))/400
	for _, count := range devices(flavor) {
		price += 1000 * float64(count)
	}
	return price
}

// labels are those that every node of that flavor gets.
func (o *offer) labels(flavor infra.Flavor) map[string]string {
	labels := map[string]string{
		corev1.LabelInstanceTypeStable: flavorLabel(flavor),
		corev1.LabelArchStable:         o.template.Architecture,
		corev1.LabelOSStable:           string(corev1.Linux),
		karpenter.CapacityTypeLabelKey: karpenter.CapacityTypeOnDemand,
	}
	if o.region != "" && len(validation.IsValidLabelValue(o.region)) == 0 {
		labels[corev1.LabelTopologyRegion] = o.region
	}
	return labels
}

// instanceType describes a flavor to Karpenter. seen is what a real node of it has had room for, or nil.
func (o *offer) instanceType(flavor infra.Flavor, seen corev1.ResourceList, available func(zone string) bool) *cloudprovider.InstanceType {
	capacity := o.kubelet.capacity(flavor, o.template.Server.SystemDiskGiB(flavor))
	allocatable := o.kubelet.allocatable(capacity)
	for name, estimate := range allocatable {
		actual := seen[name]
		// Zero is what a device plugin that has not started leaves.
		if !actual.IsZero() && actual.Cmp(estimate) < 0 {
			allocatable[name] = actual
		}
	}
	overhead := resources.Subtract(capacity, resources.Subtract(allocatable, o.kubelet.staticPods))
	// Karpenter counts the claims of one batch against limits.nodes only by this.
	capacity[resources.Node] = resource.MustParse("1")

	var offerings cloudprovider.Offerings
	add := func(zone string, available bool) {
		labels := map[string]string{corev1.LabelTopologyZone: zone, karpenter.CapacityTypeLabelKey: karpenter.CapacityTypeOnDemand}
		offerings = append(offerings, &cloudprovider.Offering{Requirements: scheduling.NewLabelRequirements(labels), Price: o.price(flavor), Available: available})
	}
	for _, zone := range o.zones {
		add(zoneLabel(zone), available(zone))
	}
	for _, zone := range o.otherZones {
		add(zone, false)
	}
	requirements := scheduling.NewLabelRequirements(o.labels(flavor))
	requirements.Add(
		scheduling.NewRequirement(corev1.LabelTopologyZone, corev1.NodeSelectorOpIn, xslices.Map(o.zones, zoneLabel)...),
		scheduling.NewRequirement(corev1.LabelWindowsBuild, corev1.NodeSelectorOpDoesNotExist))
	return &cloudprovider.InstanceType{
		Name: flavorLabel(flavor), Requirements: requirements, Offerings: offerings,
		Capacity: capacity, Overhead: &cloudprovider.InstanceTypeOverhead{SystemReserved: overhead},
	}
}

// drift says how a launched claim differs from the offer, or "".
func (o *offer) drift(claim *karpenter.NodeClaim) cloudprovider.DriftReason {
	zone := claim.Labels[corev1.LabelTopologyZone]
	switch {
	case claim.Annotations[keys.Template] != o.template.Hash:
		return "TemplateChanged"
	case o.flavor(claim.Labels[corev1.LabelInstanceTypeStable]) == nil:
		return "FlavorNotListed"
	case zone != "" && len(o.template.Zones) > 0 && !slices.Contains(xslices.Map(o.template.Zones, zoneLabel), zone):
		return "ZoneNotListed"
	}
	return ""
}
