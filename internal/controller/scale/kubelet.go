package scale

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	"k8s.io/utils/cpuset"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/openstack-talos/openstack-talos/internal/openstack/infra"
)

const (
	mebibyte = 1 << 20
	// The guest's kernel and firmware keep a fixed part of the memory, and the kernel a share for its page
	// tables. Both are a little above what they take, as too high an estimate builds nodes that no pod fits.
	kernelMiB, kernelShare = 160, 0.025
	// The same holds for Talos's other partitions and for the file system's own data.
	partitionsMiB, fileSystemShare = 4400, 0.03

	defaultMaxPods = 110
)

// kubelet holds what a machine config says of the room for pods.
type kubelet struct {
	maxPods, podsPerCore int
	// reserved holds the system's reservations and Kubernetes', and eviction the hard thresholds, by signal.
	reserved [2]map[string]string
	eviction map[string]string
	// reservedCPUs is the number of whole CPUs that replace the reservations of CPU.
	reservedCPUs int
	// staticPods is what those of the config request. Karpenter allows only for DaemonSets.
	staticPods corev1.ResourceList
	// gpu is the resource that the config's driver serves, or "".
	gpu corev1.ResourceName
}

// readKubelet skips a value that it cannot parse, as the kubelet does not start with one.
func readKubelet(cfg config.Provider) kubelet {
	var file kubeletconfig.KubeletConfiguration
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(cfg.Machine().Kubelet().ExtraConfig(), &file)
	if len(file.SystemReserved) == 0 {
		file.SystemReserved = map[string]string{
			"cpu": constants.KubeletSystemReservedCPU, "memory": constants.KubeletSystemReservedMemoryWorker,
			"ephemeral-storage": constants.KubeletSystemReservedEphemeralStorage,
		}
	}
	// Flags beat the file.
	flag := func(name string) string { return strings.Join(cfg.Machine().Kubelet().ExtraArgs()[name], ",") }
	number := func(name string) int {
		value, _ := strconv.Atoi(flag(name))
		return value
	}
	pairs := func(name, separator string, otherwise map[string]string) map[string]string {
		if flag(name) == "" {
			return otherwise
		}
		values := map[string]string{}
		for pair := range strings.SplitSeq(flag(name), ",") {
			key, value, _ := strings.Cut(pair, separator)
			values[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
		return values
	}
	cpus, _ := cpuset.Parse(cmp.Or(flag("reserved-cpus"), file.ReservedSystemCPUs))
	k := kubelet{
		maxPods:      cmp.Or(number("max-pods"), int(file.MaxPods), defaultMaxPods),
		podsPerCore:  cmp.Or(number("pods-per-core"), int(file.PodsPerCore)),
		reserved:     [2]map[string]string{pairs("system-reserved", "=", file.SystemReserved), pairs("kube-reserved", "=", file.KubeReserved)},
		eviction:     map[string]string{"memory.available": "100Mi", "nodefs.available": "10%"},
		reservedCPUs: cpus.Size(),
	}
	maps.Copy(k.eviction, pairs("eviction-hard", "<", file.EvictionHard))
	for _, manifest := range cfg.Machine().Pods() {
		pod := &corev1.Pod{}
		if runtime.DefaultUnstructuredConverter.FromUnstructured(manifest, pod) == nil {
			k.staticPods = resources.Merge(k.staticPods, resources.RequestsForPods(pod))
		}
	}
	for _, module := range cfg.Machine().Kernel().Modules() {
		switch module.Name() {
		case "nvidia":
			k.gpu = "nvidia.com/gpu"
		case "amdgpu":
			k.gpu = "amd.com/gpu"
		}
	}
	return k
}

// capacity is at most what the kubelet of such a server reports.
func (k kubelet) capacity(flavor infra.Flavor, diskGiB int) corev1.ResourceList {
	mebibytes := func(count float64) resource.Quantity {
		return *resource.NewQuantity(int64(max(count, 0))*mebibyte, resource.BinarySI)
	}
	count := func(count int) resource.Quantity { return *resource.NewQuantity(int64(count), resource.DecimalSI) }
	pods := k.maxPods
	if k.podsPerCore > 0 {
		pods = min(pods, k.podsPerCore*flavor.VCPUs)
	}
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:              count(flavor.VCPUs),
		corev1.ResourceMemory:           mebibytes(float64(flavor.RAM)*(1-kernelShare) - kernelMiB),
		corev1.ResourceEphemeralStorage: mebibytes(float64(diskGiB*1024-partitionsMiB) * (1 - fileSystemShare)),
		corev1.ResourcePods:             count(pods),
	}
	counts := devices(flavor)
	if k.gpu != "" && len(counts) > 0 {
		// Other kinds may be network cards, or a GPU's sound.
		capacity[k.gpu] = count(slices.Min(counts))
	}
	return capacity
}

// allocatable is what the kubelet leaves to pods of that capacity.
func (k kubelet) allocatable(capacity corev1.ResourceList) corev1.ResourceList {
	signals := map[corev1.ResourceName]string{corev1.ResourceMemory: "memory.available", corev1.ResourceEphemeralStorage: "nodefs.available"}
	allocatable := corev1.ResourceList{}
	for name, whole := range capacity {
		kept := []string{k.reserved[0][string(name)], k.reserved[1][string(name)], k.eviction[signals[name]]}
		if name == corev1.ResourceCPU && k.reservedCPUs > 0 {
			kept = []string{strconv.Itoa(k.reservedCPUs)}
		}
		left := whole.DeepCopy()
		for _, text := range kept {
			left.Sub(amount(text, whole))
		}
		// To Karpenter nothing fits where any resource is negative.
		if left.Sign() < 0 {
			left.Set(0)
		}
		allocatable[name] = left
	}
	return allocatable
}

// amount reads a quantity, or a percentage of the whole.
func amount(text string, whole resource.Quantity) resource.Quantity {
	number, relative := strings.CutSuffix(text, "%")
	if !relative {
		quantity, _ := resource.ParseQuantity(text)
		return quantity
	}
	percent, _ := strconv.ParseFloat(number, 64)
	// 100% turns a threshold off.
	return *resource.NewQuantity(int64(math.Ceil(whole.AsApproximateFloat64()*math.Mod(percent, 100)/100)), whole.Format)
}
