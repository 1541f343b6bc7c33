package scaffold

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/gen/xslices"

	"github.com/openstack-talos/openstack-talos/internal/base/problem"
)

// Flavor is a size of server.
type Flavor struct {
	Resource
	// RAM is in MiB and Disk in GiB.
	VCPUs, RAM, Disk int
	// Special, if set, says why the flavor is never picked unasked.
	Special string
}

// Size describes the flavor in a few words.
func (f Flavor) Size() string {
	disk := "no disk"
	if f.Disk > 0 {
		disk = fmt.Sprintf("%d GiB disk", f.Disk)
	}
	return fmt.Sprintf("%d vCPU, %.4g GiB RAM, %s", f.VCPUs, float64(f.RAM)/1024, disk)
}

// Role is a kind of node, with the least that Talos needs for it.
type Role struct {
	name, flag string
	vcpus, ram int
}

// ControlPlane is the role of control planes. Many clouds sell 2000 MiB as 2 GB.
func ControlPlane() Role { return Role{"control plane", "--control-plane-flavor", 2, 2000} }

// Worker is the role of workers.
func Worker() Role { return Role{"worker", "--worker-flavor", 1, 1000} }

// Sizes in GiB: the least disk on which Talos runs, and the boot volume for a flavor with less.
const (
	leastDisk   = 10
	defaultDisk = 20
)

// roomy flavors leave space for add-ons and workloads, which Talos's minimum does not.
func (f Flavor) roomy() bool { return f.VCPUs >= 2 && f.RAM >= 3750 }

// compareSize weighs a vCPU as 2 GiB of RAM, roughly as prices do. Among equals,
// a disk that suffices comes first, since it needs no volume.
func compareSize(a, b Flavor) int {
	weight := func(f Flavor) int { return f.VCPUs*2048 + f.RAM }
	lack := func(f Flavor) int { return max(defaultDisk-f.Disk, 0) }
	return cmp.Or(cmp.Compare(weight(a), weight(b)), cmp.Compare(lack(a), lack(b)), cmp.Compare(a.Disk, b.Disk), cmp.Compare(a.Ref, b.Ref))
}

var (
	specialName = regexp.MustCompile(`(?i)gpu|nvidia|fpga|metal|windows|aarch64|preempt|deprecated|(^|[^a-z])(win|arm|spot)([^a-z]|$)`)
	specialSpec = regexp.MustCompile(`(?i)^(pci_passthrough:|accel:|resources\w*:(custom_|vgpu|pgpu|fpga)|hw:mem_encryption=true|baremetal=true)|` +
		`^(trait\w*|aggregate_instance_extra_specs|capabilities):.*(gpu|windows|aarch64|arm64)`)
	switchedOff = regexp.MustCompile(`(?i)=(false|no|0|forbidden)$`)
)

// special skips the extra specs that clouds put on every flavor, such as I/O limits.
func special(name string, specs map[string]string) string {
	for _, key := range slices.Sorted(maps.Keys(specs)) {
		if spec := key + "=" + specs[key]; specialSpec.MatchString(spec) && !switchedOff.MatchString(spec) {
			return key
		}
	}
	return strings.Trim(strings.ToLower(specialName.FindString(name)), "-_. 0123456789")
}

// misfit says why Talos cannot run on the flavor in that role, or "".
func (o *Inventory) misfit(f Flavor, role Role) string {
	if f.VCPUs < role.vcpus || f.RAM < role.ram {
		return fmt.Sprintf("a %s needs %d vCPU and %d GiB RAM", role.name, role.vcpus, role.ram/1000)
	}
	if f.Disk < leastDisk && !o.Volumes {
		return fmt.Sprintf("Talos needs a %d GiB disk, and this cloud has no Cinder to boot from", leastDisk)
	}
	return ""
}

// Fitting lists the flavors on which Talos can run in that role, special ones last.
func (o *Inventory) Fitting(role Role) []Flavor {
	fitting := xslices.Filter(o.Flavors, func(f Flavor) bool { return o.misfit(f, role) == "" })
	return append(xslices.Filter(fitting, Flavor.ordinary), xslices.Filter(fitting, func(f Flavor) bool { return !f.ordinary() })...)
}

func (f Flavor) ordinary() bool { return f.Special == "" }

// Recommend picks a flavor for the role, and says why.
func (o *Inventory) Recommend(role Role) (Flavor, string, error) {
	fitting := o.Fitting(role)
	plain := xslices.Filter(fitting, Flavor.ordinary)
	if i := slices.IndexFunc(plain, Flavor.roomy); i >= 0 {
		return plain[i], "the smallest ordinary flavor with 2 vCPU and 4 GB RAM", nil
	}
	if len(plain) > 0 {
		return plain[len(plain)-1], "the largest ordinary flavor, as none has 2 vCPU and 4 GB RAM", nil
	}
	if len(fitting) > 0 {
		names := xslices.Map(fitting, func(f Flavor) string { return f.Ref + " (" + f.Special + ")" })
		return Flavor{}, "", problem.Usage("only special flavors fit a %s: %s", role.name, problem.List(names)).Next("Choose one with %s.", role.flag)
	}
	return Flavor{}, "", problem.New("none of this cloud's %d flavors fits a %s", len(o.Flavors), role.name).
		Next("Ask the cloud's operator for one with %d vCPU, %d GiB RAM and a disk or volume of %d GiB.", role.vcpus, role.ram/1000, leastDisk)
}
