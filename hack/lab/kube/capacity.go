package kube

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// systemPartitions is what Talos keeps of a disk for booting and for its state, in MiB.
const systemPartitions = 4200

// resources returns what the node has, and what the kubelet's reservations leave of that to pods.
func (m *Machine) resources() (capacity, allocatable corev1.ResourceList) {
	var settings struct {
		MaxPods                      int64
		SystemReserved, KubeReserved corev1.ResourceList
		EvictionHard                 map[string]string
	}
	// The Talos stand-in renders no config that a kubelet cannot read.
	text, _ := json.Marshal(m.Config.Machine().Kubelet().ExtraConfig())
	_ = json.Unmarshal(text, &settings)
	if len(settings.SystemReserved) == 0 {
		memory := constants.KubeletSystemReservedMemoryWorker
		if m.Config.Machine().Type().IsControlPlane() {
			memory = constants.KubeletSystemReservedMemoryControlPlane
		}
		settings.SystemReserved = corev1.ResourceList{
			corev1.ResourceCPU:              resource.MustParse(constants.KubeletSystemReservedCPU),
			corev1.ResourceMemory:           resource.MustParse(memory),
			corev1.ResourceEphemeralStorage: resource.MustParse(constants.KubeletSystemReservedEphemeralStorage),
		}
	}
	if settings.EvictionHard == nil {
		settings.EvictionHard = map[string]string{"memory.available": "100Mi", "nodefs.available": "10%"}
	}
	if flag, err := strconv.ParseInt(m.arg("max-pods"), 10, 32); err == nil {
		settings.MaxPods = flag
	}

	hardware := m.Server.Hardware
	capacity = corev1.ResourceList{
		corev1.ResourceCPU:              *resource.NewQuantity(int64(cmp.Or(hardware.VCPUs, 2)), resource.DecimalSI),
		corev1.ResourceMemory:           *resource.NewQuantity(guestMemory(int64(cmp.Or(hardware.RAM, 4096)))<<20, resource.BinarySI),
		corev1.ResourceEphemeralStorage: *resource.NewQuantity(int64(max(cmp.Or(hardware.Disk, 10)<<10-systemPartitions, 0))<<20, resource.BinarySI),
		corev1.ResourcePods:             *resource.NewQuantity(cmp.Or(settings.MaxPods, 110), resource.DecimalSI),
	}
	signals := map[corev1.ResourceName]string{corev1.ResourceMemory: "memory.available", corev1.ResourceEphemeralStorage: "nodefs.available"}
	allocatable = corev1.ResourceList{}
	for name, whole := range capacity {
		left := whole.DeepCopy()
		left.Sub(settings.SystemReserved[name])
		left.Sub(settings.KubeReserved[name])
		left.Sub(threshold(settings.EvictionHard[signals[name]], whole))
		if left.Sign() < 0 {
			left.Set(0)
		}
		allocatable[name] = left
	}
	return capacity, allocatable
}

// guestMemory estimates what Linux reports of a flavor's memory, in MiB. The kernel keeps
// its own image, a table of all pages, and bounce buffers once QEMU maps memory above 4 GiB.
// The lab's real nodes lose 85 MiB of 2 GiB, and 170 MiB of 3 GiB.
func guestMemory(flavor int64) int64 {
	kept := 50 + flavor/56
	if flavor > 2816 {
		kept += 64
	}
	return flavor - kept
}

// threshold reads an eviction threshold, which is a quantity or a percentage of whole.
func threshold(text string, whole resource.Quantity) resource.Quantity {
	if number, ok := strings.CutSuffix(text, "%"); ok {
		percent, _ := strconv.ParseFloat(number, 64)
		return *resource.NewQuantity(int64(float64(whole.Value())*percent/100), resource.BinarySI)
	}
	amount, _ := resource.ParseQuantity(text) // none if it is not set
	return amount
}
